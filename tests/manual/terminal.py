"""A reader's terminal: one bash that keeps its variables and jobs from command to command, and one screen."""

import contextlib
import os
import select
import shlex
import signal
import subprocess
import time


class ShellEnded(Exception):
    def __init__(self, status):
        self.status = status


class Terminal:
    def __init__(self, wrapper, folder, environment, screen):
        self.screen = screen
        with screen.open("a") as errors:
            self.shell = subprocess.Popen(
                [*wrapper, "bash", "-o", "pipefail"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
                cwd=folder,
                env=environment,
                start_new_session=True,
            )
        self.shell.stdin.write(b"set -m\n")  # Or `kill %1` would miss the job's children.
        self.shell.stdin.write(b"trap 'failure_status=$?' ERR\n")  # It also sees a failure before `;`, or in a loop.

    def run(self, command, seconds):
        """Returns the status of the last part that failed, else 0, or None if the time ran out."""
        typed = f"eval {shlex.quote(command)} </dev/null >>{shlex.quote(str(self.screen))} 2>&1"
        line = f"failure_status=0; {typed}; echo $failure_status\n"
        with contextlib.suppress(BrokenPipeError):
            self.shell.stdin.write(line.encode())
        if not select.select([self.shell.stdout], [], [], seconds)[0]:
            return None
        if status := self.shell.stdout.readline():
            return int(status)
        raise ShellEnded(self.shell.wait())

    def has_jobs(self):
        return self.run("[[ -n $(jobs -pr) ]]", 60) == 0

    def show(self, text):
        with self.screen.open("a") as screen:
            print(text, file=screen)

    def position(self):
        return self.screen.stat().st_size

    def printed_since(self, position):
        return self.screen.read_bytes()[position:].decode(errors="replace")

    def signal_session(self, number):
        """Returns whether any process of this terminal's session was left."""
        found = False
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as stat:
                state, _, _, session = stat.read().rpartition(b")")[2].split()[:4]
                if int(session) == self.shell.pid and state != b"Z":
                    os.kill(pid, number)
                    found = True
        return found

    def close(self):
        """Launchers get a moment to end their ranks."""
        self.shell.stdin.close()
        self.signal_session(signal.SIGTERM)
        deadline = time.monotonic() + 3
        while self.signal_session(signal.SIGCONT if time.monotonic() < deadline else signal.SIGKILL):
            time.sleep(0.02)
        self.shell.wait()
        self.shell.stdout.close()
