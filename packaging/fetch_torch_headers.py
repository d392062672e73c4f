"""Usage: fetch_torch_headers.py FOLDER VERSION...

Puts the headers of each minor version of PyTorch, such as 2.9, into FOLDER/VERSION/include, unless they are there.
"""

import json
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import fsspec  # type: ignore

HEADERS = "torch/include/"


def wheel_address(version: str) -> str:
    """Asks pip, which knows the user's index. With fast-deps it reads only the wheel's metadata."""
    options = ["--quiet", "--dry-run", "--no-deps", "--ignore-installed", "--use-feature=fast-deps", "--report=-"]
    # Every version has a wheel for this Python, and all have the same headers.
    options += ["--python-version=3.12", "--only-binary=:all:"]
    report = subprocess.check_output([sys.executable, "-m", "pip", "install", *options, f"torch=={version}.*"])
    return str(json.loads(report)["install"][0]["download_info"]["url"])


def fetch(version: str, destination: Path) -> None:
    # Range requests read the headers' 10 MB out of a wheel of 500 MB or more.
    with (
        fsspec.open(wheel_address(version), client_kwargs={"trust_env": True}) as file,
        zipfile.ZipFile(file) as wheel,
        tempfile.TemporaryDirectory(dir=destination.parent) as scratch,
    ):
        wheel.extractall(scratch, [name for name in wheel.namelist() if name.startswith(HEADERS)])
        licence = next(name for name in wheel.namelist() if re.search(r"dist-info/(licenses/)?LICENSE$", name))
        Path(scratch, "torch/LICENSE").write_bytes(wheel.read(licence))
        Path(scratch, "torch").rename(destination)


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for version in sys.argv[2:]:
        if not (folder / version).exists():
            print(f"Fetching the headers of PyTorch {version}", flush=True)
            fetch(version, folder / version)


if __name__ == "__main__":
    main()
