"""Rewrites the marked parts of README.md and docs/performance.md, and the plots. They get figures and no targets."""

import re
from pathlib import Path

from . import plots, tables
from .cells import Result, having_figures
from .settings import CASES

PAGE = "docs/performance.md"


def find_part(file: Path, name: str) -> re.Match[str]:
    part = re.search(f"<!-- bench: {name} -->\n(.*?)\n<!-- end -->", file.read_text("utf-8"), flags=re.S)
    if not part:
        raise SystemExit(f"dev bench: {file} has no part from '<!-- bench: {name} -->' to '<!-- end -->'.")
    return part


def merge_rows(old: str, new: str) -> str:
    """A row of the new table replaces the old one with the same first column."""
    return "\n".join({line.split("|")[1]: line for line in [*old.splitlines(), *new.splitlines()]}.values())


def write_part(file: Path, name: str, text: str, keep_other_rows: bool) -> None:
    part = find_part(file, name)
    if keep_other_rows:
        text = merge_rows(part[1], text)
    file.write_text(part.string[: part.start(1)] + text + part.string[part.end(1) :], "utf-8")


def write_plots(folder: Path, results: dict[str, Result], tutti: Path) -> None:
    for name in ("shm", "tcp"):
        if name in results:
            (folder / f"speedup_{name}.svg").write_bytes(plots.speedups(tutti, results[name]))
    if "shm" in results:
        (folder / "all_reduce.svg").write_bytes(plots.all_reduce_bandwidth(tutti, results["shm"]))


def update(root: Path, results: dict[str, Result], tutti: Path) -> str:
    """Says what it did. Results of only some cases replace their own rows, if they are from the page's machine."""
    results = having_figures(results)
    page, readme = root / PAGE, root / "README.md"
    is_partial = any(case.name not in results for case in CASES)
    if is_partial and any(f" {result.machine}" not in find_part(page, "machine")[1] for result in results.values()):
        return f"{PAGE} is from another machine, so it stays as it is until every setting has been measured here."
    if not is_partial:
        for file in (page, readme):
            write_part(file, "machine", tables.machine(results), keep_other_rows=False)
    write_part(readme, "headline", tables.headline(results), is_partial)
    write_part(page, "summary", tables.summary(results), is_partial)
    write_part(page, "times", tables.all_reduce_times(results), is_partial)
    write_part(page, "costs", tables.costs(results), is_partial)
    write_plots(root / "docs/plots", results, tutti)
    return f"The figures are in {PAGE} and README.md."
