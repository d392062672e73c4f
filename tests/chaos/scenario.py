"""What a seed stands for, and who must go on after it."""

import random
from dataclasses import dataclass

HARMLESS = ("resets", "refusals", "interface", "flips", "pause")
# A cut is silence between just two hosts, which a third still reaches.
PARTITIONS = ("silence", "rejection", "icmp", "proxy", "cut")
# A rank that is frozen stays so until the others have finished.
KINDS = (*HARMLESS, "kill", "abort", "freeze", *PARTITIONS)
# Unlike partitions, these wait for no timeout. Seven share no factor with the number of GROWTHS.
QUICK_KINDS = ("resets", "refusals", "flips", "pause", "kill", "abort", "kill")
# When the job grows, as against its faults. "fatally": its leader dies just before it would tell the newcomers.
GROWTHS = (None, "before", None, "during", None, "after", None, "during", "fatally")


@dataclass
class Fault:
    kind: str
    rank: int  # It hits this rank, or its host.
    start: float
    seconds: float
    variant: int


@dataclass
class Scenario:
    hosts: list[int]  # Of each rank.
    faults: list[Fault]
    far_side: set[int]  # The hosts beyond a partition.
    kills_winners: bool  # Otherwise they finalize.
    growth: str | None = None
    leader: int = 0
    newcomer_hosts: tuple[int, ...] = ()
    is_sparse: bool = False  # Until the first failure, ranks talk only to their neighbours in a ring.

    def victims(self, *kinds):
        return {fault.rank for fault in self.faults if fault.kind in kinds}

    def is_harmless(self):
        return all(fault.kind in HARMLESS for fault in self.faults)

    def winners(self):
        """The ranks that docs/reference/faults.md promises to go on. Without any, one side still may."""
        of_old, of_grown = self.winners_among(self.hosts), self.winners_among([*self.hosts, *self.newcomer_hosts])
        if self.growth == "before":
            return of_grown
        if self.growth in (None, "after"):
            return of_old
        # The fault may hit either group. A partition can also leave members behind that would have had a majority.
        if self.victims(*PARTITIONS, "freeze") or of_old != of_grown & set(range(len(self.hosts))):
            return set()
        return of_grown if self.growth == "fatally" and of_old else of_old

    def winners_among(self, hosts):
        if self.victims("cut"):
            return set()
        ranks = set(range(len(hosts)))
        dead = self.victims("kill", "doom")
        far = {rank for rank in ranks if hosts[rank] in self.far_side and self.victims(*PARTITIONS)}
        for side in (far, ranks - far):
            voters = side - dead - self.victims("freeze")
            witnessed = {rank for rank in dead if hosts[rank] in {hosts[voter] for voter in voters}}
            others = ranks - voters - witnessed
            if len(voters) > len(others) or (voters and len(voters) == len(others) and min(voters) < min(others)):
                return voters
        return set()


def draw(seed, is_quick):
    dice = random.Random(seed)
    kinds = QUICK_KINDS if is_quick else KINDS
    first, second = kinds[seed % len(kinds)], dice.choice(kinds)
    is_pair = dice.random() < 0.6 and not (first in PARTITIONS and second in PARTITIONS)
    chosen = (first, second) if is_pair else (first,)
    needs_network = not set(chosen) <= {"kill", "abort", "freeze", "pause"}
    host_count = 3 if "cut" in chosen else dice.randint(2 if needs_network else 1, 3)
    hosts = list(range(host_count)) + [dice.randrange(host_count) for _ in range(dice.randint(host_count == 1, 2))]
    dice.shuffle(hosts)
    victims = dice.sample(range(len(hosts)), 2)
    start, faults = dice.uniform(0, 0.2), []
    for kind in chosen:
        seconds = dice.uniform(0.1, 1 if is_quick else 4)
        faults.append(Fault(kind, victims.pop(), start, seconds, dice.randrange(1 << 20)))
        # The second comes with the first, in the shrink that this causes, or later.
        start += dice.choice((0, dice.uniform(0.2, 0.35), dice.uniform(0, seconds)))
    scenario = Scenario(hosts, faults, {dice.randrange(host_count)}, dice.random() < 0.5)
    scenario.growth = GROWTHS[seed % len(GROWTHS)]
    if scenario.growth == "during" and is_quick and needs_network:
        scenario.growth = "before"
    if scenario.growth:
        scenario.leader = dice.randrange(len(hosts))
        scenario.newcomer_hosts = tuple(sorted(dice.randrange(host_count) for _ in range(dice.randint(1, 2))))
    if scenario.growth == "fatally":
        scenario.faults = [Fault("doom", scenario.leader, 0, 0, 0)]
    elif scenario.growth is None and dice.random() < 0.5:
        scenario.is_sparse = True
        scenario.hosts += [dice.randrange(host_count) for _ in range(6 - len(hosts))]
    return scenario
