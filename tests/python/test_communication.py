"""tutti.communication. Its state belongs to the process, so jobs of several ranks are processes."""

import concurrent.futures
import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import tutti
from jobs import ENVIRONMENT, MPIRUN, as_processes, run
from real_packages import flat, python_with
from tutti import communication as comm
from tutti.communication import GlobalComm

GETTERS = [comm.get_rank, comm.get_group_size, comm.get_local_rank, comm.get_local_rank_size]


@pytest.fixture(autouse=True)
def released():
    yield
    comm.release()
    assert not tutti.is_initialized()


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        (comm.get_process_group_ranks, ()),
        (comm.get_comm_name, ()),
        (comm.create_group, ("g", [0])),
        (comm.destroy_group, ("g",)),
        (comm.get_world_rank_from_group_rank, ("g", 0)),
        (comm.get_group_rank_from_world_rank, (0, "g")),
    ],
)
def test_calls_need_init(call, arguments):
    with pytest.raises(RuntimeError, match=rf"{call.__name__}: .*init\(\) is missing"):
        call(*arguments)


@pytest.mark.parametrize(
    "names",
    [
        ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"],
        ["RANK_ID", "RANK_SIZE", "LOCAL_RANK", "LOCAL_RANK_SIZE"],
        [f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")],
    ],
)
def test_before_init_the_getters_read_the_launchers_variables(monkeypatch, names):
    for name, value in zip(names, "5814", strict=True):
        monkeypatch.setenv(name, value)
    assert [getter() for getter in GETTERS] == [5, 8, 1, 4]
    monkeypatch.setenv(names[0], "five")
    with pytest.raises(ValueError, match=f"{names[0]} is 'five'"):
        comm.get_rank()


def test_the_name_of_a_communicator_is_that_of_its_group():
    comm.init()
    comm.create_group("g", [0])
    assert [comm.get_comm_name(), comm.get_comm_name("g")] == ["world", "g"]


@pytest.mark.parametrize(("given", "backend"), [(None, "mccl"), ("hccl", "hccl"), ("nccl", "nccl"), ("mccl", "mccl")])
def test_the_backend_names_the_world(given, backend):
    comm.init(given)
    world = tutti.world()
    comm.init()
    assert tutti.world() is world
    assert (backend, f"{backend}_world_group", True) == (
        GlobalComm.BACKEND,
        GlobalComm.WORLD_COMM_GROUP,
        GlobalComm.INITED,
    )
    assert (
        [getter() for getter in GETTERS] == [getter(GlobalComm.WORLD_COMM_GROUP) for getter in GETTERS] == [0, 1, 0, 1]
    )
    comm.release()
    assert not GlobalComm.INITED


def test_mistakes_raise_mindspores_types():
    comm.init()
    comm.create_group("g", [0])
    mistakes = {
        TypeError: [
            (comm.init, 1),
            *((call, None) for call in (*GETTERS, comm.destroy_group)),
            (comm.create_group, 1, [0]),
            (comm.create_group, "h", (0,)),
            (comm.create_group, "h", [0.0]),
            (comm.create_group, "h", [0], {}),
            (comm.get_world_rank_from_group_rank, "g", "0"),
            (comm.get_group_rank_from_world_rank, 0.0, "g"),
        ],
        ValueError: [
            (comm.create_group, "h", []),
            (comm.create_group, "h", [0, 0]),
            (comm.create_group, "g", [1]),
            (comm.create_group, GlobalComm.WORLD_COMM_GROUP, [1]),
            (comm.destroy_group, GlobalComm.WORLD_COMM_GROUP),
        ],
        RuntimeError: [
            (comm.init, "gloo"),
            *((call, "h") for call in (*GETTERS, comm.destroy_group)),
            (comm.create_group, "", [0]),
            *((comm.create_group, "h", [rank]) for rank in (-1, 1, 2**40)),
            *((comm.get_world_rank_from_group_rank, "g", rank) for rank in (-1, 1, 2**40)),
            *((comm.get_group_rank_from_world_rank, rank, "g") for rank in (-1, 1, 2**40)),
        ],
    }
    for kind, calls in mistakes.items():
        for call, *arguments in calls:
            with pytest.raises(kind):
                call(*arguments)
    comm.create_group("g", [0])
    assert comm.get_group_size("g") == 1


def test_a_failed_init_is_a_runtime_error(monkeypatch):
    monkeypatch.setenv("TUTTI_TIMEOUT", "soon")
    with pytest.raises(RuntimeError, match="TUTTI_TIMEOUT") as caught:
        comm.init()
    assert isinstance(caught.value.__cause__, tutti.SettingError)
    assert not GlobalComm.INITED


@pytest.mark.parametrize("variable", ["MS_WORKER_NUM", "RANK_SIZE"])
def test_a_worker_of_mindspores_launchers_does_not_run_alone(monkeypatch, variable):
    monkeypatch.setenv(variable, "8")
    with pytest.raises(RuntimeError, match=f"{variable} is 8"):
        comm.init()


def test_the_scheduler_is_rank_0_of_1_without_joining(monkeypatch):
    monkeypatch.setenv("MS_ROLE", "MS_SCHED")
    monkeypatch.setenv("MS_WORKER_NUM", "8")
    comm.init()
    comm.create_group("g", [5, 3])
    assert [getter() for getter in GETTERS] == [getter("g") for getter in GETTERS] == [0, 1, 0, 1]
    comm.destroy_group("g")
    assert not tutti.is_initialized()


@pytest.mark.parametrize("role", ["MS_WORKER", "MS_PSERVER"])
def test_other_roles_join(monkeypatch, role):
    monkeypatch.setenv("MS_ROLE", role)
    comm.init()
    assert tutti.is_initialized()


def test_release_leaves_what_the_application_made():
    with tutti.session() as world:
        own = tutti.create_group("own", [0])
        comm.init()
        comm.create_group("own", [0])
        comm.create_group("g", [0])
        comm.release()
        assert tutti.world() is world and tutti.find_group("own") is own
        with pytest.raises(tutti.NotFoundError):
            tutti.find_group("g")


def test_groups_across_two_hosts():
    source = """
        import os, tutti
        from tutti.communication.management import *
        os.environ["TUTTI_HOST_ID"] = "xyx"[int(os.environ["RANK"])]
        init()
        rank = get_rank()
        assert (rank, get_group_size()) == (int(os.environ["RANK"]), 3)
        assert (get_local_rank(), get_local_rank_size()) == [(0, 2), (0, 1), (1, 2)][rank]
        for ranks in [2, 0], [1, 2]:
            create_group("g", ranks)
            assert get_process_group_ranks("g") == ranks
            assert [get_world_rank_from_group_rank("g", i) for i in range(get_group_size("g"))] == ranks
            assert [get_group_rank_from_world_rank(member, "g") for member in ranks] == [0, 1]
            if rank in ranks:
                assert get_rank("g") == ranks.index(rank)
                assert get_local_rank_size("g") == (2 if 0 in ranks else 1)
                assert tutti.find_group("g").all_gather_object(rank) == ranks
            else:
                for call in lambda: get_rank("g"), lambda: get_group_rank_from_world_rank(rank, "g"):
                    try:
                        raise SystemExit(f"A rank that is no member got {call()}.")
                    except RuntimeError:
                        pass
            destroy_group("g")
        release()
    """
    assert [(done.returncode, done.stderr) for done in as_processes(3, source)] == [(0, "")] * 3


@pytest.mark.skipif(not shutil.which("mpirun"), reason="mpirun is missing")
def test_both_modules_under_mpirun_in_either_order():
    source = """
import os
from tutti import collective, communication
for first, second in (collective, communication), (communication, collective):
    first.init()
    second.init()
    assert collective.get_rank() == communication.get_rank() == int(os.environ["OMPI_COMM_WORLD_RANK"])
    assert collective.is_distributed() and communication.get_group_size() == 2
    assert collective.broadcast(collective.get_rank(), 1) == 1
    collective.finalize()
    communication.release()
"""
    run([MPIRUN, "2", sys.executable, "-c", source])


def on_mindspore(command, size, folder):
    """Its workers meet at a scheduler, which runs the same script."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    cluster = {"MS_WORKER_NUM": str(size), "MS_SCHED_HOST": "127.0.0.1", "MS_SCHED_PORT": str(port)}
    roles = [{"MS_ROLE": "MS_SCHED"}, *({"MS_ROLE": "MS_WORKER", "MS_NODE_ID": str(rank)} for rank in range(size))]
    with (folder / "log").open("w") as log:
        options = {"cwd": folder, "stdout": log, "stderr": log}
        processes = [subprocess.Popen(command, env=ENVIRONMENT | cluster | role, **options) for role in roles]
    try:
        for rank, worker in enumerate(processes[1:]):
            # A worker of MindSpore's can fail as it exits, after its script has ended. So only its report counts.
            status = worker.wait(300)
            assert (folder / f"mindspore-{rank}.json").exists(), f"Status {status}: {(folder / 'log').read_text()}"
    finally:
        for process in processes:
            process.kill()
            process.wait()


def on_tutti(command, size, folder):
    with tutti.Tracker(size, host="127.0.0.1", until="closed") as tracker:
        job = {"TUTTI_TRACKER": tracker.address, "WORLD_SIZE": str(size)}
        with concurrent.futures.ThreadPoolExecutor(size) as pool:
            list(pool.map(lambda rank: run(command, cwd=folder, RANK=str(rank), **job), range(size)))


@pytest.mark.slow
def test_one_script_sees_the_same_on_mindspore_and_tutti(tmp_path):
    command = [python_with("mindspore"), Path(__file__).with_name("mindspore_script.py")]
    on_mindspore([*command, "mindspore"], 3, tmp_path)
    on_tutti([*command, "tutti"], 3, tmp_path)
    expected, seen = (
        flat({rank: json.loads((tmp_path / f"{package}-{rank}.json").read_text()) for rank in range(3)})
        for package in ("mindspore", "tutti")
    )
    assert expected["/0/groups/pair/ranks"] == "[2, 0]"
    assert expected["/1/tensors/sum"] == "Float32 [[3.0, 6.0, 9.0], [12.0, 15.0, 18.0]]"
    assert seen == expected


@pytest.mark.slow
def test_mindspores_tensors_are_used_where_they_lie(tmp_path):
    on_tutti([python_with("mindspore"), Path(__file__).with_name("mindspore_tensors.py")], 2, tmp_path)
