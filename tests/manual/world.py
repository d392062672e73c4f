"""What a page finds when it starts: Tutti, Python, the examples, a home, and a network that leads nowhere."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CLUSTER = re.compile(r"^# Runs on: ((?:netns|slurm)-cluster\b.*)$", re.MULTILINE)
OUTER_JOB = re.compile(r"(TUTTI|NCCL|SLURM|MASTER)_.*|(LOCAL_)?(RANK|WORLD_SIZE)|PYTHON(PATH|DONTWRITEBYTECODE)")
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_btl": "self,vader,tcp",
}
LOOPBACK = dict.fromkeys(
    ["TUTTI_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "OMPI_MCA_btl_tcp_if_include", "OMPI_MCA_oob_tcp_if_include"], "lo"
)


class Skipped(Exception):
    pass


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def link_prefix(build, cache, prefix):
    """An installed tree made of links. Unlike `cmake --install`, this takes a partial build and writes nothing to it."""
    libraries = prefix / cache["CMAKE_INSTALL_LIBDIR"]
    for folder in ("pkgconfig", "cmake/tutti"):
        (libraries / folder).mkdir(parents=True)
    shutil.copy(build / "package/tutti.pc", libraries / "pkgconfig")
    for file in build.glob("package/tutti-config*.cmake"):
        shutil.copy(file, libraries / "cmake/tutti")
    for file in [*build.glob("lib/libtutti.so*"), build / "lib/tutti", build / "lib/tutti-nccl"]:
        (libraries / file.name).symlink_to(file)
    (prefix / "bin").mkdir()
    (prefix / "bin/tutti").symlink_to(build / "bin/tutti")
    (prefix / "include").symlink_to(Path(cache["CMAKE_HOME_DIRECTORY"], "runtime/include"))
    return libraries


def make_python(build, python, venv):
    """An environment that sees the build's package and its Python's, and keeps to itself what pip installs."""
    print_site = ["-c", "import sysconfig; print(sysconfig.get_path('purelib'))"]
    output_of(python, "-m", "venv", "--without-pip", venv)
    site = Path(output_of(venv / "bin/python", *print_site))
    (site / "built.pth").write_text(f"{build / 'python'}\n{output_of(python, *print_site)}\n")
    for name, module in (("pip", "pip"), ("torchrun", "torch.distributed.run")):
        script = venv / "bin" / name
        script.write_text(f'#!/bin/sh\nexec {shlex.quote(str(venv / "bin/python"))} -m {module} "$@"\n')
        script.chmod(0o755)


def make_folder(folder, whole_checkout):
    if not whole_checkout:
        shutil.copytree(ROOT / "examples", folder / "examples")
        return
    git = ["git", "-c", f"safe.directory={ROOT}", "-C", ROOT]
    for name in output_of(*git, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)


def make_environment(build, scratch, slow):
    cache = dict(re.findall(r"^(\w+):\w+=(.*)$", (build / "CMakeCache.txt").read_text(), re.MULTILINE))
    prefix, home, venv = scratch / "prefix", scratch / "home", scratch / "venv"
    libraries = link_prefix(build, cache, prefix)
    home.mkdir()
    if not slow:
        (home / "tutti").symlink_to(prefix)  # Where the manual's slow commands install it.
    if "TUTTI_PYTHON" in cache:
        make_python(build, cache["TUTTI_PYTHON"], venv)
    # pip keeps the user's configuration and cache.
    environment = {"XDG_CONFIG_HOME": str(Path.home() / ".config"), "XDG_CACHE_HOME": str(Path.home() / ".cache")}
    environment |= {name: value for name, value in os.environ.items() if not OUTER_JOB.fullmatch(name)}
    environment |= OPEN_MPI
    return environment | {
        "PATH": f"{venv}/bin:{prefix}/bin:{os.environ['PATH']}",
        "PKG_CONFIG_PATH": str(libraries / "pkgconfig"),
        "CMAKE_PREFIX_PATH": str(prefix),
        "HOME": str(home),
        "TMPDIR": str(scratch),
        "BUILD": str(build),
        "SOURCE": str(ROOT),
    }


def can_pretend_hosts():
    command = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "true"]
    return shutil.which("ip") and subprocess.run(command, capture_output=True).returncode == 0


def choose_hosts(setup, slow):
    """Returns the command that the shell runs under, and variables for it. Slow commands may have to download."""
    asked = CLUSTER.search(setup)
    if not asked and (slow or not can_pretend_hosts()):
        return [], LOOPBACK
    if asked and not can_pretend_hosts():
        raise Skipped("pretend hosts need root, with network namespaces, and iproute2.")
    tool, *options = shlex.split(asked[1] if asked else "netns-cluster --hosts 1")
    if tool == "slurm-cluster" and not shutil.which("slurmctld", path=os.environ["PATH"] + ":/usr/sbin"):
        raise Skipped("Slurm is missing. Install slurm-client, slurmctld, slurmd and munge.")
    return [ROOT / "tests/tools" / tool, *options], {}
