"""Reads a page of the manual as the steps that a reader takes. Every code block must be one of these:

- A `sh` block, whose commands are run and must succeed.
- A `text` block straight after a `sh` block, which shows what that prints. See output.py.
- A block under `<!-- file: NAME -->`, which is saved. The text above must name the file, and a later block must use it.

Lines above a `sh` block change how it is run:

    <!-- fails -->             Its last command must fail, and the page must show why.
    <!-- exact -->             The numbers in its output must be those of the page.
    <!-- repeat -->            It is run again until it succeeds and prints what the page shows.
    <!-- before: COMMAND -->   The command, such as a function of pages/PAGE.bash, is run first.
    <!-- slow -->              Only `./dev test full` runs it, with the rest of the page, in a copy of the checkout.
"""

import re
import subprocess
import textwrap
from dataclasses import dataclass
from pathlib import Path

MARK = re.compile(r"\s*<!-- (\w+)(?:: (.+?))? -->\s*")
FENCE = re.compile(r"\s*(`{3,}|~{3,})\s*(.*?)\s*")
MARKS = ("file", "fails", "exact", "repeat", "before", "slow")
BENCH_MARK = re.compile(r"<!-- (bench: \w+|end) -->")  # Around the figures that `./dev bench` writes.


class PageError(Exception):
    def __init__(self, line, sentence):
        super().__init__(f"{line}: {sentence}")


@dataclass
class Block:
    line: int
    language: str
    text: str
    marks: dict
    prose_above: str


@dataclass
class File:
    line: int
    name: str
    text: str


@dataclass
class Commands:
    line: int
    commands: list
    marks: dict
    output: str | None = None


def blocks_of(page):
    lines = enumerate(page.splitlines(), 1)
    marks, prose = {}, []
    for number, line in lines:
        if fence := FENCE.fullmatch(line):
            body = []
            for _, inner in lines:
                if inner.strip() == fence[1]:
                    break
                body.append(inner + "\n")
            else:
                raise PageError(number, "this block never ends.")
            yield Block(number, fence[2], textwrap.dedent("".join(body)), marks, "\n".join(prose).strip())
            marks, prose = {}, []
        elif (mark := MARK.fullmatch(line)) and mark[1] in MARKS:
            marks[mark[1]] = mark[2]
        elif line.lstrip().startswith("<!--") and not BENCH_MARK.fullmatch(line):
            raise PageError(number, f"this is none of the marks {', '.join(MARKS)}.")
        elif marks and line.strip():
            raise PageError(number, f"a block must follow the mark '{next(iter(marks))}'.")
        elif re.match(r"( {4}|\t)\s*\S", line) and not (prose and prose[-1].strip()):
            raise PageError(number, "an indented block is not tested. Put it between fences.")
        elif re.match(r"[>\s]*>\s*(```|~~~)|\s*<pre\b", line):
            raise PageError(number, "a block within a quotation or HTML is not tested.")
        else:
            prose.append(line)


def is_whole_command(text):
    if text.endswith("\\\n"):
        return False
    check = subprocess.run(["bash", "-n"], input=text, capture_output=True, text=True)
    return check.returncode == 0 and not check.stderr


def commands_of(block):
    """One by one, since `set -e` would overlook a failure before `&&`."""
    commands, pending = [], ""
    for line in block.text.splitlines(keepends=True):
        if pending or not re.match(r"\s*(#|$)", line):
            pending += line
            if is_whole_command(pending):
                commands.append(pending.rstrip())
                pending = ""
    if pending or not commands:
        raise PageError(block.line, f"this is no command for bash: {pending}")
    return commands


def check_files_are_used(steps):
    for index, step in enumerate(steps):
        if not isinstance(step, File) or step.name.endswith("CMakeLists.txt"):
            continue
        later = [other.text if isinstance(other, File) else "\n".join(other.commands) for other in steps[index + 1 :]]
        use = rf"(?<![\w.-]){re.escape(step.name)}(?![\w.-])|\bimport {re.escape(Path(step.name).stem)}\b"
        if not any(re.search(use, text) for text in later):
            raise PageError(step.line, f"no later block uses {step.name}.")


def check_marks_have_output(steps):
    """A mistyped option fails too, and only the output tells that from the failure that the page means."""
    for step in steps:
        if isinstance(step, Commands) and step.output is None and {"fails", "exact"} & step.marks.keys():
            raise PageError(step.line, "a block that is marked 'fails' or 'exact' must show its output.")


def steps_of(page):
    steps = []
    for block in blocks_of(page):
        last = steps[-1] if steps else None
        if name := block.marks.get("file"):
            if name not in block.prose_above:
                raise PageError(block.line, f"the text above this block does not tell the reader to call it {name}.")
            steps.append(File(block.line, name, block.text))
        elif block.language == "sh":
            steps.append(Commands(block.line, commands_of(block), block.marks))
        elif block.language == "text" and isinstance(last, Commands) and last.output is None and not block.prose_above:
            if block.marks:
                raise PageError(block.line, "marks belong above the sh block.")
            if not re.search(r"\w", block.text):
                raise PageError(block.line, "this block shows no output.")
            last.output = block.text
        else:
            raise PageError(block.line, "this block is neither run, saved nor compared. See tests/manual/page.py.")
    if not any(isinstance(step, Commands) for step in steps):
        raise PageError(1, "this page has no command to run.")
    check_files_are_used(steps)
    check_marks_have_output(steps)
    return steps
