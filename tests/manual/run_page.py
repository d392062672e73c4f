#!/usr/bin/env -S python3 -B
"""Usage: run_page.py BUILD_FOLDER PAGE.md [--slow]

Follows a page of the manual as a reader would, in a scratch folder, and shows the terminal. page.py has the rules.

The page runs on one pretend host, or on loopback where there can be none. If there is a pages/PAGE.bash, the shell
reads it first. That file has $BUILD, $SOURCE and `skip REASON`, and may ask for more hosts with a line such as

    # Runs on: netns-cluster --hosts 2 --rate 1gbit
"""

import re
import shlex
import sys
import tempfile
import time
from pathlib import Path

import world
from output import missing_lines
from page import File, PageError, steps_of
from terminal import ShellEnded, Terminal

SKIPPED = 77
THIS_RUN = re.compile(r"\./dev test\s*(#.*)?")


class Reader:
    def __init__(self, terminal, slow, patience_seconds, has_pretend_hosts):
        self.terminal, self.slow, self.patience_seconds = terminal, slow, patience_seconds
        self.has_pretend_hosts = has_pretend_hosts

    def type(self, command, line, must_fail=False):
        """Returns what is wrong, if anything."""
        status = self.terminal.run(command, None if self.slow else 5 * self.patience_seconds)
        if status is None:
            raise PageError(line, f"this does not end: {command}")
        # 126 and 127 say that the program never ran, and 141 that a pipe's reader had seen enough.
        has_succeeded = status == 0 or (status == 141 and "|" in command)
        if status in (0, 126, 127) if must_fail else not has_succeeded:
            return f"exit status {status} from: {command}"
        return None

    def insist(self, command, line):
        if fault := self.type(command, line):
            raise PageError(line, fault)

    def attempt(self, step, deadline):
        start = self.terminal.position()
        for index, command in enumerate(step.commands, 1):
            if THIS_RUN.fullmatch(command):
                continue
            if fault := self.type(command, step.line, "fails" in step.marks and index == len(step.commands)):
                return fault
        while True:
            more_may_come = "repeat" not in step.marks and time.monotonic() < deadline and self.terminal.has_jobs()
            printed = self.terminal.printed_since(start)
            missing = missing_lines(step.output or "", printed, "exact" in step.marks, self.has_pretend_hosts)
            if not missing:
                return None
            if not more_may_come:
                return "the output lacks:\n" + "\n".join(missing)
            time.sleep(0.05)

    def take(self, step):
        if isinstance(step, File):
            name = shlex.quote(step.name)
            self.insist(f'mkdir -p "$(dirname {name})" && printf %s {shlex.quote(step.text)} >{name}', step.line)
            return
        if "slow" in step.marks and not self.slow:
            self.terminal.show(f"# Line {step.line} is left to `./dev test full`.")
            return
        if "before" in step.marks:
            self.insist(step.marks["before"], step.line)
        self.terminal.show("\n".join(f"$ {command}" for command in step.commands))
        deadline = time.monotonic() + self.patience_seconds
        while fault := self.attempt(step, deadline):
            if "repeat" not in step.marks or time.monotonic() > deadline:
                raise PageError(step.line, fault)
            time.sleep(0.2)


def follow(page, setup, build, slow=False, patience_seconds=60):
    """Takes the texts of a page and of its set-up."""
    steps = steps_of(page)
    wrapper, variables = world.choose_hosts(setup, slow)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        world.make_folder(scratch / "work", whole_checkout=slow)
        environment = world.make_environment(build, scratch, slow) | variables
        terminal = Terminal(wrapper, scratch / "work", environment, scratch / "screen")
        reader = Reader(terminal, slow, patience_seconds, has_pretend_hosts=bool(wrapper))
        line = 1
        try:
            reader.insist(f'skip() {{ echo "$1"; exit {SKIPPED}; }}', line)
            reader.insist(setup, line)
            for step in steps:
                line = step.line
                reader.take(step)
        except ShellEnded as end:
            if end.status == SKIPPED:
                raise world.Skipped(terminal.printed_since(0).splitlines()[-1]) from None
            raise PageError(line, f"the shell ended with status {end.status}.") from None
        finally:
            print(terminal.printed_since(0), end="", flush=True)
            terminal.close()


def main(arguments):
    if len(arguments) < 2 or arguments[2:] not in ([], ["--slow"]):
        sys.exit(__doc__)
    build, page = Path(arguments[0]).resolve(), Path(arguments[1])
    setup = Path(__file__).with_name("pages") / f"{page.stem}.bash"
    try:
        follow(page.read_text("utf-8"), setup.read_text("utf-8") if setup.exists() else "", build, bool(arguments[2:]))
    except PageError as error:
        sys.exit(f"{page}:{error}")
    except world.Skipped as reason:
        print(f"Skipped: {reason}")
        sys.exit(SKIPPED)


if __name__ == "__main__":
    main(sys.argv[1:])
