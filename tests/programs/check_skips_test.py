"""CI's check finds each kind of skip in what ctest really writes, and lets the listed ones pass."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

CHECK = Path(__file__).resolve().parents[2] / ".ci/check-skips"


def check(configure_log="", **commands):
    with tempfile.TemporaryDirectory() as folder:
        build = Path(folder, "release")
        build.mkdir()
        (build / "configure.log").write_text(configure_log)
        (build / "CTestTestfile.cmake").write_text(
            "".join(
                f"add_test({name} sh -c [=[{command}]=])\nset_tests_properties({name} PROPERTIES SKIP_RETURN_CODE 77)\n"
                for name, command in {"sound": "true", **commands}.items()
            )
        )
        subprocess.run(["ctest", "--output-junit", "results.xml"], cwd=build, check=True, capture_output=True)
        return subprocess.run([sys.executable, CHECK, build], capture_output=True, text=True, check=False)


class CheckSkips(unittest.TestCase):
    def test_listed_skips_pass(self):
        result = check(nccl_cuda_test="exit 77", device_test="echo '[  SKIPPED ] GpuFaults.Any/hip (0 ms)'")
        self.assertEqual((result.returncode, result.stdout), (0, "2 of 2 skips are on the list.\n"))

    def test_any_other_is_named(self):
        for result, name in [
            (check(hosts="exit 77"), "release/hosts"),
            (check(device_test="echo '[  SKIPPED ] GpuFaults.Any/emulated (3 ms)'"), "GpuFaults.Any/emulated"),
            (check(python="echo 'SKIPPED [1] test_arrays.py:110: no PyTorch'"), "test_arrays.py:110"),
            (check("-- MPI was not found, so the tests of whole jobs are left out\n"), "MPI was not found"),
        ]:
            self.assertEqual(result.returncode, 1)
            self.assertIn(name, result.stderr)


if __name__ == "__main__":
    unittest.main()
