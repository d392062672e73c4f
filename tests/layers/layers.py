"""Finds includes that break the layers of docs/architecture.md, from which it reads the runtime's order,
and constants that are not spelled in snake_case."""

import os
import re
from pathlib import Path

PARTS = ("runtime", "kernels", "plugins", "launcher", "bindings")
SUFFIXES = {".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hip", ".hpp"}
# Where the compiler may look, after the folder of the including file.
INCLUDE_PATH = ("runtime/include", "runtime", "kernels", "plugins", "launcher", "tests", ".")
PUBLIC = "runtime/include/"
TUTTI_H = PUBLIC + "tutti/tutti.h"
NET_H = PUBLIC + "tutti/net.h"
STANDARD_DESCRIPTORS_H = "runtime/support/standard_descriptors.h"
# The planner prices the very windows that kernels cut.
WINDOWS_H = "kernels/gpu/windows.h"
# PyTorch keeps kNoTimeout outside its namespaces.
CAMEL_CONSTANT = re.compile(r"(?<![\w:.])(?!kNoTimeout\b)k[A-Z]\w*")


def read_order(root):
    """The runtime's folders, as a list of steps from the top down."""
    (line,) = re.findall(r"^    (\w.* → .*)$", (root / "docs/architecture.md").read_text("utf-8"), re.MULTILINE)
    return [step.split(", ") for step in line.split(" → ")]


def visible_from(path, order):
    """The beginnings of the paths that a file may include, or None where its folder has no layer."""
    part, folder, *_ = path.split("/")
    own = f"{part}/{folder}/"
    if part == "launcher":
        return ("launcher/", "runtime/", "kernels/")
    if not path.startswith(own):
        return None
    if part == "kernels":
        return (own, "kernels/scalar/", TUTTI_H)
    if part == "plugins":
        # net.h's reduction table takes the types and operators of tutti.h, and only this plugin has one.
        return (own, "plugins/common/", NET_H, STANDARD_DESCRIPTORS_H) + ((TUTTI_H,) if folder == "nccl" else ())
    if part == "bindings" or own == PUBLIC:
        return (own, PUBLIC)
    for depth, step in enumerate(order):
        if folder in step:
            below = [f"runtime/{lower}/" for later in order[depth + 1 :] for lower in later]
            return (own, WINDOWS_H) if folder == "plan" else (own, PUBLIC, "kernels/", *below)
    return None


def included_by(root, path):
    """Yields the project's files that a file includes, each with its line number."""
    for number, line in enumerate((root / path).read_text("utf-8").splitlines(), 1):
        if match := re.match(r'\s*#\s*include\s*["<]([^">]+)', line):
            places = (root / folder / match[1] for folder in (Path(path).parent, *INCLUDE_PATH))
            if found := next((place for place in places if os.path.isfile(place)), None):
                yield number, os.path.relpath(found, root)


def camel_constants_in(root, path):
    """Yields the kCamel names in a file, each with its line number. Those of other libraries have a namespace."""
    for number, line in enumerate((root / path).read_text("utf-8").splitlines(), 1):
        for name in CAMEL_CONSTANT.findall(line.partition("//")[0]):
            yield number, name


def sources_of(root):
    files = (file for part in PARTS for file in (root / part).rglob("*") if file.suffix in SUFFIXES)
    return sorted(str(file.relative_to(root)) for file in files)


def find_faults(root):
    order = read_order(root)
    named = [f"runtime/{folder}" for step in order for folder in step]
    faults = [f"{folder} is in the order, but does not exist" for folder in named if not (root / folder).is_dir()]
    for path in sources_of(root):
        visible = visible_from(path, order)
        if visible is None:
            faults.append(f"{path} is in a folder that has no layer")
            continue
        faults += [f"{path}:{number} has {name}, not snake_case" for number, name in camel_constants_in(root, path)]
        for number, included in included_by(root, path):
            if not included.startswith(visible):
                faults.append(f"{path}:{number} may not include {included}")
    return faults
