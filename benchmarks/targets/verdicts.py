"""Each speed target, with the figure that was measured for it. They are for the terminal only."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from .cells import Cell, Result, geometric_mean, link_share, place, size_text
from .settings import COLLECTIVES, KIB, SETTINGS


@dataclass(frozen=True)
class Verdict:
    setting: str
    target: str
    measured: str
    is_met: bool


def mean_of(setting: str, what: str, cells: list[Cell], least: float) -> Iterator[Verdict]:
    if cells:
        mean = geometric_mean(cells)
        yield Verdict(setting, f"{what} {least}×", f"{mean:.2f}×", mean >= least)


def means_of(result: Result, of_all: float | None, of_each: float) -> Iterator[Verdict]:
    """A cell at its floor counts as if it had at least the target's ratio."""
    parts = [(name, result.of(name), of_each) for name in COLLECTIVES]
    for what, cells, least in ([("geometric mean", result.cells, of_all)] if of_all else []) + parts:
        if not cells:
            continue
        lifted = [cell for cell in cells if cell.ratio < least and result.is_at_floor(cell)]
        mean = geometric_mean(replace(cell, ratio=least) if cell in lifted else cell for cell in cells)
        measured = f"{geometric_mean(cells):.2f}×" + (
            f"; {mean:.2f}× with {len(lifted)} at the floor" if lifted else ""
        )
        yield Verdict(result.case.title, f"{what} {least}×", measured, mean >= least)


def none_slower(setting: str, target: str, results: list[Result]) -> Iterator[Verdict]:
    if cells := [cell for result in results for cell in result.cells]:
        slower = sum(len(result.slower_cells()) for result in results)
        worst = min(cells, key=lambda cell: cell.ratio)
        measured = f"{slower} of {len(cells)} slower; worst {worst.ratio:.2f}×, {place(worst)}"
        if excused := sum(cell.ratio < 1 for cell in cells) - slower:
            measured += f"; {excused} more within noise or at the floor"
        if (noise := max(result.noise for result in results)) > 1:
            measured += f"; noise {noise - 1:.0%}"
        yield Verdict(setting, target, measured, slower == 0)


def within(result: Result, baseline: str, most: float) -> Iterator[Verdict]:
    """For a case whose rival is Tutti's plain call: at no size may it take over `most` times as long."""
    if result.cells:
        worst = result.worst
        measured = f"at most {1 / worst.ratio:.2f}×, {place(worst)}"
        yield Verdict(result.case.title, f"within {most}× of {baseline}", measured, 1 / worst.ratio <= most)


def floor_verdicts(result: Result) -> Iterator[Verdict]:
    for floor, what in (("line_exchange", "an exchange of lines"), ("paused_exchange", "one with pauses")):
        ratio = result.over_floor(floor)
        yield Verdict("2 ranks, 8 B all-reduce", f"within 1.6× of {what}", f"{ratio:.2f}×", ratio <= 1.6)


def network_verdicts(results: dict[str, Result]) -> Iterator[Verdict]:
    if "overlap" in results:
        for size, share in results["overlap"].hidden_shares().items():
            setting = f"All-reduce of {size_text(size)} beside equal compute, 2 hosts"
            yield Verdict(setting, "85% hidden", f"{share:.1%}", share >= 0.85)
    if "link" in results:
        for (_, size), measured in results["link"].measurements():
            ours, theirs = (link_share(measured[who]) for who in ("tutti", "mpi"))
            text = f"{ours:.1%}; Open MPI {theirs:.1%}"
            yield Verdict(f"All-reduce of {size_text(size)}, 4 hosts", "92% of the link rate", text, ours >= 0.92)


def choice_verdict(result: Result) -> Verdict:
    worst = result.worst
    beyond = len(result.slower_cells(1.15))
    measured = (
        f"{beyond} of {len(result.cells)} beyond; worst {1 / worst.ratio - 1:+.0%}, {place(worst)}, {worst.rival}"
    )
    if excused := sum(1 / cell.ratio > 1.15 for cell in result.cells) - beyond:
        measured += f"; {excused} more within noise or at the floor"
    return Verdict(result.case.title, "default within 15% of the best algorithm", measured, beyond == 0)


def verdicts(results: dict[str, Result]) -> Iterator[Verdict]:
    def having(setting: str) -> list[Result]:
        return [results[case.name] for case in SETTINGS[setting] if case.name in results]

    def cells(setting: str) -> list[Cell]:
        return [cell for result in having(setting) for cell in result.cells]

    for result in having("shm"):
        yield from means_of(result, 1.8, 1.5)
        yield from none_slower(result.case.title, "no cell slower beyond noise", [result])
    if "floor" in results and results["floor"].reports:
        yield from floor_verdicts(results["floor"])
    for result in having("mem-alloc"):
        yield from means_of(result, None, 2)
    for result in having("bfloat16") + having("float16"):
        yield from mean_of(result.case.title, "geometric mean", result.cells, 0.95)
        yield from mean_of(result.case.title, "from 32 KiB", [c for c in result.cells if c.size >= 32 * KIB], 0.95)
    for result in having("tcp"):
        yield from means_of(result, 1.55, 1.3)
        yield from none_slower(result.case.title, "no cell slower beyond noise", [result])
    for result in having("exchange"):
        yield from mean_of(result.case.title, "geometric mean", result.cells, 1.2)
        yield from none_slower(result.case.title, "no size slower beyond noise", [result])
    for result in having("open-receives"):
        yield from within(result, "none open", 1.5)
    for result in having("async"):
        yield from within(result, "the blocking call", 3)
    yield from mean_of("3, 4 and 8 ranks", "geometric mean", cells("crowded"), 1.6)
    yield from none_slower("3, 4 and 8 ranks", "no cell slower beyond noise", having("crowded"))
    yield from network_verdicts(results)
    yield from mean_of("5, 6, 7 and uneven hosts", "geometric mean", cells("hosts"), 1.2)
    yield from none_slower("5, 6, 7 and uneven hosts", "no cell slower than Open MPI", having("hosts"))
    yield from (choice_verdict(result) for result in having("choice") if result.cells)
