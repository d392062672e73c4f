"""Rewrites the marked parts of docs/performance.md, and its plots. A part without results stays as it is."""

import re
from pathlib import Path

from . import plots, tables
from .cells import Result


def replace_part(page: str, name: str, text: str) -> str:
    page, found = re.subn(
        f"(<!-- bench: {name} -->\n).*?(<!-- end -->)", lambda part: f"{part[1]}{text}\n{part[2]}", page, flags=re.S
    )
    if not found:
        raise SystemExit(f"dev bench: performance.md has no part from '<!-- bench: {name} -->' to '<!-- end -->'.")
    return page


def update(docs: Path, results: dict[str, Result], tutti: Path) -> None:
    parts = {
        "machine": tables.machine(results),
        "targets": tables.targets(results),
        "summary": tables.summary(results),
        "rivals": tables.each_rival(results),
        "floors": tables.floors(results),
    }
    for name in ("shm", "tcp"):
        if name in results and results[name].cells:
            parts[name] = f"{tables.times(results[name])}\n\n![Speed-up at each size](speedup_{name}.svg)"
            (docs / f"speedup_{name}.svg").write_bytes(plots.speedups(tutti, results[name]))
    if "shm" in parts:
        (docs / "all_reduce.svg").write_bytes(plots.all_reduce_bandwidth(tutti, results["shm"]))
    page = (docs / "performance.md").read_text()
    for name, text in parts.items():
        if text:
            page = replace_part(page, name, text)
    (docs / "performance.md").write_text(page)
