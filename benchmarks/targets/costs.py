"""The figures that compare Tutti with the machine or with itself, as rows for docs/performance.md.

All are ratios within one run's rounds. A time from these runs would be a second figure for a call that the page has.
"""

from collections.abc import Iterator

from .cells import Result, geometric_mean, having_figures, link_share, place, size_text
from .settings import SETTINGS, SHM

Rows = Iterator[list[str]]


def floor_rows(results: dict[str, Result]) -> Rows:
    if "floor" in results:
        ratio, paused = (results["floor"].over_floor(name) for name in ("line_exchange", "paused_exchange"))
        yield [
            "8 B all-reduce over a bare exchange of cache lines",
            f"{ratio:.2f}× the time; {paused:.2f}× where that pauses between polls",
        ]
    longest = ("all_reduce", max(SHM.sizes))
    if "shm" in results and (copies := results["shm"].times_over_floor.get(longest)):
        yield [f"{size_text(longest[1])} all-reduce over `memcpy`", f"{copies:.2f}× the time"]


def feature_rows(results: dict[str, Result]) -> Rows:
    if {"bfloat16", "float16"} <= results.keys():
        bfloat16, float16 = (geometric_mean(results[name].cells) for name in ("bfloat16", "float16"))
        yield [
            "Reductions of 16-bit floats over float32 of equal bytes",
            f"bfloat16 {bfloat16:.2f}× the speed; float16 {float16:.2f}×",
        ]
    for setting, what in (
        ("async", "8 B all-reduce on a host stream over the blocking call"),
        ("open-receives", "Exchange with 1,000 receives open over none, at the worst size"),
    ):
        if {f"{setting}-shm", f"{setting}-tcp"} <= results.keys():
            shm, tcp = (1 / results[f"{setting}-{way}"].worst.ratio for way in ("shm", "tcp"))
            yield [what, f"{shm:.2f}× the time; over TCP {tcp:.2f}×"]


def network_rows(results: dict[str, Result]) -> Rows:
    if "link" in results:
        for (_, size), measured in results["link"].measurements():
            shares = f"{link_share(measured['tutti']):.1%}; Open MPI {link_share(measured['mpi']):.1%}"
            yield [f"Share of the link's rate in a {size_text(size)} all-reduce on 4 hosts", shares]
    if "overlap" in results:
        hidden = (f"{share:.1%} at {size_text(size)}" for size, share in results["overlap"].hidden_shares().items())
        yield ["Share of an all-reduce hidden behind equal compute, on 2 hosts", ", ".join(hidden)]


def choice_rows(results: dict[str, Result]) -> Rows:
    if all(case.name in results for case in SETTINGS["choice"]):
        choices = [results[case.name] for case in SETTINGS["choice"]]
        cells = [cell for result in choices for cell in result.cells]
        close = sum(1 / cell.ratio <= 1.15 for cell in cells)
        result = min(choices, key=lambda result: result.worst.ratio)
        yield [
            "The default algorithm over the fastest, in all layouts",
            f"Up to 1.15× the time in {close} of {len(cells)} cases; "
            f"at worst {1 / result.worst.ratio:.2f}× ({place(result.worst)}, {result.case.title})",
        ]


def cost_rows(results: dict[str, Result]) -> Rows:
    results = having_figures(results)
    for some_rows in (floor_rows, feature_rows, network_rows, choice_rows):
        yield from some_rows(results)
