"""From the raw reports of a case to one ratio for each collective and size."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .settings import LINK_BURST_BYTES, LINK_BYTES_PER_US, Case

Key = tuple[str, int]
# The noise where a case has no run of Tutti against itself.
NO_NOISE = 1.0
# A cell that takes at most so many times as long as the machine alone has met any target.
NEAR_FLOOR = 1.15


@dataclass(frozen=True)
class Cell:
    collective: str
    size: int
    rival: str  # The best one.
    ratio: float  # Its time over Tutti's: the median over pairs of neighbouring rounds.
    tutti_us: float  # In the same processes.
    rival_us: float
    highest_ratio: float  # That its own rounds leave likely.


def measurements(reports: list[Any]) -> Iterator[tuple[Key, Any]]:
    for report in reports:
        for row in report["results"]:
            yield (row["collective"], row["bytes"]), row["out_of_place"] or row["in_place"]


def rounds_over(floor: str, measured: Any) -> list[float]:
    """Tutti's time over the floor's, for each pair of neighbouring rounds."""
    pairs = zip(measured["tutti"]["rounds_us"], measured["floors"][floor]["rounds_us"], strict=True)
    return [ours / bare for ours, bare in pairs]


def highest_likely_median(values: list[float]) -> float:
    """The least of the values that the true median is below with a confidence of 85%, or else the largest."""
    count = len(values)
    chances = itertools.accumulate(math.comb(count, above) / 2**count for above in range(count))
    return sorted(values)[-max(1, sum(chance <= 0.15 for chance in chances))]


def cells_against(opponent: str, reports: list[Any]) -> list[Cell]:
    pairs: dict[tuple[Key, str], list[tuple[float, float]]] = defaultdict(list)
    for key, measured in measurements(reports):
        ours = measured["tutti"]["rounds_us"]
        for name, timing in (measured["algorithms"] or {opponent: measured["mpi"]}).items():
            # A rival that is wrong does not count, nor an algorithm that left the race after its trial.
            if timing and not timing["wrong"] and len(timing["rounds_us"]) == len(ours):
                pairs[key, name] += zip(ours, timing["rounds_us"], strict=True)
    return [
        Cell(
            *key,
            name,
            statistics.median(theirs / ours for ours, theirs in rounds),
            statistics.median(ours for ours, _ in rounds),
            statistics.median(theirs for _, theirs in rounds),
            highest_likely_median([theirs / ours for ours, theirs in rounds]),
        )
        for (key, name), rounds in pairs.items()
    ]


def geometric_mean(cells: Iterable[Cell]) -> float:
    return statistics.geometric_mean(cell.ratio for cell in cells)


def link_share(timing: Any) -> float:
    """How much of a pretend host's link the bus bandwidth fills."""
    return float(timing["busbw_gb_per_s"]) * 1000 / LINK_BYTES_PER_US


class Result:
    def __init__(self, case: Case, raw: dict[str, Any]) -> None:
        self.case = case
        self.machine: str = raw["machine"]
        self.reports: dict[str, list[Any]] = raw["reports"]
        self.absent: dict[str, str] = raw["absent"]
        self.by_opponent = {name: cells_against(name, reports) for name, reports in self.reports.items()}
        best: dict[Key, Cell] = {}
        for cell in (cell for name, cells in self.by_opponent.items() if name != "self" for cell in cells):
            key = (cell.collective, cell.size)
            if key not in best or cell.ratio < best[key].ratio:
                best[key] = cell
        self.cells = list(best.values())

    def of(self, collective: str) -> list[Cell]:
        return [cell for cell in self.cells if cell.collective == collective]

    def measurements(self) -> list[tuple[Key, Any]]:
        return [item for reports in self.reports.values() for item in measurements(reports)]

    def over_floor(self, floor: str) -> float:
        return statistics.median(ratio for _, measured in self.measurements() for ratio in rounds_over(floor, measured))

    @property
    def worst(self) -> Cell:
        return min(self.cells, key=lambda cell: cell.ratio)

    @property
    def noise(self) -> float:
        """The factor within which Tutti agrees with itself in 95% of the cells."""
        gaps = sorted(abs(math.log(cell.ratio)) for cell in self.by_opponent.get("self", []))
        return math.exp(gaps[math.ceil(0.95 * len(gaps)) - 1]) if gaps else NO_NOISE

    def slower_cells(self, allowed: float = 1) -> list[Cell]:
        """Those that take over `allowed` times the rival's time, beyond the noise of the case or else their own."""
        slower = {
            (cell.collective, cell.size)
            for name, cells in self.by_opponent.items()
            for cell in cells
            if name != "self"
            and (cell.ratio * self.noise if "self" in self.reports else cell.highest_ratio) * allowed < 1
        }
        return [cell for cell in self.cells if (cell.collective, cell.size) in slower and not self.is_at_floor(cell)]

    @cached_property
    def times_over_floor(self) -> dict[Key, float]:
        """The floor is bare TCP with the call's bytes, or a memcpy that reads and writes as many as a rank must."""
        ratios: dict[Key, list[float]] = defaultdict(list)
        # Between hosts of one rank, bare TCP takes at least the time of those bytes at the link's rate, less a burst.
        for key, measured in self.measurements() if set(self.case.layout.hosts) == {1} else []:
            # The root of a broadcast rotates, and receives nothing.
            share = 1 - 1 / self.case.layout.ranks if key[0] == "broadcast" else 1
            round_us = measured["iterations"] * min(measured["tutti"]["rounds_us"])
            most_of_link = 1 + LINK_BURST_BYTES / LINK_BYTES_PER_US / round_us
            ratios[key].append(most_of_link / (share * link_share(measured["tutti"])))
        for key, measured in measurements(self.reports.get("self", [])):
            if measured.get("floors"):
                floor = "tcp_call" if self.case.layout.tcp else "memcpy"
                share = 0.75 if key[0] == "reduce_scatter" and not self.case.layout.tcp else 1
                ratios[key] += (ratio / share for ratio in rounds_over(floor, measured))
        return {key: statistics.median(values) for key, values in ratios.items()}

    def is_at_floor(self, cell: Cell) -> bool:
        return self.times_over_floor.get((cell.collective, cell.size), math.inf) <= NEAR_FLOOR

    def hidden_shares(self) -> dict[int, float]:
        """For each size, the median over the runs."""
        shares: dict[int, list[float]] = defaultdict(list)
        for (_, size), measured in self.measurements():
            shares[size].append(measured["overlap"]["hidden_share"])
        return {size: statistics.median(values) for size, values in shares.items()}


def having_figures(results: dict[str, Result]) -> dict[str, Result]:
    """Without the cases in which every rival failed. Tutti alone is enough where it is the only contender."""
    return {
        name: result
        for name, result in results.items()
        if result.cells or (result.reports and result.case.against in (("self",), ("overlap",)))
    }


def size_text(size: int) -> str:
    for unit, shift in (("MiB", 20), ("KiB", 10)):
        if size >= 1 << shift:
            return (
                f"{float(f'{size / (1 << shift):.3g}'):g} {unit}" if size % (1 << shift) else f"{size >> shift} {unit}"
            )
    return f"{size} B"


def place(cell: Cell) -> str:
    return f"{cell.collective} of {size_text(cell.size)}"
