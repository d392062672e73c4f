"""tutti.communication. Its state belongs to the process, so jobs of several ranks are processes."""

import shutil
import sys

import pytest

import tutti
from jobs import MPIRUN, as_processes, run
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
        *((getter, ()) for getter in GETTERS),
        (comm.create_group, ("g", [0])),
        (comm.destroy_group, ("g",)),
        (comm.get_world_rank_from_group_rank, ("g", 0)),
        (comm.get_group_rank_from_world_rank, (0, "g")),
    ],
)
def test_calls_need_init(call, arguments):
    with pytest.raises(RuntimeError, match=rf"{call.__name__}: .*init\(\) is missing"):
        call(*arguments)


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
            (comm.get_world_rank_from_group_rank, "g", "0"),
            (comm.get_group_rank_from_world_rank, 0.0, "g"),
        ],
        ValueError: [
            (comm.create_group, "h", []),
            (comm.create_group, "h", [0, 0]),
            (comm.create_group, "g", [1]),
            (comm.create_group, GlobalComm.WORLD_COMM_GROUP, [0]),
            (comm.destroy_group, GlobalComm.WORLD_COMM_GROUP),
            (comm.get_world_rank_from_group_rank, comm.HCCL_WORLD_COMM_GROUP, 0),
            (comm.get_group_rank_from_world_rank, 0, comm.HCCL_WORLD_COMM_GROUP),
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
        from tutti.communication import *
        os.environ["TUTTI_HOST_ID"] = "xyx"[int(os.environ["RANK"])]
        init()
        rank = get_rank()
        assert (rank, get_group_size()) == (int(os.environ["RANK"]), 3)
        assert (get_local_rank(), get_local_rank_size()) == [(0, 2), (0, 1), (1, 2)][rank]
        for ranks in [2, 0], [1, 2]:
            create_group("g", ranks)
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
