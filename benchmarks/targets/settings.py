"""What is measured: each setting is a list of cases, and each case one command line of `tutti bench`."""

from dataclasses import dataclass, replace

KIB = 1 << 10
MIB = 1 << 20
COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all")
LINK_BYTES_PER_US = 125
LINK_BURST_BYTES = 256 * KIB
HOSTS_ROUND_MS = 20


@dataclass(frozen=True)
class Layout:
    ranks: int
    tcp: bool = False
    hosts: tuple[int, ...] = ()  # The ranks on each pretend host, joined at 1 Gbit/s. Empty: this host alone.


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    layout: Layout
    sizes: tuple[int, ...]
    against: tuple[str, ...]  # MPI builds; or "self", "float32", "plain", "algorithms" or "overlap".
    collectives: tuple[str, ...] = COLLECTIVES
    flags: tuple[str, ...] = ("--placement", "out")
    repetitions: int = 1
    rounds: int = 4

    def quick(self) -> "Case":
        """Every third size of a long list, and none of the slowest."""
        sizes = self.sizes[:: 3 if len(self.sizes) > 9 else 1]
        limit = 4 * MIB if self.layout.ranks > 2 else 16 * MIB
        return replace(self, sizes=tuple(s for s in sizes if s <= limit) or sizes[:1], repetitions=1, rounds=4)


def powers(smallest: int, largest: int, factor: int) -> tuple[int, ...]:
    return () if smallest > largest else (smallest, *powers(smallest * factor, largest, factor))


def on_hosts(*ranks: int) -> Layout:
    return Layout(sum(ranks), hosts=ranks)


MPIS = ("ompi4", "ompi5", "ucc", "mpich")
PAIR = Layout(2)
EVERY_SIZE = powers(8, 64 * MIB, 2)
SOME_SIZES = powers(8, 16 * MIB, 8)
ODD_SIZES = (24, 200, 1_000, 6_008, 50_008, 300_008, 3_000_008, 20_000_008)
HOST_SIZES = powers(64 * KIB, 16 * MIB, 4)
OUT = ("--placement", "out")
ALL_REDUCE = ("all_reduce",)

SHM = Case("shm", "2 ranks, shared memory", PAIR, EVERY_SIZE, (*MPIS, "self"), repetitions=2)
TCP = replace(SHM, name="tcp", title="2 ranks, TCP", layout=Layout(2, tcp=True))
CROWDED = [Case(f"crowded-{n}", f"{n} ranks", Layout(n), SOME_SIZES, (*MPIS, "self")) for n in (3, 4, 8)]
LINK = Case("link", "4 hosts", on_hosts(1, 1, 1, 1), (16 * MIB,), ("ompi4",), ALL_REDUCE)
HOSTS = [
    Case(f"hosts-{name}", title, layout, HOST_SIZES, ("ompi4",), rounds=6)
    for name, title, layout in [
        *((str(n), f"{n} hosts", on_hosts(*[1] * n)) for n in (5, 6, 7)),
        ("uneven", "Hosts with 3, 2 and 1 ranks", on_hosts(3, 2, 1)),
    ]
]
EXCHANGES = [
    replace(
        case,
        name=f"exchange-{case.name}",
        title=f"Exchange by requests, {case.title}",
        sizes=powers(8, 4 * MIB, 2),
        collectives=("exchange",),
    )
    for case in (SHM, TCP)
]


def beside_plain(name: str, title: str, case: Case, *flags: str) -> Case:
    """The case with these flags, against itself without them."""
    return replace(
        case,
        name=f"{name}-{'tcp' if case.layout.tcp else 'shm'}",
        title=f"{title}, {(TCP if case.layout.tcp else SHM).title}",
        against=("plain",),
        flags=(*OUT, *flags),
        rounds=10,
    )


def variant(name: str, title: str, sizes: tuple[int, ...], *flags: str) -> Case:
    return Case(name, f"2 ranks, {title}", PAIR, sizes, MPIS, flags=flags)


def beside_float32(name: str) -> Case:
    case = variant(name, f"{name} beside Tutti's float32", SOME_SIZES, *OUT, "-d", name)
    return replace(case, against=("float32",), collectives=("all_reduce", "reduce_scatter"), repetitions=3)


def choice(case: Case) -> Case:
    sizes = powers(64 * KIB, 4 * MIB, 8) if case.layout.hosts else SOME_SIZES
    return Case(
        f"choice-{case.name}", case.title, case.layout, sizes, ("algorithms",), rounds=6 if case.layout.hosts else 10
    )


SETTINGS: dict[str, list[Case]] = {
    "shm": [SHM],
    "floor": [Case("floor", "Floors", PAIR, (8,), ("self",), ALL_REDUCE, repetitions=5, rounds=20)],
    "odd": [variant("odd", "odd sizes", ODD_SIZES, *OUT)],
    "in-place": [variant("in-place", "in place", SOME_SIZES, "--placement", "in")],
    "rewritten": [variant("rewritten", "input rewritten between calls", SOME_SIZES, *OUT, "--rewrite")],
    "bfloat16": [beside_float32("bfloat16")],
    "float16": [beside_float32("float16")],
    "mem-alloc": [
        replace(
            variant(
                "mem-alloc", "`tutti_mem_alloc` buffers", powers(256 * KIB, 64 * MIB, 2), *OUT, "--memory", "tutti"
            ),
            against=(*MPIS, "self"),
            repetitions=2,
        )
    ],
    "tcp": [TCP],
    "exchange": EXCHANGES,
    "open-receives": [
        beside_plain("open-receives", "Exchange with 1,000 receives open", case, "--open-receives", "1000")
        for case in EXCHANGES
    ],
    "async": [
        beside_plain("async", "Asynchronous all-reduce", replace(case, sizes=(8,), collectives=ALL_REDUCE), "--stream")
        for case in (SHM, TCP)
    ],
    "crowded": CROWDED,
    "overlap": [
        Case("overlap", "2 hosts", on_hosts(1, 1), (4 * MIB, 16 * MIB), ("overlap",), ALL_REDUCE, repetitions=5)
    ],
    "link": [LINK],
    "hosts": HOSTS,
    "choice": [choice(case) for case in (SHM, TCP, *CROWDED, LINK, *HOSTS)],
}
CASES = [case for cases in SETTINGS.values() for case in cases]
GROUPS = {
    "variants": ["odd", "in-place", "rewritten", "bfloat16", "float16", "mem-alloc"],
    "requests": ["exchange", "open-receives", "async"],
}
