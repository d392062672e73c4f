"""The three ways to install, each into a fresh environment outside the checkout. Each builds all of Tutti."""

import json
import sys

import pytest

from jobs import MPIRUN, ROOT, run

pytestmark = pytest.mark.slow

PROGRAM = """
import importlib.metadata, importlib.util, json, pathlib
import numpy as np, tutti, tutti.collective, tutti.communication
values = np.ones(3)
tutti.init().all_reduce(values)
folder = pathlib.Path(tutti.__file__).parent
if tutti.world().rank == 0:
    print(json.dumps({
        "sum": values[0],
        "folder": str(folder),
        "versions": [tutti.__version__, importlib.metadata.version("tutti-ccl")],
        "files": [path.name for path in folder.rglob("*")],
        "has_torch": importlib.util.find_spec("torch") is not None,
    }))
"""


@pytest.mark.parametrize("way", ["folder", "wheel", "git"])
def test_the_distribution_works(way, tmp_path):
    home = tmp_path / "a fresh environment"
    run([sys.executable, "-m", "venv", home])

    def outside(*command, **environment):
        return run(command, cwd=tmp_path, PYTHONPATH="", **environment).stdout

    python = home / "bin/python"
    source = f"git+file://{ROOT}" if way == "git" else ROOT
    if way == "wheel":
        outside(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        [source] = tmp_path.glob("tutti_ccl-*.whl")
    outside(python, "-m", "pip", "install", source)

    alone = json.loads(outside(python, "-c", PROGRAM))
    assert alone["sum"] == 1 and not alone["has_torch"] and alone["folder"].startswith(str(home))
    assert alone["versions"][0] == alone["versions"][1]
    assert {"py.typed", "_core.pyi", "tutti.h", "libtutti-net-socket.so", "libnccl.so.2"} <= set(alone["files"])
    assert json.loads(outside(MPIRUN, "2", python, "-c", PROGRAM, TUTTI_SHM="0"))["sum"] == 2
    assert alone["versions"][0] in outside(home / "bin/tutti", "--version")
