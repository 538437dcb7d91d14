"""The sections of the comparison: what each runs, and what it is held to."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import geometric_mean

import catalog
from catalog import SCRATCH, Workload
from engines import Cep, Peer, agreed_matches
from measure import Figures, in_turns
from report import Target, cost, rate, rounded, row, table, under

# Flink takes some 20 s for these, once the last step of `blowup` fits.
MOST_FITTING_TICKS = 5000
FITTING_VOLUME = 990
OTHER_OUTPUT = SCRATCH / "cep.other.matches"

# A peer's time over ours: by the kind of run, then the peer, then the workload.
Speedups = dict[str, dict[str, dict[str, float]]]


@dataclass(frozen=True)
class Bench:
    cep: Cep
    peers: Sequence[Peer]
    events: int
    runs: int
    speedups: Speedups = field(default_factory=dict)

    @property
    def general_peers(self) -> list[Peer]:
        return [peer for peer in self.peers if peer.file_command]

    def race(self, workload: Workload, peers: Sequence[Peer], *, files: bool = False) -> tuple[int, list[Figures]]:
        """The number of matches that all agree on, and our figures followed by each peer's."""
        sides: list[Cep | Peer] = [self.cep, *peers]
        figures = in_turns(self.runs, (partial(side.file_to_file if files else side.alone, workload) for side in sides))
        return agreed_matches(workload, self.cep, peers), figures

    def alone(self, *workloads: Workload) -> list[Figures]:
        """Times our engine, and writes no matches."""
        return in_turns(self.runs, (partial(self.cep.alone, workload, None) for workload in workloads))


def ratio(above: Figures, below: Figures, name: str = "seconds") -> float:
    return above[name] / below[name]


def counted(workload: Workload, matches: int) -> tuple[str, str]:
    """The first cells of a row. To agree on no matches at all would prove nothing."""
    if not matches:
        sys.exit(f"{workload.name}: no matches in {workload.events:,} events; ask for more")
    return f"`{workload.name}`", f"{matches:,}"


def engine(bench: Bench) -> None:
    peers = bench.general_peers
    speedups = bench.speedups["Engine alone, one thread"] = {peer.name: {} for peer in peers}
    columns = (column for peer in peers for column in (peer.name, f"{peer.name}'s time over ours"))
    table("Events a second on one thread, already parsed and in memory:", "Workload", "Matches", "`cep`", *columns)

    def judged(peer: Peer, speedup: float, bound: float) -> str:
        # Flink has no targets here, since its `spike` is an operator written for the purpose.
        return Target(bound).judge(speedup) if peer.name == "Esper" else rounded(speedup)

    for workload in catalog.common(bench.events):
        matches, (ours, *others) = bench.race(workload, peers)
        cells = []
        for peer, theirs in zip(peers, others):
            speedup = speedups[peer.name][workload.name] = ratio(theirs, ours)
            cells += [rate(workload.events, theirs), judged(peer, speedup, 6)]
        row(*counted(workload, matches), rate(workload.events, ours), *cells)
    if peers:
        means = (judged(peer, geometric_mean(speedups[peer.name].values()), 12) for peer in peers)
        row("geometric mean", "", "", *(cell for mean in means for cell in ("", mean)))


def files(bench: Bench) -> None:
    peers = bench.general_peers
    speedups = bench.speedups["File to file, all cores"] = {peer.name: {} for peer in peers}
    columns = (column for peer in peers for column in (peer.name, "Its time over ours", "Our memory over its"))
    table("The whole process, from JSON Lines to a file of matches:", "Workload", "Matches", "`cep`", *columns)
    for workload in catalog.common(bench.events):
        matches, (ours, *others) = bench.race(workload, peers, files=True)
        cells = []
        for peer, theirs in zip(peers, others):
            speedup = speedups[peer.name][workload.name] = ratio(theirs, ours)
            cells += [cost(theirs), rounded(speedup), under(0.25).judge(ratio(ours, theirs, "megabytes"))]
        row(*counted(workload, matches), cost(ours), *cells)
    if peers:
        means = (Target(15).judge(geometric_mean(speedups[peer.name].values())) for peer in peers)
        row("geometric mean", "", "", *(cell for mean in means for cell in ("", mean, "")))
    threads(bench)


def threads(bench: Bench) -> None:
    table("Both write the same bytes:", "Workload", "`--threads 1`", "`--threads 2`", "Speed-up")
    for workload in catalog.common(bench.events):
        on = partial(bench.cep.file_to_file, workload, "--threads")
        one, two = in_turns(bench.runs, (partial(on, "1"), partial(on, "2", output=OTHER_OUTPUT)))
        if bench.cep.output.read_bytes() != OTHER_OUTPUT.read_bytes():
            sys.exit(f"{workload.name}: THE OUTPUT DEPENDS ON THE THREADS; see {bench.cep.output} and {OTHER_OUTPUT}")
        row(f"`{workload.name}`", cost(one), cost(two), Target(1.7).judge(ratio(one, two)))


def blowup(bench: Bench) -> None:
    never_fitting(bench)
    ticks = min(MOST_FITTING_TICKS, bench.events // 20)
    fitting(bench, ticks)
    growing_output(bench, ticks)


def never_fitting(bench: Bench) -> None:
    """Only CORE takes part: the others keep each partial match, and would need hours."""
    ticks, peers = bench.events // 4, [peer for peer in bench.peers if peer.name == "CORE"]
    short, long = catalog.blowup(ticks, 1000), catalog.blowup(ticks, 10_000)
    columns = (column for peer in peers for column in (peer.name, f"{peer.name}'s time over ours"))
    table(f"The engine alone on {ticks:,} ticks, with a last step that never fits:", "Window", "`cep`", *columns)
    for window, workload in (("1 s", short), ("10 s", long)):
        _, (ours, *others) = bench.race(workload, peers)
        cells = (cell for theirs in others for cell in (rate(ticks, theirs), Target(10).judge(ratio(theirs, ours))))
        row(window, rate(ticks, ours), *cells)
    narrow, wide = bench.alone(short, long)
    print(f"\nOur time for 10 s over that for 1 s, in turns: {under(1.5).judge(ratio(wide, narrow))}")


def fitting(bench: Bench, ticks: int) -> None:
    workload = catalog.blowup(ticks, 100, FITTING_VOLUME)
    matches, (ours, *others) = bench.race(workload, bench.peers)
    _, found = counted(workload, matches)
    caption = f"With a last step that fits and a window of 100 ms, each finds {found} matches in {ticks:,} ticks:"
    table(caption, "Engine", "Events a second", "Its time over ours")
    row(bench.cep.name, rate(ticks, ours), "")
    for peer, theirs in zip(bench.peers, others):
        row(peer.name, rate(ticks, theirs), rounded(ratio(theirs, ours)))


def growing_output(bench: Bench, ticks: int) -> None:
    windows = (100, 200, 400, 800)
    table("Our time on the same ticks, as the output grows:", "Window", "Matches", "Time", "Time a match")
    for window, ours in zip(windows, bench.alone(*(catalog.blowup(ticks, ms, FITTING_VOLUME) for ms in windows))):
        seconds, matches = ours["seconds"], ours["matches"]
        row(f"{window} ms", f"{matches:,.0f}", f"{rounded(seconds * 1e3)} ms", f"{rounded(seconds * 1e9 / matches)} ns")


def scale(bench: Bench) -> None:
    more_rules(bench)
    more_events(bench)
    live_keys(bench)
    latency(bench)


def more_rules(bench: Bench) -> None:
    few, many = bench.alone(catalog.many_rules(bench.events), catalog.more_rules(bench.events))
    table("The engine alone, with a rule for each host:", "1,000 rules", "10,000 rules", "Growth in time")
    row(rate(bench.events, few), rate(bench.events, many), under(2).judge(ratio(many, few)))


def more_events(bench: Bench) -> None:
    sizes = (bench.events, bench.events * 10)
    short, long = in_turns(bench.runs, (partial(bench.cep.file_to_file, catalog.unpaid(size)) for size in sizes))
    columns = (*(f"{size:,} events" for size in sizes), "Growth in time", "Growth in memory")
    table("`unpaid` from file to file. Each order is a new key:", *columns)
    row(cost(short), cost(long), rounded(ratio(long, short)), rounded(ratio(long, short, "megabytes")))


def live_keys(bench: Bench) -> None:
    """No order expires before the stream ends, so draining gives one match for each key that is still live."""
    drained = replace(catalog.unpaid(bench.events), stream="backlog").changed("within 30s", "within 1d")
    keys = bench.cep.alone(drained, None)["matches"]
    state = bench.cep.alone(replace(drained, flags=()), None)["state_bytes"]
    table("`unpaid` on orders that pile up:", "Live keys", "State", "Bytes a key")
    row(f"{keys:,.0f}", f"{rounded(state / 1e6)} MB", under(150).judge(state / keys))


def latency(bench: Bench) -> None:
    columns = ("Workload", "Events a second", "p50", "p99", "p99.9", "p99 of an empty call")
    table("Microseconds for an embedded engine to take one JSON event and give its matches:", *columns)
    for workload in catalog.common(bench.events // 4):
        [ours] = in_turns(bench.runs, [partial(bench.cep.event_by_event, workload)])
        pace, p50, p999, idle = (rounded(ours[name]) for name in ("rate", "p50_us", "p999_us", "idle_p99_us"))
        row(f"`{workload.name}`", pace, p50, under(20).judge(ours["p99_us"]), p999, idle)


def paths(bench: Bench) -> None:
    columns = ("Workload", "Matches", "Events", "Engine alone", "File to file", "Peak memory")
    table("Our events a second on the paths that the common workloads leave out:", *columns)
    for workload in catalog.paths(bench.events):
        jobs = (partial(bench.cep.alone, workload, OTHER_OUTPUT), partial(bench.cep.file_to_file, workload))
        alone, whole = in_turns(bench.runs, jobs)
        matches = sorted(bench.cep.output.read_bytes().splitlines())
        if matches != sorted(OTHER_OUTPUT.read_bytes().splitlines()):
            sys.exit(f"{workload.name}: THE MATCHES DIFFER between {bench.cep.output} and {OTHER_OUTPUT}")
        rates = (rate(workload.events, figures) for figures in (alone, whole))
        row(*counted(workload, len(matches)), f"{workload.events:,}", *rates, f"{whole['megabytes']:,.0f} MB")


SECTIONS: dict[str, Callable[[Bench], None]] = {each.__name__: each for each in (engine, files, blowup, scale, paths)}
