#!/usr/bin/env python3
"""Usage: abi.py LIBRARY [--update]

Compares what a compiled program relies on with abi.txt: the exported symbols with their declarations, the layouts of
the public structs, and the values of constants. --update rewrites the list, where a change only adds to it.
"""

import difflib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

LIST = Path(__file__).with_name("abi.txt")
INCLUDE = Path(__file__).resolve().parents[2] / "runtime/include"
HEADERS = sorted((INCLUDE / "tutti").glob("*.h"))


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def without_comments(header):
    return re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)


def without_parameter_names(declaration):
    return re.sub(r"(?<=[\w*]) \w+(?=[,)])", "", " ".join(declaration.split()).replace("( ", "("))


def symbols(library):
    source = "".join(map(without_comments, HEADERS))
    declared = {found[2]: found[1] for found in re.finditer(r"^TUTTI_API ([^;(]*?(\w+)\([^;]*);", source, re.MULTILINE)}
    rows = [line.split() for line in output_of("nm", "-D", "--defined-only", library).splitlines()]
    names = sorted(row[2].partition("@")[0] for row in rows if row[1] != "A")
    return [without_parameter_names(declared.get(name, f"{name} is not declared")) for name in names]


def layouts_and_constants():
    """The compiler gives the numbers. tutti_mpi.h has no struct, and would need mpi.h."""
    headers = [header for header in HEADERS if header.name != "tutti_mpi.h"]
    source = "".join(map(without_comments, headers))
    facts = []
    for body, struct in re.findall(r"typedef struct \{(.*?)\} (\w+);", source, re.DOTALL):
        facts.append((f"sizeof {struct}", f"sizeof({struct})"))
        for member in body.split(";")[:-1]:
            name = (re.search(r"\(\*(\w+)\)", member) or re.search(r"(\w+)\s*$", member))[1]
            facts.append((f"  {without_parameter_names(member)} at", f"offsetof({struct}, {name})"))
    constants = re.findall(r"\b(TUTTI_\w+) =", source) + re.findall(r"#define (TUTTI_\w+) \(?-?\d", source)
    facts += [(f"{name} =", name) for name in constants]

    program = "".join(f'#include "{header}"\n' for header in headers) + "#include <stdio.h>\nint main(void) {\n"
    program += "".join(f'printf("{text} %ld\\n", (long)({value}));\n' for text, value in facts) + "}\n"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "facts.c").write_text(program)
        output_of(os.environ.get("CC", "cc"), f"-I{INCLUDE}", f"{folder}/facts.c", "-o", f"{folder}/facts")
        return output_of(f"{folder}/facts").splitlines()


def main():
    found = symbols(sys.argv[1]) + layouts_and_constants()
    if "--update" in sys.argv:
        LIST.write_text("".join(f"{line}\n" for line in found))
    differences = list(difflib.unified_diff(LIST.read_text().splitlines(), found, LIST.name, "this build", lineterm=""))
    if differences:
        sys.exit(
            "\n".join(differences)
            + "\nA line that goes or changes breaks released programs. For new ones, use --update."
        )


main()
