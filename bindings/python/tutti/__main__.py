"""The `tutti` command."""

import os
import signal
import sys

from ._paths import PROGRAM


def main() -> None:
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(PROGRAM, ["tutti", *sys.argv[1:]])


if __name__ == "__main__":
    main()
