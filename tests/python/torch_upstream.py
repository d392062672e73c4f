"""Runs the tests of torch.testing._internal.distributed.distributed_test on the backend "tutti".

Arguments are the names of tests; the default is all. PyTorch's runner starts an interpreter for each rank of each test,
whereas this one forks.
"""

import collections
import multiprocessing
import os
import re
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

SKIP_CODES = {skip.exit_code for skip in common_distributed.TEST_SKIPS.values()}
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
    if getattr(getattr(Suite, name), "__unittest_skip__", False) and not ALSO_FOR_TUTTI.match(name):
        return "skipped"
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
            return "passed"
        if codes <= SKIP_CODES:
            return "skipped"
        if name in KNOWN_FAILURES:
            return "known-failure"
        with open(f"{folder}/log") as log:
            print(log.read()[:5000], file=sys.stderr)
        return "failed"


def main():
    counts = collections.Counter()
    for name in sys.argv[1:] or [name for name in dir(Suite) if name.startswith("test_")]:
        outcome = outcome_of(name)
        counts[outcome] += 1
        print(outcome, name, KNOWN_FAILURES.get(name, ""), flush=True)
    print(dict(counts))
    return counts["failed"] != 0 or counts["passed"] == 0


if __name__ == "__main__":
    sys.exit(main())
