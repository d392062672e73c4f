"""The arithmetic of `./dev bench`, and the pages that it writes, from made-up reports."""

import os
import re
import shutil
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from targets import page, rivals, settings, tables
from targets.cells import Result
from targets.verdicts import verdicts


def report(*cells, round_us=20_000):
    rows = [
        {
            "collective": "all_reduce",
            "bytes": 8 << index,
            "out_of_place": {
                "iterations": round(round_us / ours[0]),
                "tutti": {"rounds_us": ours, "busbw_gb_per_s": 0.1 / ours[0]},
                "mpi": {"rounds_us": theirs, "wrong": 0},
                "algorithms": None,
            },
        }
        for index, (ours, theirs) in enumerate(cells)
    ]
    return {"tutti": "Tutti", "mpi": "MPI", "results": rows}


def result():
    reports = {
        # This process ran on a slow machine: the rival's time is the longest, and its ratio the smallest.
        "ompi4": [report(([10, 10, 10], [20, 20, 90]), ([10], [9.5]), ([10], [30]))],
        "mpich": [report(([1, 1, 1], [3, 3, 3]), ([1], [2]), ([1], [0.8]))],
        "self": [report(([1], [1.1]), ([1], [1]), ([1], [1]))],
    }
    return Result(settings.SHM, {"machine": "a machine", "reports": reports, "absent": {"ucc": "is not installed"}})


class Targets(unittest.TestCase):
    def test_a_cell_is_the_smallest_median_ratio(self):
        found = [(cell.rival, cell.ratio) for cell in result().cells]
        self.assertEqual(found, [("ompi4", 2), ("ompi4", 0.95), ("mpich", 0.8)])

    def test_a_cell_is_slower_only_beyond_the_noise(self):
        self.assertEqual([cell.size for cell in result().slower_cells()], [32])

    def verdicts_of(self, setting, /, **reports):
        case = settings.SETTINGS[setting][0]
        raw = {"machine": "", "reports": {name: [one] for name, one in reports.items()}, "absent": {}}
        return [(verdict.measured, verdict.is_met) for verdict in verdicts({case.name: Result(case, raw)})]

    def test_an_exchange_needs_its_mean_and_no_slower_size(self):
        found = self.verdicts_of(
            "exchange", ompi4=report(([1], [2]), ([1], [2])), mpich=report(([1], [3]), ([2], [1.8]))
        )
        self.assertEqual(found, [("1.34×", True), ("1 of 2 slower; worst 0.90×, all_reduce of 16 B", False)])

    def test_the_worst_size_counts_against_the_plain_call(self):
        for setting, ours, is_met in (
            ("open-receives", 1.4, True),
            ("open-receives", 1.6, False),
            ("async", 2.9, True),
            ("async", 3.1, False),
        ):
            found = self.verdicts_of(setting, plain=report(([1], [1]), ([ours], [1])))
            self.assertEqual(found, [(f"at most {ours:.2f}×, all_reduce of 16 B", is_met)])

    def test_a_cell_at_its_floor_has_met_its_target(self):
        alone = report(([11], [11]), ([12], [12]))
        for row in alone["results"]:
            row["out_of_place"]["floors"] = {"memcpy": {"rounds_us": [10]}}
        found = self.verdicts_of("mem-alloc", ompi4=report(([1], [1]), ([1], [1.28])), self=alone)
        self.assertEqual(found, [("1.13×; 1.60× with 1 at the floor", False)])

    def test_a_reduce_scatter_moves_three_quarters_of_a_copys_bytes(self):
        alone = report(([9], [9]))
        alone["results"][0]["collective"] = "reduce_scatter"
        alone["results"][0]["out_of_place"]["floors"] = {"memcpy": {"rounds_us": [10]}}
        found = Result(settings.SHM, {"machine": "", "reports": {"self": [alone]}, "absent": {}})
        self.assertEqual(found.times_over_floor, {("reduce_scatter", 8): 1.2})

    def test_without_a_run_against_itself_a_cells_own_rounds_give_its_noise(self):
        # Of ten tosses, two or fewer are heads 5.5% of the time, and three or fewer 17%.
        for faster_rounds, is_met in ((2, False), (3, True)):
            theirs = [1.1] * faster_rounds + [0.5] * (10 - faster_rounds)
            self.assertEqual(self.verdicts_of("hosts", ompi4=report(([1] * 10, theirs)))[1][1], is_met)

    def test_a_cell_that_fills_its_link_is_at_its_floor(self):
        # At 125 bytes a microsecond, the link alone takes 0.8 us, or 0.724 with a burst of 256 KiB in 20 ms.
        for ours, is_met in ((0.82, True), (0.84, False)):
            self.assertEqual(self.verdicts_of("hosts", ompi4=report(([ours], [0.75])))[1][1], is_met)

    def test_a_burst_counts_for_more_in_a_short_round(self):
        # In 10 ms it brings the link's time down to 0.661 us.
        self.assertFalse(self.verdicts_of("hosts", ompi4=report(([0.82], [0.75]), round_us=10_000))[1][1])

    def test_a_rotating_broadcast_spares_each_host_its_own_turn(self):
        five_hosts = report(([0.8], [0.8]))
        five_hosts["results"][0]["collective"] = "broadcast"
        found = Result(settings.HOSTS[0], {"machine": "", "reports": {"ompi4": [five_hosts]}, "absent": {}})
        self.assertAlmostEqual(found.times_over_floor["broadcast", 8], 1.25 * 0.8 / 0.724, places=2)

    def test_the_terminal_gets_the_verdicts(self):
        self.assertRegex(tables.targets({"shm": result()}), r"geometric mean 1\.8× +\| 1\.15× +\| MISSED")


def measured(case, machine, ours, theirs):
    """A result in which Tutti and its rivals take the same times at every size."""

    def timing(us):
        return {"time_us": us, "rounds_us": [us], "busbw_gb_per_s": 0.7 / us, "wrong": 0}

    def against(opponent):
        figures = {
            "iterations": 1000,
            "tutti": timing(ours),
            "mpi": None if opponent in ("overlap", "algorithms") else timing(ours if opponent == "self" else theirs),
            "algorithms": {"ring": timing(theirs)} if opponent == "algorithms" else None,
            "floors": {
                "hand_over": timing(1),
                "line_exchange": timing(2),
                "paused_exchange": timing(2),
                "memcpy": timing(4),
                "tcp_exchange": timing(8),
                "tcp_call": timing(4),
            },
            "overlap": {"hidden_share": 0.5, "compute": timing(ours)},
        }
        rows = [{"collective": c, "bytes": s, "out_of_place": figures} for c in case.collectives for s in case.sizes]
        return [{"tutti": "Tutti 9", "mpi": "MPI 7", "results": rows}]

    return Result(case, {"machine": machine, "reports": {name: against(name) for name in case.against}, "absent": {}})


def whole_run():
    """The floors' runs time the same all-reduce as the main ones, and get another figure for it."""
    return {c.name: measured(c, "an abacus", 9.87 if "floor" in c.name else 7, 14) for c in settings.CASES}


class Pages(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.root = Path(folder.name)
        (self.root / "docs/plots").mkdir(parents=True)
        for name in ("README.md", "docs/performance.md"):
            shutil.copy(rivals.ROOT / name, self.root / name)

    def read(self):
        return [(self.root / name).read_text("utf-8") for name in ("README.md", "docs/performance.md")]

    def update(self, results):
        self.said = page.update(self.root, results, Path(os.environ["PROGRAM"]))
        return self.read()

    def test_a_whole_run_replaces_every_marked_part_and_nothing_else(self):
        for old, new in zip(self.read(), self.update(whole_run()), strict=True):
            old_pieces, new_pieces = (re.split(r"<!-- (?:bench: \w+|end) -->", text) for text in (old, new))
            self.assertEqual(new_pieces[::2], old_pieces[::2])
            for old_part, new_part in zip(old_pieces[1::2], new_pieces[1::2], strict=True):
                self.assertNotEqual(new_part, old_part)
            self.assertIn("Measured on an abacus, with Tutti 9, MPI 7.", new)
            self.assertNotRegex(new, r"(?i)\b(targets?|verdict|met|missed)\b")

    def test_the_pages_get_the_figures(self):
        readme, performance = self.update(whole_run())
        self.assertIn("| 2 ranks, TCP | 2.00× | 2.00× | 2.00× |", readme)
        for row in (
            "| 8 ranks |" + " 2.00× |" * 7 + " 0% |",
            "| TCP: best MPI |" + " 14.0 |" * 5,
            "| 64 MiB all-reduce over `memcpy` | 1.75× the time |",
            "blocking call | 0.50× the time; over TCP 0.50× |",
            "on 4 hosts | 80.0%; Open MPI 40.0% |",
            "| 50.0% at 4 MiB, 50.0% at 16 MiB |",
        ):
            self.assertIn(row, performance)

    def test_the_short_all_reduce_has_one_time(self):
        _, performance = self.update(whole_run())
        self.assertIn("| Shared memory: Tutti | 7.00 |", performance)
        self.assertNotIn("9.87", performance)

    def test_part_of_a_run_replaces_only_its_own_rows(self):
        _, before = self.update(whole_run())
        _, after = self.update({"tcp": measured(settings.TCP, "an abacus", 5, 14)})
        changed = [new for old, new in zip(before.splitlines(), after.splitlines(), strict=True) if new != old]
        self.assertEqual(changed, ["| 2 ranks, TCP |" + " 2.80× |" * 7 + " 0% |", "| TCP: Tutti |" + " 5.00 |" * 5])

    def test_part_of_a_run_on_another_machine_changes_nothing(self):
        before = self.read()
        self.assertEqual(self.update({"tcp": measured(settings.TCP, "an abacus", 5, 14)}), before)
        self.assertIn("another machine", self.said)
        self.assertEqual(list((self.root / "docs/plots").iterdir()), [])

    def test_the_plots_that_the_pages_show_are_drawn(self):
        shown = set(re.findall(r"plots/(\w+\.svg)", "".join(self.update(whole_run()))))
        self.assertEqual(shown, {file.name for file in (self.root / "docs/plots").iterdir()})
        for name, dot in (
            ("all_reduce.svg", "Tutti, 4 KiB: 0.5851 GB/s"),
            ("speedup_tcp.svg", "broadcast, 32 B: 2 times as fast as the best MPI"),
        ):
            dots = ElementTree.parse(self.root / "docs/plots" / name).findall(".//{*}circle/{*}title")
            self.assertIn(dot, [title.text for title in dots])


if __name__ == "__main__":
    unittest.main()
