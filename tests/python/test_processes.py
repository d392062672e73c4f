"""Launchers, signals, exceptions and exits."""

import ast
import sys

import pytest

import tutti
from jobs import MPIRUN, ROOT, as_processes, run
from tutti import _core

SUM = """
import numpy as np
values = np.array([tutti.world().rank + 1.0])
tutti.world().all_reduce(values)
print(f"sum={values[0]};", flush=True)
"""


def test_alone_it_needs_no_mpi_cuda_or_pytorch():
    loaded = "maps = open('/proc/self/maps').read()\nprint([n for n in ('libmpi', 'libcuda', 'libtorch') if n in maps])"
    assert run([sys.executable, "-c", f"import tutti\ntutti.init()\n{SUM}\n{loaded}"]).stdout == "sum=1.0;\n[]\n"


def test_a_group_grows_by_a_process_that_joins():
    work = """
group.create_group("pair", [1, 0]).barrier()
print(group.all_gather_object(group.rank), tutti.find_group("pair").rank, tutti.world().size, flush=True)
"""
    newcomer = f"import sys, tutti\ngroup = tutti.join(sys.argv[1])\n{work}"
    member = f"""
import subprocess, sys, tutti
world = tutti.init()
child = subprocess.Popen([sys.executable, "-c", {newcomer!r}, world.job_address()], stdout=subprocess.PIPE, text=True)
group = world.grow(1)
{work}
print(child.communicate()[0], end="")
"""
    assert run([sys.executable, "-c", member], TUTTI_SECRET="sesame").stdout == "[0, 1] 1 1\n[0, 1] 0 2\n"


def test_init_and_finalize_can_repeat():
    with pytest.raises(tutti.NotInitializedError):
        tutti.world()
    with pytest.raises(tutti.SettingError, match="TUTTI_TIMEOUT"):
        tutti.init(settings={"TUTTI_TIMEOUT": "soon"})
    for _ in range(2):
        with tutti.session() as world:
            assert world.barrier(async_op=True).wait() and tutti.is_initialized()
            with pytest.raises(tutti.ArgumentError, match="already initialized"):
                tutti.init()
        with pytest.raises(tutti.StaleHandleError):
            world.barrier()
    with pytest.raises(tutti.NotInitializedError):
        tutti.finalize()


@pytest.mark.parametrize(
    "start",
    [
        "import tutti\ntutti.init()\nfrom mpi4py import MPI",
        "import tutti\nfrom mpi4py import MPI\ntutti.init()",
        "from mpi4py import MPI\nimport tutti\ntutti.init()",
    ],
)
def test_under_mpirun_it_lives_beside_mpi4py(start):
    source = f"{start}\n{SUM}\nassert MPI.COMM_WORLD.allreduce(1) == 2 and MPI.COMM_WORLD.rank == tutti.world().rank"
    assert run([MPIRUN, "2", sys.executable, "-c", source]).stdout.count("sum=3.0;") == 2


def test_waiting_for_a_handle_keeps_mpi_moving():
    # Rank 1 reaches the barrier only when rank 0, which waits for it, has taken a message too long to be buffered.
    source = """
import time, mpi4py, numpy as np, tutti
mpi4py.rc.thread_level = "funneled"  # So that the handle's own thread must leave MPI alone.
from mpi4py import MPI
world = tutti.init()
data = np.full(1 << 20, world.rank)
if world.rank == 0:
    request = MPI.COMM_WORLD.Irecv(data, 1)
world.barrier()
if world.rank == 1:
    time.sleep(0.05)
    MPI.COMM_WORLD.Send(data, 0)
assert world.barrier(async_op=True).wait()
if world.rank == 0:
    request.Wait()
assert data.all()
"""
    run([MPIRUN, "2", sys.executable, "-c", source], TUTTI_TIMEOUT="20")


def test_under_torchrun(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"import tutti\ntutti.init()\n{SUM}")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    done = run([*launcher, "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", script])
    assert done.stdout.count("sum=3.0;") == 2


@pytest.mark.parametrize("scope", ["if tutti.init():", "with tutti.session():"])
def test_an_uncaught_exception_reaches_the_other_ranks(scope):
    ranks = as_processes(
        2,
        f"""
        import tutti
        {scope}
            group = tutti.world().split(0)
            if group.rank == 1:
                raise KeyError("no such layer")
            group.barrier()
        """,
    )
    assert [rank.returncode for rank in ranks] == [1, 1]
    last_line = ranks[0].stderr.splitlines()[-1]
    assert "AbortedError" in last_line and "rank 1" in last_line and "KeyError: 'no such layer'" in last_line


def test_ctrl_c_ends_every_kind_of_wait_and_other_threads_run_meanwhile():
    ranks = as_processes(
        2,
        """
        import os, signal, threading
        import numpy as np, tutti

        def interrupted(wait):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                wait()
            except KeyboardInterrupt:
                print("interrupted")

        signal.signal(signal.SIGINT, signal.default_int_handler)
        world = tutti.init()
        first, second, third, fourth = (world.split(0) for _ in range(4))
        if world.rank == 0:
            interrupted(first.barrier)
            interrupted(lambda: second.recv(np.zeros(1), 1))
            interrupted(third.barrier(async_op=True).wait)
            interrupted(third.recv(np.zeros(1), 1, async_op=True).wait)
            third.check()
            interrupted(fourth.irecv(np.zeros(1), 1).wait)
            interrupted(third.barrier)
            interrupted(lambda: tutti.create_group("never", [0, 1]))
            with tutti.Tracker(2, host="127.0.0.1") as tracker:
                interrupted(tracker.wait)
                interrupted(lambda: tutti.Context("tracker", settings={"TUTTI_TRACKER": tracker.address}))
        world.barrier()
        try:
            first.barrier()
        except tutti.AbortedError as error:
            print(error)
        """,
    )
    assert ranks[0].stdout.count("interrupted\n") == 9, ranks[0].stderr
    assert "rank 0: the program interrupted the wait" in ranks[1].stdout
    assert [rank.returncode for rank in ranks] == [0, 0]


def test_exit_completes_calls_and_survives_forks_and_daemon_threads():
    ranks = as_processes(
        2,
        """
        import os, sys, threading, time
        import numpy as np, tutti

        world = tutti.init()
        world.barrier(async_op=True).wait()
        if os.fork() == 0:
            sys.exit(tutti.is_initialized())
        assert os.wait()[1] == 0
        other = tutti.Context()
        if world.rank == 0:
            world.send(np.arange(500_000), 1, async_op=True)
        else:
            received = np.zeros(500_000, int)
            world.recv(received, 0)
            print(received[-1])
            threading.Thread(target=other.world.recv, args=(received, 0), daemon=True).start()
            time.sleep(0.05)
        """,
    )
    assert [rank.returncode for rank in ranks] == [0, 0], ranks
    assert ranks[1].stdout == "499999\n"


def test_the_type_hints_name_what_the_module_has():

    def names_in(body):
        return {node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)} - {"__init__"}

    def names_of(owner):
        return {name for name in vars(owner) if not name.startswith("__")}

    hints = ast.parse((ROOT / "bindings/python/tutti/_core.pyi").read_text()).body
    assert names_in(hints) == names_of(_core)
    for node in hints:
        if isinstance(node, ast.ClassDef):
            assert names_in(node.body) == names_of(getattr(_core, node.name))
