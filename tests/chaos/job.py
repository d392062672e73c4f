"""Plays one seed, on the first host of a netns-cluster. Usage: job.py WORKER SEED [--quick]"""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from scenario import PARTITIONS, draw

PATIENCE_SECONDS = 150


class Finding(Exception):
    pass


def pid_of(host):
    return (Path(os.environ["NETNS_CLUSTER"]) / f"node{host}").read_text().strip()


def on(host, *command):
    return ["nsenter", "--target", pid_of(host), "--net", "--uts", "--mount", "--ipc", *command]


def feed(host, program, text):
    subprocess.run(on(host, *program.split()), input=text, text=True, check=True)


def addresses(hosts):
    return "{ " + ", ".join(f"10.{network}.0.{host + 1}" for host in hosts for network in (77, 99)) + " }"


def add_second_network(hosts):
    lines = ["link add chaos type bridge", "link set chaos up"]
    for host in hosts:
        lines.append(f"link add chaos{host} up master chaos type veth peer name data0 netns {pid_of(host)}")
    feed(0, "ip -batch -", "\n".join(lines))
    for host in hosts:
        feed(host, "ip -batch -", f"address add 10.99.0.{host + 1}/24 dev data0\nlink set data0 up")


class Job:
    def __init__(self, worker, scenario):
        self.worker = worker
        self.scenario = scenario
        self.hosts = set(scenario.hosts)
        self.news = threading.Condition()
        self.log = []
        self.begun = time.monotonic()
        self.ranks = []  # Newcomers come last.
        self.rank_hosts = []
        self.lines = []
        self.tables = []
        self.killed = set()
        self.spares = set()  # Newcomers that no group has taken.
        # Only the timeout ends a call that meets silence.
        meets_silence = scenario.victims("silence", "icmp", "rejection", "cut", "freeze")
        self.settings = {
            "TUTTI_TIMEOUT": "15" if meets_silence else "600",
            "TUTTI_NET_PLUGIN": "socket",
            "TUTTI_SOCKET_IFNAME": "eth0",
            "TUTTI_SECRET": "sesame",
            "TUTTI_DEBUG": "info",
            "ASAN_OPTIONS": "detect_leaks=0",
        }
        if scenario.victims("interface"):
            add_second_network(self.hosts)
            self.settings["TUTTI_SOCKET_IFNAME"] = "data0,eth0"
        if scenario.is_sparse:
            self.settings["TUTTI_ALGO"] = "ring"
        master = {"MASTER_ADDR": f"node{scenario.hosts[0]}", "MASTER_PORT": "29500"}
        for rank, host in enumerate(scenario.hosts):
            self.start(host, RANK=str(rank), WORLD_SIZE=str(len(scenario.hosts)), **master)

    def start(self, host, **variables):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        environment = os.environ | self.settings | variables
        self.ranks.append(subprocess.Popen(on(host, self.worker), env=environment, bufsize=0, **pipes))
        self.rank_hosts.append(host)
        self.lines.append([])
        threading.Thread(target=self.listen, args=(len(self.ranks) - 1,), daemon=True).start()
        return len(self.ranks) - 1

    def note(self, text):
        self.log.append(f"{time.monotonic() - self.begun:7.3f} {text}")

    def listen(self, rank):
        with open(self.ranks[rank].stdout.fileno(), errors="replace", closefd=False) as output:
            for line in output:
                self.hear(rank, line.rstrip())
        self.hear(rank, f"exit {self.ranks[rank].wait()}")

    def hear(self, rank, line):
        with self.news:
            self.lines[rank].append(line)
            if line != "step":
                self.note(f"rank {rank}: {line}")
            self.news.notify_all()

    def said(self, rank, word):
        return [line[len(word) :].strip() for line in self.lines[rank] if line.startswith(word)]

    def tell(self, rank, command, number=0):
        with suppress(BrokenPipeError):
            self.ranks[rank].stdin.write(f"{command} {number}\n".encode())

    def wait_for(self, ranks, what, holds):
        def behind():
            return [rank for rank in ranks if not holds(rank) and not self.said(rank, "exit")]

        with self.news:
            if not self.news.wait_for(lambda: not behind(), PATIENCE_SECONDS):
                raise Finding(f"a hang: ranks {behind()} did not {what}")

    def kill(self, rank):
        self.killed.add(rank)
        self.ranks[rank].kill()

    # ---- Faults ----

    def filter(self, host, table, incoming="", outgoing=""):
        chains = "".join(
            f"chain {hook} {{\n type filter hook {hook} priority 0\n {rules}\n}}\n"
            for hook, rules in (("input", incoming), ("output", outgoing))
        )
        feed(host, "nft -f -", f"table ip {table} {{\n{chains}}}\n")

    @contextmanager
    def filtered(self, fault, **rules):
        host, table = self.scenario.hosts[fault.rank], f"{fault.kind}{fault.rank}"
        self.filter(host, table, **rules)
        yield
        feed(host, "nft -f -", f"delete table ip {table}")

    def partition(self, fault):
        icmp = ("host-unreachable", "port-unreachable", "admin-prohibited")[fault.variant % 3]
        far = self.scenario.far_side
        beyond = {host: self.hosts - far if host in far else far for host in self.hosts}
        if fault.kind == "cut":
            first, second = min(far), (min(far) + 1) % len(self.hosts)
            beyond = {first: {second}, second: {first}}
        for host, others in beyond.items():
            come, go = f"iifname != lo ip saddr {addresses(others)}", f"ip daddr {addresses(others)}"
            rules = {
                "silence": (f"{come} drop", ""),
                "cut": (f"{come} drop", ""),
                "rejection": (f"{come} tcp flags & rst == 0 reject with tcp reset", ""),
                "icmp": (f"{come} meta l4proto tcp reject with icmp type {icmp}", ""),
                "proxy": (f"{come} drop", f"{go} tcp flags & (syn | ack) == syn reject with tcp reset"),
            }
            self.filter(host, "partition", *rules[fault.kind])
            self.tables.append(host)
        for rank, host in enumerate(self.rank_hosts):
            for other in beyond[host] if fault.kind == "proxy" else ():
                self.tell(rank, "close", other)

    def inflict(self, fault):
        time.sleep(fault.start)
        self.note(f"begins: {fault}")
        process, host = self.ranks[fault.rank], self.scenario.hosts[fault.rank]
        if fault.kind in PARTITIONS:
            self.partition(fault)
        elif fault.kind == "kill":
            self.kill(fault.rank)
        elif fault.kind == "doom":
            self.wait_for([fault.rank], "die", lambda _: False)
        elif fault.kind == "abort":
            self.tell(fault.rank, "abort")
            self.wait_for([fault.rank], "abort", lambda rank: self.said(rank, "aborted"))
        elif fault.kind == "freeze":
            process.send_signal(signal.SIGSTOP)
        elif fault.kind == "pause":
            process.send_signal(signal.SIGSTOP)
            time.sleep(fault.seconds)
            process.send_signal(signal.SIGCONT)
        elif fault.kind == "resets":
            for count in range(5):
                self.tell(fault.rank, "reset", fault.variant + count)
                time.sleep(fault.seconds / 5)
        elif fault.kind == "refusals":
            refuse = "tcp flags & rst == 0 reject with tcp reset"
            with self.filtered(fault, incoming=f"iifname != lo {refuse}", outgoing=f"oifname != lo {refuse}"):
                time.sleep(fault.seconds)
        elif fault.kind == "flips":
            # nft mends TCP's own checksum, as a faulty adapter would.
            flips = [
                f"iifname != lo meta l4proto tcp meta length {length} limit rate 1/hour burst 2 packets "
                f"@th,{bit},8 set @th,{bit},8 ^ 4"
                for length, bit in (("> 1400", 8000), ("110-200", 256 + fault.variant % 7 * 64))
            ]
            with self.filtered(fault, incoming="\n".join(flips)):
                time.sleep(fault.seconds)
        elif fault.kind == "interface":
            feed(host, "ip -batch -", "link set data0 down")
            time.sleep(fault.seconds)
            if fault.variant % 2 == 0:
                feed(host, "ip -batch -", "link set data0 up")
        self.note(f"made: {fault.kind}")

    # ---- The course of a job ----

    def begin_growth(self, leader, hosts):
        self.tell(leader, "address")
        self.wait_for([leader], "give an address", lambda rank: self.said(rank, "address"))
        address = self.said(leader, "address")[0]
        newcomers = {self.start(host, TUTTI_JOIN=address, TUTTI_TASK_ID=str(len(self.ranks))) for host in hosts}
        if self.scenario.growth == "fatally":
            self.killed.add(leader)
            self.tell(leader, "doom")
        # The leader's is enough, and comes after its doom.
        self.tell(leader, "grow", len(newcomers))
        self.wait_for([leader], "agree to grow", lambda rank: self.said(rank, "will grow"))
        return newcomers

    def grow(self, members, leader, hosts):
        newcomers = self.begin_growth(leader, hosts)

        def has_failed():
            return [line for rank in members for line in self.said(rank, "cannot grow")]

        self.wait_for(newcomers, "join", lambda rank: len(self.said(rank, "step")) >= 2 or has_failed())
        if has_failed() or not all(self.said(rank, "step") for rank in newcomers):
            raise Finding(f"a needless failure: the job has not grown: {has_failed()}")
        return newcomers

    def those_that_go_on(self, ranks):
        # A step or two may have been complete on one rank and not yet on another.
        enough = {rank: len(self.said(rank, "step")) + 3 for rank in ranks}
        self.wait_for(ranks, "go on", lambda r: self.said(r, "stops") or len(self.said(r, "step")) >= enough[r])
        return {rank for rank in ranks if not self.said(rank, "stops")}

    def play(self):
        scenario = self.scenario
        members, newcomers = set(range(len(self.ranks))), set()
        self.wait_for(members, "start", lambda rank: len(self.said(rank, "step")) >= 2)
        if scenario.growth == "before":
            newcomers = self.grow(members, scenario.leader, scenario.newcomer_hosts)
        elif scenario.growth in ("during", "fatally"):
            newcomers = self.begin_growth(scenario.leader, scenario.newcomer_hosts)
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.inflict, scenario.faults))

        winners = self.those_that_go_on(members - scenario.victims("freeze") - self.killed)
        winners |= self.those_that_go_on({rank for rank in newcomers if self.said(rank, "group")})
        if len({self.said(rank, "group")[-1].split(".")[0] for rank in winners}) > 1:
            raise Finding("a second surviving side: the old group beside the grown one")
        self.check_for_needless_failure(winners)
        if scenario.growth == "after" and winners:
            hosts = sorted({self.rank_hosts[rank] for rank in winners})
            winners |= self.grow(winners, max(winners), [hosts[host % len(hosts)] for host in scenario.newcomer_hosts])
        for rank in newcomers:
            if not self.said(rank, "group"):
                self.spares.add(rank)
                self.ranks[rank].terminate()
        everyone = range(len(self.ranks))
        for rank in winners:
            self.kill(rank) if self.scenario.kills_winners and winners != set(everyone) else self.tell(rank, "finish")
        self.wait_for(winners, "finish", lambda _: False)

        self.note("The network heals, and the others try again.")
        for host in self.tables:
            feed(host, "nft -f -", "delete table ip partition")
        for rank in set(everyone) - winners:
            self.ranks[rank].send_signal(signal.SIGCONT)
            self.tell(rank, "finish")
        self.wait_for(everyone, "finish", lambda _: False)

    def check_for_needless_failure(self, winners):
        expected = self.scenario.winners()
        # Such newcomers may come too late for the growth.
        judged = winners & set(range(len(self.scenario.hosts))) if self.scenario.growth == "during" else winners
        if expected and judged != expected:
            raise Finding(f"a needless failure: ranks {expected} should have gone on, but {winners} did")
        # A second shrink is for a rank that has died during the first.
        most_failures = 0 if self.scenario.is_harmless() else len(self.scenario.faults) + 1
        for rank in winners:
            if len(self.said(rank, "failed")) > most_failures:
                raise Finding(f"a needless failure: rank {rank}: {self.said(rank, 'failed')[-1]}")

    def check_safety(self):
        groups = {}
        for rank in range(len(self.ranks)):
            if self.said(rank, "wrong"):
                raise Finding(f"a wrong result: rank {rank}: {self.said(rank, 'wrong')[0]}")
            for generation, members in (line.split(" ", 1) for line in self.said(rank, "group")):
                if groups.setdefault(generation, members) != members:
                    raise Finding(f"a second surviving side: ranks {members} beside {groups[generation]}")
            endings = {"-9"} if rank in self.killed else {"0", "-15"} if rank in self.spares else {"0"}
            if not endings.issuperset(self.said(rank, "exit")):
                raise Finding(f"a crash: rank {rank} ended with {self.said(rank, 'exit')[0]}")


def main():
    scenario = draw(int(sys.argv[2]), "--quick" in sys.argv)
    job = Job(sys.argv[1], scenario)
    try:
        try:
            job.play()
        finally:
            job.check_safety()
    except Finding as finding:
        print(scenario, *job.log, finding, sep="\n")
        sys.exit(1)


if __name__ == "__main__":
    main()
