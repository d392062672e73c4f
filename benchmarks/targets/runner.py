"""Runs cases, each process in a network of its own and under a time limit, and keeps the raw JSON."""

import json
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .rivals import ROOT, Rival, Unavailable
from .settings import HOSTS_ROUND_MS, KIB, MIB, MPIS, Case, Layout

RUN_LIMIT_S = 180
PROBE_LIMIT_S = 20
TOO_SLOW_FACTOR = 10
TOO_SLOW_US = 20_000
MODES = {"algorithms": ["--algorithms"], "overlap": ["--overlap"]}
# The launchers listen on every interface, and ending the PID namespace ends every rank.
NAMESPACES = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
ON_LOOPBACK = 'ip link set lo up && "$@" && grep lo: /proc/net/dev >&2'


class WrongResults(Exception):
    """Tutti computed something wrong, which makes its times worthless."""


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    system = platform.freedesktop_os_release().get("PRETTY_NAME", "Linux")
    return f"{cores} cores of {model[1] if model else platform.machine()}, {system}"


@dataclass
class Runner:
    tutti: Path
    rivals: dict[str, Rival]
    missing: dict[str, str]  # Why a rival is not installed.
    launcher: Rival  # Starts the runs that have no MPI rival.
    verbose: bool
    verdicts: dict[tuple[str, Layout], str | None] = field(default_factory=dict)

    def bench(self, rival: Rival, layout: Layout, flags: list[str], limit_s: int) -> tuple[Any, int]:
        """Gives the report, and the bytes that crossed loopback."""
        job = [*rival.launch(layout), str(self.tutti), "bench", "--json", *flags]
        if layout.hosts:
            job = [str(ROOT / "tests/tools/netns-cluster"), "--hosts", str(len(layout.hosts)), "--rate", "1gbit", *job]
        command = [*NAMESPACES, *(["--map-root-user"] if os.geteuid() else []), "sh", "-c", ON_LOOPBACK, "sh", *job]
        if self.verbose:
            print(shlex.join(job), file=sys.stderr)
        # Launchers name their folders by pid, and pids repeat from one namespace to the next.
        with tempfile.TemporaryDirectory() as folder:
            try:
                done = subprocess.run(
                    command,
                    env=os.environ | {"TMPDIR": folder},
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    text=True,
                    timeout=limit_s,
                    check=False,
                )
            except subprocess.TimeoutExpired:
                raise Unavailable(f"did not finish in {limit_s} s") from None
        start = done.stdout.find('{\n  "format_version"')
        report = json.JSONDecoder().raw_decode(done.stdout, start)[0] if start >= 0 else None
        if report and report["wrong"]:
            raise WrongResults(f"{report['wrong']} wrong elements from: {shlex.join(job)}")
        if done.returncode or report is None:
            print(f"{shlex.join(job)}\n{done.stderr[-2000:]}", file=sys.stderr)
            raise Unavailable(f"failed with exit code {done.returncode}")
        return report, int(done.stderr.rpartition("lo:")[2].split()[0])

    def probe(self, rival: Rival, layout: Layout) -> str | None:
        """Why the rival cannot take part, found in a short run."""
        calls = 2
        flags = ["--compare", "mpi", "--placement", "out", "-n", str(calls), "--rounds", "3", "-c", "0", "-w", "1"]
        size = MIB if layout.tcp else 64 * KIB
        try:
            report, loopback_bytes = self.bench(rival, layout, [*flags, "--sizes", str(size)], PROBE_LIMIT_S)
        except Unavailable as problem:
            return str(problem)
        # Each of two libraries sends the size from each of two ranks.
        if layout.tcp and loopback_bytes < (3 * calls + 1) * 4 * size:
            return "does not send its data over TCP"
        cell = report["results"][0]["out_of_place"]
        rival_us = cell["mpi"]["time_us"]
        # A rival that spins also slows those of Tutti's rounds that follow its own.
        if rival_us > max(TOO_SLOW_FACTOR * min(cell["tutti"]["rounds_us"]), TOO_SLOW_US):
            return f"takes {rival_us / 1000:.0f} ms for an all-reduce of {size // KIB} KiB"
        return None

    def run_against(self, case: Case, opponent: str) -> Any:
        rival = self.launcher
        if opponent in MPIS:
            if opponent in self.missing:
                raise Unavailable(f"is not installed: {self.missing[opponent]}")
            rival = self.rivals[opponent]
            key = (opponent, case.layout)
            if not case.layout.hosts and key not in self.verdicts:
                self.verdicts[key] = self.probe(rival, case.layout)
            if problem := self.verdicts.get(key):
                raise Unavailable(problem)
        flags = MODES.get(opponent, ["--compare", "mpi" if opponent in MPIS else opponent])
        if opponent == "self" and case.layout.ranks == 2:
            flags = [*flags, "--floor"]
        # A round must outlast the burst that a rate limit allows, or a crowded core's time slice.
        round_ms = HOSTS_ROUND_MS if case.layout.hosts else 6 if case.layout.ranks > 2 else 2
        # The checked call and the trial warm up enough.
        flags = [*flags, *case.flags, "-w", "0", "--round-ms", str(round_ms), "--rounds", str(case.rounds)]
        flags += ["--sizes", ",".join(map(str, case.sizes)), *case.collectives]
        return self.bench(rival, case.layout, flags, RUN_LIMIT_S)[0]

    def run(self, case: Case) -> dict[str, Any]:
        """The opponents take turns, so that a slow minute of the machine does not fall on one."""
        reports: dict[str, list[Any]] = {}
        absent: dict[str, str] = {}
        for _ in range(case.repetitions):
            for opponent in case.against:
                if opponent in absent:
                    continue
                start = time.monotonic()
                try:
                    report = self.run_against(case, opponent)
                    reports.setdefault(opponent, []).append(report)
                except Unavailable as problem:
                    absent[opponent] = str(problem)
                outcome = absent.get(opponent, f"{time.monotonic() - start:.0f} s")
                print(f"{case.name}, {opponent}: {outcome}", file=sys.stderr, flush=True)
        return {"machine": describe_machine(), "reports": reports, "absent": absent}
