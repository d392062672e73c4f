"""Runs the tests of torch.testing._internal.distributed.distributed_test on the backend "tutti".

Arguments are the names of tests; the default is all. PyTorch's runner starts an interpreter for each rank of each test,
whereas this one forks. The tests read the number of ranks on import, so those that need exactly 4 get a second run.
"""

import collections
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile

# With fewer ranks, the tests of sub-groups skip themselves.
os.environ.setdefault("WORLD_SIZE", "8")
os.environ.update(BACKEND="tutti", OMP_NUM_THREADS="1")
os.environ.update(MASTER_ADDR="127.0.0.1", TUTTI_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")

from torch.testing._internal import common_distributed

import tutti.torch  # noqa: F401

# The tests' decorators read these on import.
for feature in ("plugin", "ddp", "subgroup", "gpu", "cuda"):
    common_distributed.DistTestCases.backend_feature[feature].add("tutti")

from torch.testing._internal.distributed import distributed_test  # noqa: E402

SKIP_REASONS = {skip.exit_code: skip.message for skip in common_distributed.TEST_SKIPS.values()}
SECONDS_FOR_A_TEST = 200
SIZE = int(os.environ["WORLD_SIZE"])
# Tests that name the backends which have a feature, and run here all the same.
ALSO_FOR_TUTTI = re.compile(
    r"test_(all_reduce_coalesced|all_to_all|batch_isend_irecv_gloo|get_future|grads_same"
    r"|scatter_object_list|sparse_all_reduce)(?!.*cuda)"
)
KNOWN_FAILURES = {"test_ddp_logging_data_cpu": 'DDP\'s log calls every backend from outside PyTorch "custom"'}


class Suite(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    pass


def rank_main(rank, name, folder, pipe):
    with open(f"{folder}/log", "a") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    Suite._run(rank, name, f"{folder}/store", pipe)


def outcome_of(name):
    """With the reason for a skip or a known failure."""
    if (reason := getattr(getattr(Suite, name), "__unittest_skip_why__", None)) and not ALSO_FOR_TUTTI.match(name):
        return "skipped", reason
    fork = multiprocessing.get_context("fork")
    common_distributed.initialize_temp_directories()
    distributed_test.Barrier.init()
    with tempfile.TemporaryDirectory() as folder:
        pipes = [fork.Pipe() for _ in range(SIZE)]
        ranks = [fork.Process(target=rank_main, args=(rank, name, folder, pipes[rank][1])) for rank in range(SIZE)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join(SECONDS_FOR_A_TEST)
            process.kill()
        common_distributed.cleanup_temp_dir()
        codes = {process.exitcode for process in ranks}
        if codes == {0}:
            return "passed", ""
        if codes <= SKIP_REASONS.keys():
            return "skipped", SKIP_REASONS[min(codes)]
        if name in KNOWN_FAILURES:
            return "known-failure", KNOWN_FAILURES[name]
        with open(f"{folder}/log") as log:
            print(log.read()[:5000], file=sys.stderr)
        return "failed", ""


def outcomes(names):
    needing_other_size = []
    for name in names:
        outcome, reason = outcome_of(name)
        if outcome == "skipped" and re.search("world.size", reason):
            needing_other_size.append(name)
        else:
            yield f"{outcome} {name} {' '.join(reason.split())}"
    if needing_other_size and SIZE != 4:
        command = [sys.executable, __file__, *needing_other_size]
        again = subprocess.run(command, env=os.environ | {"WORLD_SIZE": "4"}, stdout=subprocess.PIPE, text=True)
        lines = again.stdout.splitlines()[:-1]
        assert len(lines) == len(needing_other_size), again.stdout
        yield from lines
    else:
        yield from (f"failed {name} needs another number of ranks" for name in needing_other_size)


def main():
    counts = collections.Counter()
    for line in outcomes(sys.argv[1:] or [name for name in dir(Suite) if name.startswith("test_")]):
        counts[line.split()[0]] += 1
        print(line, flush=True)
    print(dict(counts))
    return counts["failed"] != 0 or counts["passed"] == 0


if __name__ == "__main__":
    sys.exit(main())
