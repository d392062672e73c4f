"""The project keeps to its layers, and the check notices each way of leaving them."""

import tempfile
import unittest
from pathlib import Path

from layers import find_faults, included_by, sources_of

ROOT = Path(__file__).resolve().parents[2]

SOUND_TREE = {
    "docs/architecture.md": "The order:\n\n    top → plan, left, right → bottom\n",
    "runtime/include/tutti/tutti.h": "",
    "runtime/include/tutti/net.h": "",
    "runtime/top/a.h": '#include "left/a.h"\n#include "bottom/a.h"\n#include "cpu/a.h"\n#include <vector>',
    "runtime/plan/a.h": "",
    "runtime/left/a.h": "#include <tutti/tutti.h>",
    "runtime/right/a.h": '// #include "top/a.h"',
    "runtime/bottom/a.h": "",
    "kernels/cpu/a.h": "#include <tutti/tutti.h>",
    "plugins/common/a.h": "#include <tutti/net.h>",
    "plugins/one/a.h": '#include "../common/a.h"',
    "launcher/main.h": '#include "top/a.h"',
    "bindings/one/a.h": "#include <tutti/tutti.h>",
}


def faults_with(files):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in (SOUND_TREE | files).items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
        return find_faults(Path(folder))


class Layers(unittest.TestCase):
    maxDiff = None

    def test_the_project_keeps_to_them(self):
        self.assertEqual(find_faults(ROOT), [], "Move the code, or correct the order in docs/architecture.md.")

    def test_the_projects_includes_are_seen(self):
        found = {included for path in sources_of(ROOT) for _, included in included_by(ROOT, path)}
        self.assertLessEqual({"runtime/support/error.h", "runtime/include/tutti/net.h", "kernels/cpu/reduce.h"}, found)

    def test_a_sound_tree_passes(self):
        self.assertEqual(faults_with({}), [])

    def test_a_forbidden_include_is_named(self):
        for path, written, included in [
            ("runtime/bottom/b.cpp", '"top/a.h"', "runtime/top/a.h"),
            ("runtime/bottom/deep/b.h", '"../../left/a.h"', "runtime/left/a.h"),
            ("runtime/left/b.h", "<right/a.h>", "runtime/right/a.h"),
            ("runtime/plan/b.h", '"bottom/a.h"', "runtime/bottom/a.h"),
            ("runtime/top/b.h", '"main.h"', "launcher/main.h"),
            ("runtime/include/tutti/b.hpp", '"bottom/a.h"', "runtime/bottom/a.h"),
            ("kernels/gpu/b.cu", "<tutti/net.h>", "runtime/include/tutti/net.h"),
            ("plugins/one/b.c", "<tutti/tutti.h>", "runtime/include/tutti/tutti.h"),
            ("plugins/two/b.h", '"../one/a.h"', "plugins/one/a.h"),
            ("bindings/one/b.cpp", '"bottom/a.h"', "runtime/bottom/a.h"),
        ]:
            with self.subTest(path):
                faults = faults_with({path: f"\n#  include {written}"})
                self.assertEqual(faults, [f"{path}:2 may not include {included}"])

    def test_a_camel_constant_fails_unless_it_is_another_librarys(self):
        text = "constexpr int kMost = 3;\nenum { kFirst };\nauto type = at::kFloat;  // As kFloat.\n"
        faults = faults_with({"runtime/top/b.h": text})
        self.assertEqual(
            faults, ["runtime/top/b.h:1 has kMost, not snake_case", "runtime/top/b.h:2 has kFirst, not snake_case"]
        )

    def test_a_folder_without_a_layer_fails(self):
        for path in ("runtime/new/a.cpp", "runtime/loose.h"):
            self.assertEqual(faults_with({path: ""}), [f"{path} is in a folder that has no layer"])

    def test_a_layer_without_a_folder_fails(self):
        faults = faults_with({"docs/architecture.md": "    top → gone → plan, left, right → bottom\n"})
        self.assertEqual(faults, ["runtime/gone is in the order, but does not exist"])


if __name__ == "__main__":
    unittest.main()
