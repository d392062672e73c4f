"""Each speed target, with the figure that was measured for it."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from .cells import Cell, Result, geometric_mean, size_text
from .settings import LINK_BYTES_PER_US, SETTINGS


@dataclass(frozen=True)
class Verdict:
    setting: str
    target: str
    measured: str
    is_met: bool


def place(cell: Cell) -> str:
    return f"{cell.collective} of {size_text(cell.size)}"


def mean_of(setting: str, what: str, cells: list[Cell], least: float) -> Iterator[Verdict]:
    if cells:
        mean = geometric_mean(cells)
        yield Verdict(setting, f"{what} {least}×", f"{mean:.2f}×", mean >= least)


def none_slower(setting: str, target: str, results: list[Result]) -> Iterator[Verdict]:
    if cells := [cell for result in results for cell in result.cells]:
        slower = sum(len(result.slower_cells()) for result in results)
        worst = min(cells, key=lambda cell: cell.ratio)
        measured = f"{slower} of {len(cells)} slower; worst {worst.ratio:.2f}×, {place(worst)}"
        if (noise := max(result.noise for result in results)) > 1:
            measured += f"; noise {noise - 1:.0%}"
        yield Verdict(setting, target, measured, slower == 0)


def within(result: Result, baseline: str, most: float) -> Iterator[Verdict]:
    """For a case whose rival is Tutti's plain call: at no size may it take over `most` times as long."""
    if result.cells:
        worst = min(result.cells, key=lambda cell: cell.ratio)
        measured = f"at most {1 / worst.ratio:.2f}×, {place(worst)}"
        yield Verdict(result.case.title, f"within {most}× of {baseline}", measured, 1 / worst.ratio <= most)


def floor_verdicts(result: Result) -> Iterator[Verdict]:
    def over(floor: str) -> float:
        return statistics.median(
            float(ours / theirs)
            for _, measured in result.measurements()
            for ours, theirs in zip(measured["tutti"]["rounds_us"], measured["floors"][floor]["rounds_us"], strict=True)
        )

    exchange = over("line_exchange")
    measured = f"{exchange:.2f}× an exchange of lines; {over('hand_over'):.2f}× one hand-over"
    yield Verdict("2 ranks, 8 B all-reduce", "within 1.5× of the floor", measured, exchange <= 1.5)


def network_verdicts(results: dict[str, Result]) -> Iterator[Verdict]:
    if "overlap" in results:
        for (_, size), measured in results["overlap"].measurements():
            share = measured["overlap"]["hidden_share"]
            setting = f"All-reduce of {size_text(size)} beside equal compute, 2 hosts"
            balance = measured["overlap"]["compute"]["time_us"] / measured["tutti"]["time_us"]
            yield Verdict(setting, "90% hidden", f"{share:.1%}; compute {balance:.2f}× the call", share >= 0.9)
    if "link" in results:
        for (_, size), measured in results["link"].measurements():
            ours, theirs = (measured[who]["busbw_gb_per_s"] * 1000 / LINK_BYTES_PER_US for who in ("tutti", "mpi"))
            text = f"{ours:.1%}; Open MPI {theirs:.1%}"
            yield Verdict(f"All-reduce of {size_text(size)}, 4 hosts", "92% of the link rate", text, ours >= 0.92)


def choice_verdict(result: Result) -> Verdict:
    worst = min(result.cells, key=lambda cell: cell.ratio)
    beyond = sum(1 / cell.ratio > 1.15 for cell in result.cells)
    measured = (
        f"{beyond} of {len(result.cells)} beyond; worst {1 / worst.ratio - 1:+.0%}, {place(worst)}, {worst.rival}"
    )
    return Verdict(result.case.title, "default within 15% of the best algorithm", measured, beyond == 0)


def verdicts(results: dict[str, Result]) -> Iterator[Verdict]:
    def having(setting: str) -> list[Result]:
        return [results[case.name] for case in SETTINGS[setting] if case.name in results]

    def cells(setting: str) -> list[Cell]:
        return [cell for result in having(setting) for cell in result.cells]

    for result in having("shm"):
        yield from mean_of(result.case.title, "geometric mean", result.cells, 1.5)
        yield from mean_of(result.case.title, "all-reduce", result.of("all_reduce"), 1.8)
        yield from none_slower(result.case.title, "no cell slower beyond noise", [result])
    if "floor" in results and results["floor"].reports:
        yield from floor_verdicts(results["floor"])
    for result in having("mem-alloc"):
        yield from mean_of(result.case.title, "all-reduce", result.of("all_reduce"), 2.5)
    for result in having("tcp"):
        yield from mean_of(result.case.title, "geometric mean", result.cells, 1.25)
        yield from none_slower(result.case.title, "no cell slower beyond noise", [result])
    for result in having("exchange"):
        yield from mean_of(result.case.title, "geometric mean", result.cells, 1.2)
        yield from none_slower(result.case.title, "no size slower beyond noise", [result])
    for result in having("open-receives"):
        yield from within(result, "none open", 1.5)
    for result in having("async"):
        yield from within(result, "the blocking call", 3)
    yield from mean_of("3, 4 and 8 ranks", "geometric mean", cells("crowded"), 1.6)
    yield from network_verdicts(results)
    yield from mean_of("5, 6, 7 and uneven hosts", "geometric mean", cells("hosts"), 1.2)
    yield from none_slower("5, 6, 7 and uneven hosts", "no cell slower than Open MPI", having("hosts"))
    yield from (choice_verdict(result) for result in having("choice") if result.cells)
