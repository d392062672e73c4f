"""tutti.collective and tutti.tracker, and the example that uses them."""

import concurrent.futures
import contextlib
import gzip
import json
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import tutti
from jobs import ENVIRONMENT, MPIRUN, ROOT, SETTINGS, as_threads, run
from real_packages import flat, python_with
from tutti import collective
from tutti.collective import CollectiveError, Op, RabitTracker

HOST = "127.0.0.1"
FASHION = Path("/usr/share/datasets/fashion-mnist")
IMAGES, ROUNDS = 3000, 4


def started(size, host=HOST, **options):
    tracker = RabitTracker(size, host, **options)
    tracker.start()
    return tracker


def work(args, tasks, body):
    """Gives each task's result of body(), or its exception."""

    def worker(task):
        with collective.CommunicatorContext(**SETTINGS | args, dmlc_task_id=task):
            return body()

    with concurrent.futures.ThreadPoolExecutor(len(tasks)) as pool:
        futures = [pool.submit(worker, task) for task in tasks]
    return [future.exception() or future.result() for future in futures]


def total(value=1):
    return int(collective.allreduce(np.array(value), Op.SUM))


@pytest.fixture
def unused_port():
    """Bound and not listening, so that it refuses connections and nobody else takes it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((HOST, 0))
        yield holder.getsockname()[1]


def reports(python, folder):
    """What xgboost_script.py sees on XGBoost and on Tutti."""
    for package in ("xgboost", "tutti"):
        run([python, Path(__file__).with_name("xgboost_script.py"), package, folder / package])
        yield flat(json.loads((folder / package).read_text()))


@pytest.mark.slow
def test_one_script_sees_the_same_on_xgboost_and_tutti(tmp_path):
    expected, seen = reports(python_with("xgboost"), tmp_path)
    assert expected["/three/c/inside/matrix/shape"] == [3, 4]
    assert expected["/worker_port/callback"][0]["dmlc_worker_port"] == 5001
    assert seen == expected


def test_one_script_sees_the_same_on_xgboost_3_2_but_for_shapes_and_ports(tmp_path):
    newer = re.compile(r"/shape$|worker_port|update_worker_args|^/interface/Config$")
    expected, seen = (
        {key: value for key, value in report.items() if not newer.search(key)}
        for report in reports(sys.executable, tmp_path)
    )
    assert expected["/three/c/inside/place"] == [2, 3, True]
    assert "/interface/RabitTracker.wait_for" in expected
    assert seen == expected


@pytest.mark.parametrize("array", [np.arange(6).reshape(2, 3).T, np.array(3.0), np.empty((0, 2))])
def test_allreduce_keeps_the_shape(array):
    for result in work(started(2).worker_args(), "ab", lambda: collective.allreduce(array, Op.SUM)):
        np.testing.assert_array_equal(result, 2 * array, strict=True)


def test_workers_listen_from_their_worker_port_upwards():
    def listening():
        own = set()
        for descriptor in Path("/proc/self/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                own.add(str(descriptor.readlink()))
        rows = [line.split() for line in Path("/proc/self/net/tcp").read_text().splitlines()]
        return {int(row[1][-4:], 16) for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own}

    def worker(host):
        own = collective.Config(worker_port=lambda: first).update_worker_args(args | {"TUTTI_HOST_ID": host})
        with collective.CommunicatorContext(**SETTINGS | own):
            total()
            return collective.broadcast(listening() - before, 0)

    first = 19200  # Below the ports that the kernel hands out.
    args = started(2).worker_args()
    before = listening()
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        ports, _ = pool.map(worker, "ab")
    assert len(ports) >= 2 and ports <= set(range(first, first + 20))


@pytest.mark.parametrize(("op", "reference"), [(Op.SUM, np.sum), (Op.MIN, np.min), (Op.MAX, np.max)])
def test_float16_is_reduced(op, reference):
    rows = (np.random.default_rng(1).integers(-200, 200, (3, 33)) / 4).astype(np.float16)
    for result in work(started(3).worker_args(), "abc", lambda: collective.allreduce(rows[collective.get_rank()], op)):
        np.testing.assert_array_equal(result, reference(rows, axis=0), strict=True)


def test_none_is_broadcast_and_an_unpicklable_object_fails_on_all():
    def body():
        with pytest.raises(CollectiveError, match=r"Rank 0 .* cannot pickle"):
            collective.broadcast(threading.Lock(), 0)
        with pytest.raises(CollectiveError, match="root"):
            collective.broadcast(1, 2)
        return collective.broadcast(collective.get_rank() or None, 0)

    assert work(started(2).worker_args(), "ab", body) == [None, None]


@pytest.mark.parametrize("sortby", ["host", "task"])
@pytest.mark.parametrize("tasks", [[10, 9, 0], [0, 10, 9]])
def test_ranks_on_one_host_follow_the_tasks_numbers(sortby, tasks):
    ranks = work(started(3, sortby=sortby).worker_args(), tasks, collective.get_rank)
    assert ranks == [sorted(tasks).index(task) for task in tasks]


@pytest.mark.parametrize(("sortby", "expected"), [("host", ["1", "0"]), ("task", ["0", "1"])])
def test_sortby_chooses_between_host_and_task(sortby, expected):
    if not shutil.which("unshare") or run(["unshare", "--uts", "true"], check=False).returncode:
        pytest.skip("giving workers host names of their own needs unshare --uts")
    tracker = started(2, sortby=sortby)

    def rank_of(host, task):
        source = f"""import socket; socket.sethostname({host!r}); from tutti import collective as c
c.init(**{tracker.worker_args()}, dmlc_task_id={task!r}); print(c.get_rank())"""
        return run(["unshare", "--uts", sys.executable, "-c", source]).stdout.strip()

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert list(pool.map(rank_of, ["west", "east"], ["a", "b"])) == expected


def test_only_workers_with_the_trackers_arguments_get_in(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    args = started(2).worker_args()
    address = {key: args[key] for key in ("dmlc_tracker_uri", "dmlc_tracker_port")}
    for others in (address, started(1).worker_args() | address):
        with pytest.raises(collective.CollectiveError, match="another secret"):
            collective.init(**others)
    assert work(args, "ab", total) == [2, 2]
    assert not list(tmp_path.iterdir())


def test_workers_may_start_before_the_tracker(unused_port):
    args = {"dmlc_tracker_uri": HOST, "dmlc_tracker_port": unused_port, "dmlc_retry": 6}
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        results = pool.submit(work, args, "ab", total)
        time.sleep(0.2)
        assert not results.done()
        started(2, port=unused_port).wait_for(60)
    assert results.result() == [2, 2]


def test_a_worker_gives_up_after_its_retries(unused_port):
    with pytest.raises(CollectiveError, match=str(unused_port)) as caught:
        collective.init(dmlc_tracker_uri=HOST, dmlc_tracker_port=unused_port, dmlc_retry=0)
    assert isinstance(caught.value.__cause__, tutti.Error)
    assert not collective.is_distributed()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"dmlc_tracker_uri": HOST}, "Give both"),
        ({"dmlc_tracker_uri": HOST, "dmlc_tracker_port": 70000}, "70000"),
        ({"dmlc_communicator": "federated"}, "federated"),
        ({"dmlc_timeout": "soon"}, "soon"),
    ],
)
def test_bad_arguments_are_named(args, message):
    with pytest.raises(CollectiveError, match=message):
        collective.init(**args)


@pytest.mark.parametrize("timeout", [0, -1])
def test_a_timeout_that_is_not_positive_is_no_limit(timeout):
    args = started(2, timeout=timeout).worker_args() | {"dmlc_timeout": timeout}
    assert work(args, "ab", total) == [2, 2]


def test_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("loopback has no IPv6 address")
    tracker = started(2, "::1")
    assert tracker.worker_args()["dmlc_tracker_uri"] == "::1"
    assert work(tracker.worker_args(), "ab", total) == [2, 2]


def test_the_job_outlives_the_timeout_of_wait_for():
    tracker = started(1)
    with pytest.raises(CollectiveError, match=r"within 0\.1 s"):
        tracker.wait_for(0.1)
    assert work(tracker.worker_args(), "a", total) == [1]
    tracker.wait_for()


def test_the_trackers_timeout_ends_a_job_that_lacks_workers():
    with pytest.raises(CollectiveError, match="no worker arrived"):
        started(2, timeout=0.05).wait_for()


def test_a_second_init_leaves_the_first_job():
    first, second = started(1), started(1)
    collective.init(**first.worker_args())
    collective.init(**second.worker_args())
    first.wait_for(60)
    assert collective.is_distributed()
    collective.finalize()
    second.wait_for(60)


def test_signal_error_reaches_threads_and_the_tracker():
    tracker = started(3)
    results = work(
        tracker.worker_args(), "abc", lambda: collective.signal_error() if collective.get_rank() == 1 else total()
    )
    assert results[1] is None
    for error in results[::2]:
        assert isinstance(error, CollectiveError) and "Rank 1 called signal_error" in str(error)
    with pytest.raises(CollectiveError, match="Rank 1 called signal_error"):
        tracker.wait_for(60)


def test_signal_error_reaches_other_processes():
    tracker = started(2, sortby="task")
    source = f"""from tutti import collective as c
with c.CommunicatorContext(**{tracker.worker_args()}, dmlc_task_id="b"): c.signal_error()"""
    with subprocess.Popen([sys.executable, "-c", source], env=ENVIRONMENT) as other:
        [error] = work(tracker.worker_args(), "a", total)
    assert other.returncode == 0
    assert "Rank 1 called signal_error" in str(error)
    with pytest.raises(CollectiveError, match="Rank 1 called signal_error"):
        tracker.wait_for(60)


def test_an_exception_in_the_block_reaches_the_others():
    def body():
        if collective.get_rank() == 0:
            raise KeyError("no such column")
        return total()

    own, other = work(started(2).worker_args(), "ab", body)
    assert isinstance(own, KeyError)
    assert isinstance(other, CollectiveError) and "no such column" in str(other)


def test_nobody_waits_for_a_thread_that_ended_without_finalize():
    tracker = started(2)
    thread = threading.Thread(target=collective.init, kwargs=SETTINGS | tracker.worker_args())
    thread.start()
    [error] = work(tracker.worker_args(), "a", total)
    thread.join()
    assert isinstance(error.__cause__, tutti.PeerError)


def test_the_applications_world_is_borrowed_and_a_trackers_job_is_apart():
    def body(world):
        with collective.CommunicatorContext():
            borrowed = (collective.get_rank(), total())
        tracker = started(1)
        with collective.CommunicatorContext(**tracker.worker_args()):
            apart = (total(), tutti.world().size)
        return borrowed, apart, world.all_gather_object(world.rank)

    assert as_threads(2, body) == [((rank, 2), (1, 2), [0, 1]) for rank in range(2)]


def grow(file, launcher=(), options=()):
    script = ROOT / "examples/python/boosted_trees.py"
    run([*launcher, sys.executable, script, f"--images={IMAGES}", f"--rounds={ROUNDS}", "--save", file, *options])
    return json.loads(file.read_text())


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    """Those that the example grows alone."""
    if not FASHION.is_dir():
        pytest.skip("the package dataset-fashion-mnist is missing")
    return grow(tmp_path_factory.mktemp("alone") / "trees")


def test_three_workers_grow_the_trees_of_one(trees, tmp_path):
    assert grow(tmp_path / "trees", options=["--workers=3"]) == trees


@pytest.mark.skipif(not shutil.which("mpirun"), reason="mpirun is missing")
def test_two_workers_under_mpirun_grow_the_trees_of_one(trees, tmp_path):
    assert grow(tmp_path / "trees", launcher=[MPIRUN, "2"]) == trees


def test_the_trees_predict_what_xgboosts_do(trees):
    import xgboost

    def read(name, header, count):
        with gzip.open(FASHION / name) as file:
            return np.frombuffer(file.read(header + count)[header:], np.uint8)

    labels = read("train-labels-idx1-ubyte.gz", 8, IMAGES)
    images = read("train-images-idx3-ubyte.gz", 16, IMAGES * 784).reshape(-1, 28, 28)
    is_used = (labels == 0) | (labels == 6)
    rows = images[is_used, ::2, ::2].reshape(-1, 196) >> 4
    data = xgboost.DMatrix(rows, labels[is_used] == 6, nthread=1)
    options = {
        "objective": "binary:logistic",
        "base_score": 0.5,
        "max_depth": 4,
        "tree_method": "exact",
        "nthread": 1,
    }
    expected = xgboost.train(options, data, ROUNDS).predict(data, output_margin=True)

    def leaf(tree, row):
        node = 0
        for features, thresholds in zip(tree["features"], tree["thresholds"], strict=True):
            node = 2 * node + int(row[features[node]] > thresholds[node])
        return tree["leaves"][node]

    np.testing.assert_allclose([sum(leaf(tree, row) for tree in trees) for row in rows], expected, atol=1e-4)
