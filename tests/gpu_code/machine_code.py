"""Instructions, the places in kernels/gpu that they came from, and rules about them."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[2] / "kernels" / "gpu"
DEFINITION = re.compile(r"\s*(?:TUTTI_(?:HOST_)?DEVICE\w*|__device__) [^(]*?(\w+)\(")
ROUTINES = ("copy", "reduce", "scale")


@dataclass(frozen=True)
class Place:
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Instruction:
    text: str
    places: tuple[Place, ...]  # From the innermost function that was inlined to the outermost.

    def is_in(self, *functions: str) -> bool:
        return set(functions) <= {place.function for place in self.places}


@dataclass(frozen=True)
class Rule:
    """Of the instructions that `selects` takes, all match `pattern`, or else `enough` do. There must be some."""

    claim: str
    selects: Callable[[Instruction], bool]
    pattern: str
    enough: int | None = None

    def breach(self, code: list[Instruction]) -> str | None:
        selected = [one for one in code if self.selects(one)]
        wrong = [one for one in selected if not re.fullmatch(self.pattern, one.text)]
        if not selected:
            return "there is no such instruction"
        if self.enough is not None:
            right = len(selected) - len(wrong)
            return None if right >= self.enough else f"{right} instructions do, and not {self.enough}"
        if not wrong:
            return None
        origin = " < ".join(map(str, wrong[0].places))
        return f"{len(wrong)} of {len(selected)} differ, such as {wrong[0].text} at {origin}"


@cache
def lines_of(file: str) -> list[tuple[Place, str]]:
    """Each line of a source without its comment, and the device function that it is in, if any."""
    lines, function = [], ""
    for number, line in enumerate((SOURCES / file).read_text().splitlines(), start=1):
        if definition := DEFINITION.match(line):
            function = definition[1]
        elif re.match(r"\w", line):
            function = ""
        lines.append((Place(file, number, function), line.partition("//")[0]))
    return lines


@cache
def place_of(path: str, line: int) -> Place:
    source = Path(path)
    is_own = source.parent.parts[-2:] == SOURCES.parts[-2:] and line > 0
    return lines_of(source.name)[line - 1][0] if is_own else Place(source.name, line, "")


def calls_of(*functions: str) -> Iterator[Place]:
    call = re.compile(rf"\b(?:{'|'.join(functions)})\(")
    for source in sorted(SOURCES.glob("*.h")):
        for place, line in lines_of(source.name):
            if call.search(line) and place.function not in ("", *functions):
                yield place


def within(kind: str, *functions: str) -> Callable[[Instruction], bool]:
    return lambda one: bool(re.match(kind, one.text)) and one.is_in(*functions)


def check(code: list[Instruction], rules: Iterable[Rule], damages: dict[str, str]) -> int:
    """Gives the exit status. Each damage replaces a pattern throughout the code, and must then break a rule."""
    rules = list(rules)
    failures = [f"{rule.claim}: {breach}" for rule in rules if (breach := rule.breach(code))]
    for pattern, weaker in damages.items():
        damaged = [replace(one, text=re.sub(pattern, weaker, one.text)) for one in code]
        if not any(rule.breach(damaged) for rule in rules):
            failures.append(f"no rule notices that {pattern} became {weaker!r}")
    for failure in failures:
        print(f"FAILED: {failure}")
    print(f"{len(rules)} rules on {len(code)} loads, stores and fences: {len(failures)} failed")
    return 1 if failures else 0
