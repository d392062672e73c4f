"""Usage: cuda_code.py FOLDER ARCHITECTURE NVDISASM

Checks the fences, the scopes and the widths of accesses in the machine code that nvcc --keep left in the folder.
"""

import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from machine_code import ROUTINES, Instruction, Place, Rule, calls_of, check, place_of, within

LOCATION = re.compile(r'\s*//## File "(.*?)", line (\d+)')
INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]+\*/\s+(?:@\S+\s+)?([\w.]+)")
# Shared, local and constant memory have instructions of their own.
LOAD, STORE, FENCE = r"LDG?\.", r"STG?\.", r"MEMBAR\."
DAMAGES = {
    r"MEMBAR\.SC\.SYS": "MEMBAR.SC.GPU",
    r"MEMBAR\.SC\.GPU": "MEMBAR.SC.CTA",
    r"^(LD.*\.64)\.STRONG\.SYS": r"\1",
    r"^(ST.*\.64\.STRONG)\.SYS": r"\1.GPU",
    r"^(LD.*)\.128\.STRONG": r"\1.64.STRONG",
    r"^(ST.*\.128)\.STRONG\.SYS": r"\1",
    r"^(LD.*)\.128$": r"\1.64",
    r"^(ST.*)\.128$": r"\1",
}


def parse(listing: str) -> Iterator[Instruction]:
    places: tuple[Place, ...] = ()
    is_complete = True
    for line in listing.splitlines():
        if location := LOCATION.match(line):
            places = (*(() if is_complete else places), place_of(location[1], int(location[2])))
            is_complete = False
        elif instruction := INSTRUCTION.match(line):
            is_complete = True
            if re.match(f"{LOAD}|{STORE}|{FENCE}", instruction[1]):
                yield Instruction(instruction[1], places)


def fence_at(place: Place) -> Callable[[Instruction], bool]:
    return lambda one: bool(re.match(FENCE, one.text)) and place in one.places


def rules() -> Iterator[Rule]:
    for place in calls_of("fence", "release_word"):
        yield Rule(f"the fence at {place} has the system's scope", fence_at(place), r"MEMBAR\.\w+\.SYS")
    for place in calls_of("fence_within_gpu"):
        yield Rule(f"the fence at {place} has the GPU's scope", fence_at(place), r"MEMBAR\.\w+\.(GPU|SYS)")
    for kind, word, line in ((LOAD, "read_word", "read_line"), (STORE, "write_word", "write_line")):
        yield Rule(f"{word} is one strong access of 8 bytes", within(kind, word), r".*\.64\.STRONG\.SYS")
        yield Rule(f"{line} is one strong access of 16 bytes", within(kind, line), r".*\.128\.STRONG\.SYS")
    for routine in ROUTINES:
        yield Rule(f"{routine} loads 16 bytes at a time", within(LOAD, routine, "load_words"), r".*\.128")
        yield Rule(f"{routine} stores 16 bytes at a time", within(STORE, routine, "for_each_pack"), r".*\.128")


def main(folder: str, architecture: str, nvdisasm: str) -> int:
    cubin = Path(folder) / f"kernels.{architecture}.cubin"
    command = [nvdisasm, "--print-code", "--print-line-info-inline", str(cubin)]
    listing = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return check(list(parse(listing)), rules(), DAMAGES)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
