"""The plots of the docs, which the `tutti` command draws."""

import json
import subprocess
from pathlib import Path

from .cells import Result
from .rivals import TITLES
from .settings import COLLECTIVES

Curves = dict[str, list[tuple[int, float]]]
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#555555")
PARITY = "best MPI"


def draw(tutti: Path, title: str, unit: str, curves: Curves) -> bytes:
    lines = [
        {
            "name": name,
            "colour": colour,
            "is_dashed": name == PARITY,
            "points": [{"bytes": x, "value": y} for x, y in sorted(points)],
        }
        for (name, points), colour in zip(curves.items(), COLOURS, strict=False)
    ]
    plot = {"title": title, "unit": unit, "is_logarithmic": False, "curves": lines}
    return subprocess.check_output([tutti, "--plot"], input=json.dumps(plot).encode())


def speedups(tutti: Path, result: Result) -> bytes:
    curves = {name: [(cell.size, cell.ratio) for cell in result.of(name)] for name in COLLECTIVES}
    curves[PARITY] = [(result.case.sizes[0], 1), (result.case.sizes[-1], 1)]
    return draw(tutti, result.case.title, "times as fast as the best MPI", curves)


def all_reduce_bandwidth(tutti: Path, result: Result) -> bytes:
    curves = {"Tutti": [(cell.size, cell.size / cell.tutti_us / 1000) for cell in result.of("all_reduce")]}
    for name, title in TITLES.items():
        if cells := [cell for cell in result.by_opponent.get(name, []) if cell.collective == "all_reduce"]:
            curves[title] = [(cell.size, cell.size / cell.rival_us / 1000) for cell in cells]
    return draw(tutti, f"All-reduce on {result.case.title}", "GB/s", curves)
