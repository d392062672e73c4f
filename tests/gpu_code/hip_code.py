"""Usage: hip_code.py FOLDER ARCHITECTURE

Checks the fences and the accesses in the assembly that hipcc -save-temps left in the folder. The assembly names only
an instruction's innermost function and its routine, so a fence cannot be traced to its call. A Line is two words here.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from machine_code import ROUTINES, Instruction, Place, Rule, calls_of, check, place_of, within

ROUTINE = re.compile(r"_ZN5tutti7kernels3gpu\d+([a-z_]+)\w*:")
LOCATION = re.compile(r"\s+\.loc\s.*; (.*):(\d+):\d+$")
INSTRUCTION = re.compile(r"\s+((?:flat|global)_(?:load|store)\w+|buffer_(?:wbl2|inv)\w*)(.*)")
LOAD, STORE = r"\w+_load", r"\w+_store"
DAMAGES = {
    r"buffer_wbl2.*": "",
    r"buffer_inv.*": "",
    r"(load_dwordx2) .*": r"\1",
    r"store_dwordx2": "store_dword",
    r"load_dwordx4": "load_dwordx2",
    r"store_dwordx4": "store_dwordx2",
}


def parse(assembly: str) -> Iterator[Instruction]:
    place = routine = Place("", 0, "")
    for line in assembly.splitlines():
        if label := ROUTINE.match(line):
            routine = Place(label[1], 0, label[1])
        elif location := LOCATION.match(line):
            place = place_of(location[1], int(location[2]))
        elif instruction := INSTRUCTION.match(line):
            cache_bits = re.findall(r"\b(?:glc|sc0|sc1)\b", instruction[2])
            yield Instruction(" ".join([instruction[1], *cache_bits]), (place, routine))


def rules(architecture: str) -> Iterator[Rule]:
    # From gfx940 on, two bits give an instruction's scope, and both are set for the system's.
    has_scopes = not architecture.startswith("gfx90")
    load_bits, store_bits = (" sc0 sc1", " sc0 sc1") if has_scopes else (" glc", "( glc)?")
    write_back, invalidate = ("wbl2 sc0 sc1", "inv sc0 sc1") if has_scopes else ("wbl2", "invl2")
    fences = len(list(calls_of("fence", "release_word")))
    for half in (write_back, invalidate):
        yield Rule(f"each of the {fences} system fences has a {half}", within("buffer"), f"buffer_{half}", fences)
    yield Rule("read_word takes 8 bytes past the cache", within(LOAD, "read_word"), rf"\w+_dwordx2{load_bits}")
    yield Rule("write_word is one access of 8 bytes", within(STORE, "write_word"), rf"\w+_dwordx2{store_bits}")
    for routine in ROUTINES:
        yield Rule(f"{routine} loads 16 bytes at a time", within(LOAD, routine, "load_pack"), r"\w+_dwordx4", 4)
        yield Rule(f"{routine} stores 16 bytes at a time", within(STORE, routine), r"\w+_dwordx4", 1)


def main(folder: str, architecture: str) -> int:
    assembly = Path(folder) / f"kernels-hip-amdgcn-amd-amdhsa-{architecture}.s"
    if not re.match(r"gfx9(0a|4|5)", architecture):
        print(f"Skipped: there are rules only for gfx90a and its successors, not for {architecture}.")
        return 77
    return check(list(parse(assembly.read_text())), rules(architecture), DAMAGES)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
