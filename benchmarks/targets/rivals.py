"""The MPI builds that Tutti is timed beside: their installation, and the command line that suits each best.

Only the two modules that link MPI are compiled for each. Tutti finds them through TUTTI_PLUGIN_PATH.
"""

import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .settings import Layout

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "build/bench"
TITLES = {"ompi4": "Open MPI 4", "ompi5": "Open MPI 5", "ucc": "Open MPI 5 + UCC", "mpich": "MPICH"}


class Unavailable(Exception):
    """A rival cannot be installed, or cannot do what a setting asks."""


@dataclass(frozen=True)
class Rival:
    name: str
    mpirun: Path
    modules: Path

    def launch(self, layout: Layout) -> list[str]:
        """The launcher and its options, up to the program."""
        is_crowded = layout.ranks > len(os.sched_getaffinity(0))
        variables = {
            "TUTTI_PLUGIN_PATH": str(self.modules),
            "TUTTI_SOCKET_IFNAME": "eth0" if layout.hosts else "lo",
            "TUTTI_SHM": "0" if layout.tcp else "1",
            "UCX_TLS": "tcp,self" if layout.tcp else "sm,self",
        }
        if layout.tcp:
            variables["UCX_NET_DEVICES"] = "lo"
        if layout.hosts:
            # The rate limit does not show in the speed that the interface reports.
            variables["TUTTI_NET_MBPS"] = "1000"
        # Pretend hosts all see the same cores, so binding would pile their ranks onto the first.
        binding = "none" if is_crowded or layout.hosts else "core"
        command = [str(self.mpirun), "-n", str(layout.ranks), "--bind-to", binding]
        if self.name == "mpich":
            variables |= mpich_variables(layout)
            return command + [word for item in variables.items() for word in ("-genv", *item)]
        if self.name == "ucc" and layout.tcp:
            variables["UCC_TLS"] = "ucp,self"
        if layout.hosts:
            command += ["--host", ",".join(f"node{host}:{ranks}" for host, ranks in enumerate(layout.hosts))]
        command += ["--allow-run-as-root", "--oversubscribe"]
        command += [word for item in self.mca_parameters(layout, is_crowded).items() for word in ("--mca", *item)]
        command += [word for name, value in variables.items() for word in ("-x", f"{name}={value}")]
        return command + (own_core_prefix() if layout.hosts and not is_crowded else [])

    def mca_parameters(self, layout: Layout, is_crowded: bool) -> dict[str, str]:
        parameters = {"mpi_yield_when_idle": "1" if is_crowded else "0"}
        if self.name == "ucc":
            ucx = {"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any"}
            return parameters | ucx | {"coll_ucc_enable": "1", "coll_ucc_priority": "100"}
        shared_memory = "vader" if self.name == "ompi4" else "sm"
        transports = ["tcp"] if layout.tcp else [shared_memory, "tcp"] if layout.hosts else [shared_memory]
        parameters |= {"pml": "ob1", "btl": ",".join(["self", *transports])}
        if "tcp" in transports:
            parameters["btl_tcp_if_include"] = "eth0" if layout.hosts else "lo"
        if self.name == "ompi4":
            parameters["btl_vader_single_copy_mechanism"] = "cma"
        return parameters


def own_core_prefix() -> list[str]:
    """Binds a rank on a pretend host to a core of its own, as mpirun would on a real one."""
    cores = " ".join(map(str, sorted(os.sched_getaffinity(0))))
    return ["bash", "-c", f'cores=({cores}); exec taskset -c "${{cores[OMPI_COMM_WORLD_RANK]}}" "$@"', "bash"]


def mpich_variables(layout: Layout) -> dict[str, str]:
    return {"MPIR_CVAR_CH4_NETMOD": "ucx"} | (
        {"MPIR_CVAR_NOLOCAL": "1"} if layout.tcp else {"MPIR_CVAR_CH4_CMA_ENABLE": "1"}
    )


def compile_module(mpicc: Path, source: str, module: Path) -> None:
    """Compiles again only where the source or a header that it may include has changed."""
    inputs = [ROOT / source, *(ROOT / source).parent.glob("*.h"), ROOT / "runtime/include/tutti/tutti.h"]
    if module.exists() and module.stat().st_mtime > max(file.stat().st_mtime for file in inputs):
        return
    module.parent.mkdir(parents=True, exist_ok=True)
    command = [str(mpicc), "-std=c++20", "-O2", "-shared", "-fPIC", "-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX"]
    command += [f"-I{ROOT}/runtime", f"-I{ROOT}/runtime/include", str(ROOT / source), "-o", str(module)]
    command += [f"-Wl,-rpath,{mpicc.parents[1]}/lib"] if mpicc.is_relative_to(ROOT) else []
    if subprocess.run(command, env=os.environ | {"OMPI_CC": "g++", "MPICH_CC": "g++"}, check=False).returncode:
        raise Unavailable(f"{shlex.join(command)} failed")


def install(name: str) -> Rival:
    if name == "ompi4":
        package, mpicc, mpirun = "debian", Path("/usr/bin/mpicc.openmpi"), Path("/usr/bin/mpirun.openmpi")
        if not mpicc.exists():
            raise Unavailable("openmpi-bin and libopenmpi-dev are not installed")
    else:
        package = "mpich" if name == "mpich" else "open-mpi-5"
        done = subprocess.run([ROOT / "tests/tools/conda-mpi", package], capture_output=True, text=True, check=False)
        if done.returncode:
            raise Unavailable(done.stderr.strip())
        mpicc, mpirun = (Path(done.stdout.strip(), "bin", program) for program in ("mpicc", "mpirun"))
    modules = WORK / "modules" / package
    kind = "mpich" if name == "mpich" else "openmpi"
    compile_module(mpicc, "runtime/bootstrap/mpi_module.cpp", modules / f"libtutti-mpi-{kind}.so")
    compile_module(mpicc, "launcher/bench/mpi_contender.cpp", modules / "libtutti-bench-mpi.so")
    return Rival(name, mpirun, modules)
