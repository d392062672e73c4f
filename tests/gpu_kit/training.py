"""Usage: training.py tutti|nccl cuda|cpu

Trains a model with DDP and with FSDP2 on two ranks, which are processes on one device, and compares its weights with
those of one process that takes the whole batch. For nccl, LD_PRELOAD must name Tutti's libnccl.so.2. Where this Python
cannot do that, it says why and exits with 77.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RANKS = 2


def start_ranks(backend: str, device: str) -> int:
    """Gives the first status that is not 0, and then ends the other rank."""
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-u",
            str(Path(__file__).with_name("training_rank.py")),
            backend,
            device,
            f"{folder}/store",
        ]
        environment = {"TUTTI_SOCKET_IFNAME": "lo", **os.environ}
        ranks = [subprocess.Popen([*command, str(rank)], env=environment) for rank in range(RANKS)]
        while None in (statuses := [rank.poll() for rank in ranks]) and not any(statuses):
            time.sleep(0.1)
        for rank in ranks:
            rank.kill()
            rank.wait()
    return next((status for status in statuses if status), 0)


def main(arguments: list[str]) -> int:
    if len(arguments) != 2 or arguments[0] not in ("tutti", "nccl") or arguments[1] not in ("cuda", "cpu"):
        sys.exit(__doc__)
    if importlib.util.find_spec("torch") is None:
        print(f"Not run: {sys.executable} has no PyTorch")
        return 77
    return start_ranks(*arguments)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
