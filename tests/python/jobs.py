"""Runs test code on several ranks: as threads, as processes around a tracker, or under a launcher."""

import concurrent.futures
import os
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

import tutti

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(tutti.__file__).absolute().parents[2]
MPIRUN = ROOT / "tests/programs/mpirun-loopback"
SETTINGS = {"TUTTI_SOCKET_IFNAME": "lo", "TUTTI_TIMEOUT": "120", "TUTTI_DEBUG": "none"}
ENVIRONMENT = {**os.environ, **SETTINGS, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def as_threads(size, body, **settings):
    """Gives each rank's result of body(world)."""
    job = uuid.uuid4().hex

    def rank_main(rank):
        with tutti.Context("threads", job=job, rank=rank, size=size, settings=SETTINGS | settings) as context:
            return body(context.world)

    with concurrent.futures.ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(rank_main, rank) for rank in range(size)]
    # The others' failures only echo the first.
    for future in sorted(futures, key=lambda done: isinstance(done.exception(), tutti.AbortedError)):
        future.result()
    return [future.result() for future in futures]


def as_processes(size, source, **environment):
    """Gives each rank's subprocess.CompletedProcess for a script that calls tutti.init() itself."""
    with tutti.Tracker(size, host="127.0.0.1", until="closed") as tracker:

        def rank_main(rank):
            own = {"TUTTI_TRACKER": tracker.address, "RANK": str(rank), "WORLD_SIZE": str(size)}
            return run([sys.executable, "-c", textwrap.dedent(source)], check=False, **own, **environment)

        with concurrent.futures.ThreadPoolExecutor(size) as pool:
            return list(pool.map(rank_main, range(size)))


def run(command, check=True, cwd=None, **environment):
    done = subprocess.run(command, env=ENVIRONMENT | environment, cwd=cwd, capture_output=True, text=True, timeout=800)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done
