"""The arithmetic of `./dev bench`, and the page that it writes, from made-up reports."""

import os
import shutil
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from targets import page, rivals, settings
from targets.cells import Result
from targets.verdicts import verdicts


def report(*cells):
    rows = [
        {
            "collective": "all_reduce",
            "bytes": 8 << index,
            "out_of_place": {
                "tutti": {"rounds_us": ours},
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
    return Result(settings.SHM, {"machine": "a machine", "reports": reports, "absent": {"ucc": "is hopeless"}})


class Targets(unittest.TestCase):
    def test_a_cell_is_the_smallest_median_ratio(self):
        found = [(cell.rival, cell.ratio) for cell in result().cells]
        self.assertEqual(found, [("ompi4", 2), ("ompi4", 0.95), ("mpich", 0.8)])

    def test_a_cell_is_slower_only_beyond_the_noise(self):
        self.assertEqual([cell.size for cell in result().slower_cells()], [32])

    def verdicts_of(self, setting, **reports):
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

    def test_the_page_gets_verdicts_and_plots(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(shutil.copy(rivals.ROOT / "docs/performance.md", folder))
            page.update(path.parent, {"shm": result()}, Path(os.environ["PROGRAM"]))
            text = path.read_text()
            self.assertIn("| geometric mean 1.5× | 1.15× | **missed** |", text)
            self.assertIn("is hopeless", text)
            page.update(path.parent, {"shm": result()}, Path(os.environ["PROGRAM"]))
            self.assertEqual(path.read_text(), text)
            for name in ("all_reduce.svg", "speedup_shm.svg"):
                dots = ElementTree.parse(path.parent / name).findall(".//{*}circle/{*}title")
                self.assertIn("32 B", dots[2].text)


if __name__ == "__main__":
    unittest.main()
