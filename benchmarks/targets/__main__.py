"""The command line of `./dev bench`."""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path

from . import page, rivals, tables
from .cells import Result
from .runner import Runner, WrongResults
from .settings import CASES, COLLECTIVES, GROUPS, MPIS, SETTINGS, Case


def parse_arguments() -> argparse.Namespace:
    collectives = [*COLLECTIVES, "exchange"]
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description="Times Tutti beside four MPI builds, prints its speed targets as met or missed, and writes the "
        "figures to the docs. benchmarks/targets/settings.py lists what each setting measures.",
        epilog="--quick, --collectives and --rivals leave the docs alone. Raw results are kept in build/bench.",
    )
    settings = ", ".join([*SETTINGS, *GROUPS]) + "; or one case, such as crowded-8. By default all"
    parser.add_argument("settings", nargs="*", metavar="SETTING", help=settings)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--quick", action="store_true", help="fewer sizes and rounds")
    parser.add_argument("--collectives", metavar="LIST", help="some of " + ",".join(collectives))
    parser.add_argument("--rivals", metavar="LIST", help="some of " + ",".join([*MPIS, "self"]))
    parser.add_argument("--cells", action="store_true", help="print every cell")
    parser.add_argument("--report", action="store_true", help="measure nothing, and use the results that are kept")
    parser.add_argument("--verbose", action="store_true", help="print each command")
    arguments = parser.parse_intermixed_args()
    case_names = [case.name for case in CASES]
    for words, known in (
        (arguments.settings, list(dict.fromkeys([*SETTINGS, *GROUPS, *case_names]))),
        (arguments.collectives.split(",") if arguments.collectives else [], collectives),
        (arguments.rivals.split(",") if arguments.rivals else [], [*MPIS, "self"]),
    ):
        for word in words:
            if word not in known:
                parser.error(f"unknown name '{word}'. Choose from: {', '.join(known)}.")
    return arguments


def choose_cases(arguments: argparse.Namespace) -> list[Case]:
    names = [name for word in arguments.settings or SETTINGS for name in GROUPS.get(word, [word])]
    chosen = []
    for case in (case for setting, cases in SETTINGS.items() for case in cases if {setting, case.name} & set(names)):
        if arguments.collectives:
            case = replace(
                case, collectives=tuple(c for c in case.collectives if c in arguments.collectives.split(","))
            )
        if arguments.rivals and set(case.against) & set(MPIS):
            case = replace(case, against=tuple(name for name in case.against if name in arguments.rivals.split(",")))
        if case.collectives and case.against:
            chosen.append(case.quick() if arguments.quick else case)
    return chosen


def find_tutti(arguments: argparse.Namespace) -> Path:
    tutti: Path = arguments.build.resolve() / "bin/tutti"
    if not tutti.exists():
        sys.exit(f"dev bench: there is no {tutti}. Build it, or leave BUILD_DIR unset.")
    return tutti


def make_runner(arguments: argparse.Namespace, cases: list[Case]) -> Runner:
    tutti = find_tutti(arguments)
    installed, missing = {}, {}
    for name in MPIS:
        if name == "ompi4" or any(name in case.against for case in cases):
            try:
                installed[name] = rivals.install(name)
            except rivals.Unavailable as problem:
                missing[name] = str(problem)
    if "ompi4" in missing:
        sys.exit(f"dev bench: {missing['ompi4']}.")
    return Runner(tutti, installed, missing, installed["ompi4"], arguments.verbose)


def load(folder: Path, cases: list[Case]) -> dict[str, Result]:
    files = {case: folder / f"{case.name}.json" for case in cases}
    return {case.name: Result(case, json.loads(file.read_text())) for case, file in files.items() if file.exists()}


def main() -> int:
    arguments = parse_arguments()
    cases = choose_cases(arguments)
    # A narrowed run must not take the place of a whole one, from which the docs are made.
    is_whole = not (arguments.quick or arguments.collectives or arguments.rivals)
    folder = rivals.WORK / ("results" if is_whole else "trials")
    folder.mkdir(parents=True, exist_ok=True)
    if not arguments.report:
        runner = make_runner(arguments, cases)
        for case in cases:
            try:
                (folder / f"{case.name}.json").write_text(json.dumps(runner.run(case)))
            except WrongResults as problem:
                print(f"dev bench: {problem}", file=sys.stderr)
                return 3

    results = load(folder, cases)
    parts = [f"{name}\n{tables.every_cell(r)}" for name, r in results.items() if arguments.cells and r.cells]
    parts += [tables.worst_cells(results), tables.floors(results), tables.each_rival(results)]
    parts += [tables.summary(results, padded=True), tables.costs(results, padded=True), tables.targets(results)]
    print("\n\n".join(part for part in [*parts, tables.machine(results), f"Raw results: {folder}"] if part))
    if is_whole:
        print(page.update(rivals.ROOT, load(folder, CASES), find_tutti(arguments)))
    return 0 if len(results) == len(cases) and all(result.reports for result in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
