"""The packages that only slow tests need, each in a virtual environment of its own under the build folder."""

import sys
from pathlib import Path

from jobs import BUILD, run


def python_with(package):
    """An interpreter that has requirements-PACKAGE.txt, and finds Tutti through PYTHONPATH."""
    requirements = Path(__file__).with_name(f"requirements-{package}.txt")
    home = BUILD / "venvs" / package
    python, installed = home / "bin/python", home / "installed.txt"
    wanted = f"# {sys.version}\n{requirements.read_text()}"
    if not installed.exists() or installed.read_text() != wanted:
        run([sys.executable, "-m", "venv", "--clear", home])
        # XGBoost 3.4 asks for Python 3.12 but runs on 3.11, and Tutti's module loads only in the Python of its build.
        options = ["--no-deps", "--ignore-requires-python"] if package == "xgboost" else []
        run([python, "-m", "pip", "install", "--no-compile", *options, "-r", requirements], PYTHONPATH="")
        installed.write_text(wanted)
    return python


def flat(report, path=""):
    """Nested dictionaries as one, so that a failed comparison names the entries that differ."""
    if not isinstance(report, dict):
        return {path: report}
    return {name: leaf for key in report for name, leaf in flat(report[key], f"{path}/{key}").items()}
