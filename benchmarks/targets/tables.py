"""The results as Markdown, padded for the terminal or plain for the docs. A table without results is empty."""

import statistics
from collections.abc import Iterable

from .cells import Result, geometric_mean, measurements, place, size_text
from .costs import cost_rows
from .rivals import TITLES
from .settings import COLLECTIVES, KIB, LINK, MIB, MPIS
from .verdicts import verdicts

HEADLINE_CASES = ("shm", "tcp", "crowded-8", "hosts-7")
SHOWN_SIZES = (8, 512, 32 * KIB, 2 * MIB, 64 * MIB)


def table(heading: list[str], rows: Iterable[list[str]], padded: bool) -> str:
    lines = [heading, *rows]
    if len(lines) == 1:
        return ""
    widths = [max(len(line[i]) for line in lines) if padded else 0 for i in range(len(heading))]
    text = ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines]
    text.insert(1, "|" + "|".join("-" * max(width + 2, 3) for width in widths) + "|")
    return "\n".join(text)


def time_text(us: float) -> str:
    return f"{us:,.{2 if us < 10 else 1 if us < 100 else 0}f}"


def machine(results: dict[str, Result]) -> str:
    names: dict[str, None] = {}
    for result in results.values():
        for opponent, reports in result.reports.items():
            names[reports[0]["tutti"]] = None
            if opponent in MPIS:
                names[" ".join(reports[0]["mpi"].replace("Version:", "").split())] = None
    machines = " and ".join(sorted({result.machine for result in results.values()}))
    return f"Measured on {machines}, with {', '.join(names)}." if names else ""


def targets(results: dict[str, Result]) -> str:
    rows = ([v.setting, v.target, v.measured, "met" if v.is_met else "MISSED"] for v in verdicts(results))
    return table(["Setting", "Target", "Measured", "Verdict"], rows, True)


def summary(results: dict[str, Result], padded: bool = False) -> str:
    rows = []
    for result in results.values():
        # The link's one cell is among the costs, as a share of its rate.
        if not result.cells or not set(result.case.against) & set(MPIS) or result.case.name == LINK.name:
            continue
        means = [f"{geometric_mean(result.of(name)):.2f}×" if result.of(name) else "" for name in COLLECTIVES]
        overall = [f"{geometric_mean(result.cells):.2f}×", f"{result.worst.ratio:.2f}×"]
        noise = f"{result.noise - 1:.0%}" if "self" in result.reports else ""
        rows.append([result.case.title, *means, *overall, noise])
    return table(["Setting", *COLLECTIVES, "All", "Worst", "Noise"], rows, padded)


def headline(results: dict[str, Result]) -> str:
    rows = (
        [
            result.case.title,
            *(f"{geometric_mean(cells):.2f}×" for cells in (result.of("all_reduce"), result.cells)),
            f"{result.worst.ratio:.2f}×",
        ]
        for name, result in results.items()
        if name in HEADLINE_CASES
    )
    return table(["Setting", "All-reduce", "Five collectives", "Worst case"], rows, False)


def all_reduce_times(results: dict[str, Result]) -> str:
    rows = []
    for name, way in (("shm", "Shared memory"), ("tcp", "TCP")):
        if name in results:
            ours = {cell.size: time_text(cell.tutti_us) for cell in results[name].of("all_reduce")}
            theirs = {cell.size: time_text(cell.rival_us) for cell in results[name].of("all_reduce")}
            for who, times in (("Tutti", ours), ("best MPI", theirs)):
                rows.append([f"{way}: {who}", *(times.get(size, "") for size in SHOWN_SIZES)])
    return table(["All-reduce on 2 ranks, µs", *map(size_text, SHOWN_SIZES)], rows, False)


def costs(results: dict[str, Result], padded: bool = False) -> str:
    return table(["What", "Figure"], cost_rows(results), padded)


def each_rival(results: dict[str, Result]) -> str:
    def entry(result: Result, name: str) -> str:
        cells = result.by_opponent.get(name)
        return f"{geometric_mean(cells):.2f}×" if cells else result.absent.get(name, "")

    rows = (
        [result.case.title, *(entry(result, name) for name in MPIS)]
        for result in results.values()
        if set(result.case.against) & set(MPIS)
    )
    return table(["Setting", *(TITLES[name] for name in MPIS)], rows, True)


def every_cell(result: Result) -> str:
    entries = {
        (cell.collective, cell.size): f"{time_text(cell.tutti_us)} / {time_text(cell.rival_us)}"
        f" {cell.ratio:.2f}× {cell.rival}{', floor' if result.is_at_floor(cell) else ''}"
        for cell in result.cells
    }
    sizes = sorted({size for _, size in entries})
    names = [name for name in result.case.collectives if result.of(name)]
    rows = ([size_text(size), *(entries.get((name, size), "") for name in names)] for size in sizes)
    return table(["Size", *names], rows, True)


def floors(results: dict[str, Result]) -> str:
    names = ("hand_over", "line_exchange", "memcpy", "tcp_exchange")
    by_size: dict[int, list[list[float]]] = {}
    reports = [
        report for case in ("floor", "shm") if case in results for report in results[case].reports.get("self", [])
    ]
    for (collective, size), measured in measurements(reports):
        if collective == "all_reduce":
            figures = [measured["tutti"]["time_us"], *(measured["floors"][name]["time_us"] for name in names)]
            by_size.setdefault(size, []).append(figures)
    rows = (
        [size_text(size), *(time_text(statistics.median(column)) for column in zip(*by_size[size], strict=True))]
        for size in sorted(by_size)
    )
    return table(["Size", "All-reduce", "Hand-over", "Exchange of lines", "memcpy", "TCP exchange"], rows, True)


def worst_cells(results: dict[str, Result]) -> str:
    rows = (
        [
            result.case.name,
            place(cell),
            f"{cell.ratio:.2f}×",
            time_text(cell.tutti_us),
            f"{time_text(cell.rival_us)} {cell.rival}",
            "slower beyond noise" if set(result.case.against) & set(MPIS) and cell in result.slower_cells() else "",
        ]
        for result in results.values()
        for cell in sorted(result.cells, key=lambda cell: cell.ratio)[:4]
    )
    return table(["Case", "Worst cells", "Ratio", "Tutti, µs", "Best rival, µs", ""], rows, True)
