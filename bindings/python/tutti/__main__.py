"""The `tutti` command."""

import os
import signal
import sys

from ._paths import PROGRAM


def main() -> None:
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    arguments = sys.argv[1:]
    if arguments[:1] == ["report"] and not any(word.partition("=")[0] == "--python" for word in arguments):
        arguments.insert(1, f"--python={sys.executable}")
    os.execv(PROGRAM, ["tutti", *arguments])


if __name__ == "__main__":
    main()
