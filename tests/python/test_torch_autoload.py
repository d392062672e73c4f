"""What installing Tutti does to `import torch`, and TUTTI_TORCH."""

import json
import logging
import sys
import textwrap

import pytest
import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d
from torch.distributed.device_mesh import init_device_mesh

import _tutti_autoload
import jobs
from torch_jobs import ENVIRONMENT, join, on_ranks

ANNOUNCEMENT = "run on Tutti"
PRELUDE = """
import sys

def alone(backend):
    import torch, torch.distributed as dist
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    group = dist.group.WORLD
    names = dist.get_backend(), dist.get_backend_config(), group.name(), group._get_backend(torch.device("cpu")).name()
    dist.destroy_process_group()
    return names
"""


def in_new_python(source, **environment):
    return jobs.run([sys.executable, "-c", PRELUDE + textwrap.dedent(source)], **ENVIRONMENT | environment)


def on_ranks_with(value, size, body):
    """The ranks are forked after PyTorch's import, so they repeat its call."""

    def rank_main(rank, store):
        _tutti_autoload.autoload()
        return body(rank, store)

    return on_ranks(size, rank_main, backend=None, TUTTI_TORCH=value)


def carrier_of(group):
    """The backend's name, once it has summed correctly."""
    total = torch.ones(3)
    dist.all_reduce(total, group=group)
    assert total.tolist() == [group.size()] * 3
    backend = group._get_backend(torch.device("cpu"))
    return getattr(backend, "wrapped_pg", backend).name()


def test_the_name_is_known_and_tutti_is_loaded_only_for_its_own_group():
    done = in_new_python("""
        import torch.distributed as dist
        assert dist.is_backend_available("tutti")
        assert "tutti" not in dist.Backend.default_device_backend_map.values()
        for backend in ("gloo", "cpu:gloo"):
            assert alone(backend)[2:] == ("gloo", "gloo"), backend
        assert "tutti" not in sys.modules and "libtutti" not in open("/proc/self/maps").read()
        assert alone("tutti")[3] == "tutti"
        assert alone("gloo")[3] == "gloo"
    """)
    assert ANNOUNCEMENT not in done.stderr


def test_a_broken_installation_fails_the_group_and_not_the_import(tmp_path):
    (tmp_path / "tutti.py").write_text("raise OSError('libtutti.so is missing')")
    done = in_new_python(
        f"""
        sys.path.insert(0, {str(tmp_path)!r})
        import torch.distributed as dist
        try:
            alone("gloo")
        except dist.DistBackendError as error:
            print(error)
        """,
        TUTTI_TORCH="1",
    )
    assert all(part in done.stdout for part in ("Rank 0", "libtutti.so is missing", "unset TUTTI_TORCH"))
    assert ANNOUNCEMENT not in done.stderr


def test_a_pytorch_without_distributed_is_left_alone(monkeypatch):
    monkeypatch.setenv("TUTTI_TORCH", "1")
    monkeypatch.setattr(dist, "is_available", lambda: False)
    monkeypatch.delattr(dist, "Backend")
    _tutti_autoload._register_name.cache_clear()
    _tutti_autoload.autoload()


def test_a_pytorch_that_is_too_different_fails_the_import_only_if_tutti_was_asked_for(monkeypatch):
    monkeypatch.delattr(dist.Backend, "register_backend")
    _tutti_autoload._register_name.cache_clear()
    monkeypatch.setenv("TUTTI_TORCH", "0")
    _tutti_autoload.autoload()
    monkeypatch.setenv("TUTTI_TORCH", "1")
    with pytest.raises(AttributeError, match="register_backend"):
        _tutti_autoload.autoload()


@pytest.mark.parametrize(
    ("backend", "debug"), [("gloo", "OFF"), ("cpu:gloo", "OFF"), (None, "OFF"), ("GLOO", "DETAIL")]
)
def test_groups_run_on_tutti_and_keep_their_names(backend, debug):
    if backend is None and torch.cuda.is_available():
        pytest.skip("Beside a GPU, a group with no backend takes no CPU tensors.")

    def body(rank, store):
        dist.set_debug_level(getattr(dist.DebugLevel, debug))
        join(backend, store, rank, 2)
        mesh = init_device_mesh("cpu", (2, 1))
        groups = [dist.group.WORLD, dist.new_group(), dist.new_group(backend="gloo"), *mesh.get_all_groups()]
        dist.monitored_barrier(groups[2])
        names = [(dist.get_backend(group), dist.get_backend_config(group)) for group in groups]
        # A group's name() is the kind under which it looks for its default backend.
        carriers = {(carrier_of(group), group.name()) for group in groups}
        dist.destroy_process_group()
        return names, carriers

    for (names, carriers), (gloos_names, gloos_carriers) in zip(
        on_ranks_with("1", 2, body), on_ranks_with("0", 2, body), strict=True
    ):
        assert carriers == {("tutti", "custom")} and {carrier for carrier, _ in gloos_carriers} == {"gloo"}
        assert names == gloos_names


def test_one_line_is_logged_for_the_job(tmp_path):
    def body(rank, store):
        logging.getLogger("tutti").addHandler(logging.FileHandler(tmp_path / "log"))
        _tutti_autoload.register()
        for attempt in "ab":
            join("gloo", dist.PrefixStore(attempt, store), rank, 2)
            dist.new_group([1])
            dist.new_group(backend="gloo")
            dist.destroy_process_group()

    on_ranks_with("1", 2, body)
    assert (tmp_path / "log").read_text().count(ANNOUNCEMENT) == 1


def test_nccl_by_name_stays_nccl_and_the_default_for_gpus_does_not(monkeypatch):
    # The groups need a GPU, so this notes what PyTorch is told to make.
    def make_group(size, rank, members, backend, *args, **kwargs):
        raise LookupError(backend)

    def body(rank, store):
        made = []
        for backend in ("nccl", "cpu:gloo,cuda:nccl", "gloo", dist.get_default_backend_for_device("cuda")):
            with pytest.raises(LookupError) as raised:
                join(backend, store, rank, 1)
            made.append(str(raised.value))
        return made

    monkeypatch.setattr(c10d, "_new_process_group_helper", make_group)
    assert on_ranks_with("1", 1, body) == [["nccl", "cpu:tutti,cuda:nccl"] + ["cpu:tutti,cuda:tutti"] * 2]


def test_gloo_beside_another_plugin_is_refused():
    def body(rank, store):
        dist.Backend.register_backend("other", None, devices=["cuda"])
        with pytest.raises(ValueError, match='both Tutti and "other" in one group'):
            join("cpu:gloo,cuda:other", store, rank, 1)

    assert on_ranks_with("1", 1, body) == [None]


@pytest.mark.parametrize(
    ("value", "outcome"),
    [
        *((value, "tutti") for value in ("true", " Yes ", "ON")),
        *((value, "gloo") for value in (" ", "False", "no", "off")),
        ("2", 'TUTTI_TORCH is "2", but must be 1, true, yes or on, or 0, false, no or off.'),
    ],
)
def test_the_setting_is_a_switch_like_the_others(value, outcome):
    def body(rank, store):
        try:
            join("gloo", store, rank, 1)
        except ValueError as error:
            return str(error)
        return carrier_of(dist.group.WORLD)

    assert on_ranks_with(value, 1, body) == [outcome]


@pytest.mark.slow
@pytest.mark.parametrize("first", ["tutti", "tutti.torch", "_tutti_autoload", "torch"])
def test_any_order_of_import_works(first):
    done = in_new_python(f"import {first}, torch, tutti.torch; print(alone('gloo')[3])", TUTTI_TORCH="1")
    assert done.stdout == "tutti\n" and done.stderr.count(ANNOUNCEMENT) == 1


@pytest.mark.slow
def test_without_the_entry_point_the_import_registers():
    source = "import torch, tutti.torch; print(alone('tutti')[3], alone('gloo')[3])"
    assert in_new_python(source, TORCH_DEVICE_BACKEND_AUTOLOAD="0", TUTTI_TORCH="1").stdout == "tutti tutti\n"


@pytest.mark.slow
def test_the_entry_point_takes_under_20_ms_and_changes_no_other_backend():
    source = """
        import json, time, torch, torch.distributed as dist

        def state():
            backends = ["gloo", "cpu:gloo", "cpu:gloo,cuda:gloo"] + ([] if torch.cuda.is_available() else [None])
            return dict(dist.Backend.default_device_backend_map), [alone(backend) for backend in backends]

        before = state()
        from importlib.metadata import entry_points
        [entry_point] = entry_points(group="torch.backends", name="tutti")
        start = time.thread_time()
        entry_point.load()()
        seconds = time.thread_time() - start
        print(json.dumps([seconds, before, state(), dist.is_backend_available("tutti")]))
    """
    # Some versions of Gloo print there too.
    last_line = in_new_python(source, TORCH_DEVICE_BACKEND_AUTOLOAD="0").stdout.splitlines()[-1]
    seconds, before, after, is_known = json.loads(last_line)
    print(f"The entry point took {seconds * 1000:.1f} ms.")
    assert is_known and seconds < 0.020 and after == before
