#!/usr/bin/env -S python3 -B
"""Runs the workloads on `cep` and on the peers at hand, and prints the ratios as Markdown.

It fails if two engines find different matches. A missed target is only marked.
"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

import catalog
import chart
import specialists
from engines import RELEASE, Cep, Peer, core_peer, flink_peer, java_peer
from sections import SECTIONS, Bench

# With fewer, some workloads have no matches to compare.
FEWEST_EVENTS = 20_000
# The sections that need a program of their own, each with its options.
SPECIAL: dict[str, tuple[Callable[..., None], list[str]]] = {
    "pack": (specialists.pack, ["sigma", "captures", "rsigma"]),
    "decoding": (specialists.decoding, ["simdjson"]),
    "sql": (specialists.sql, ["duckdb"]),
    "earlier": (specialists.earlier, ["earlier"]),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option(
        "sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS | SPECIAL)}; all at hand by default"
    )
    option("--events", type=int, default=catalog.EVENTS, help="the length of most streams (%(default)s)")
    option("--runs", type=int, default=3, help="each figure is the median of this many (%(default)s)")
    option("--chart", type=Path, metavar="FILE", help="draw the ratios of engine and files as SVG")
    option("--esper", metavar="CLASSPATH", help="Esper 9's common, compiler and runtime, and what they need")
    option("--flink", type=Path, metavar="DIR", help="where apache-flink-libraries 2.3.0 is installed")
    option("--core", metavar="PYTHON", help="a Python that has pycer 0.1.6; needs unshare and ip")
    option("--jackson", default="/usr/share/java/jackson-core.jar", metavar="JAR", help="for Esper and Flink")
    option("--sigma", type=Path, metavar="DIR", help="for pack: a checkout of SigmaHQ/sigma")
    option("--captures", type=Path, nargs="+", metavar="FILE", help="for pack: flat JSON Lines with Sysmon's events")
    option("--rsigma", metavar="FILE", help="for pack: rsigma 0.23.0")
    option("--simdjson", type=Path, metavar="DIR", help="for decoding: the prefix that has its include and lib")
    option("--duckdb", metavar="FILE", help="for sql: DuckDB's command")
    option("--earlier", type=Path, metavar="DIR", help="for earlier: the target/release of another commit")
    for binary in ("cep", "engine", "latency"):
        option(f"--{binary}", type=Path, default=RELEASE / binary, metavar="FILE", help="by default the release build")
    options = parser.parse_args()
    at_hand = [*SECTIONS, *(name for name, (_, needs) in SPECIAL.items() if all(map(vars(options).get, needs)))]
    options.sections = list(dict.fromkeys(options.sections or at_hand))
    for name in (name for name in options.sections if name not in at_hand):
        parser.error(
            f"{name} needs --{', --'.join(SPECIAL[name][1])}" if name in SPECIAL else f"no section is named {name}"
        )
    if options.runs < 1 or options.events < FEWEST_EVENTS:
        parser.error(f"it takes at least one run and {FEWEST_EVENTS} events")
    on_java = options.esper or options.flink
    if on_java and not Path(options.jackson).exists():
        parser.error(f"{options.jackson} does not exist: install libjackson2-core-java, or give --jackson")
    if options.chart and not (on_java and {"engine", "files"} & set(options.sections)):
        parser.error("--chart needs --esper or --flink, and the section engine or files")
    return options


def peers_at_hand(options: argparse.Namespace) -> list[Peer]:
    peers = []
    if options.esper:
        peers.append(java_peer("Esper", options.esper + os.pathsep + options.jackson))
    if options.flink:
        peers.append(flink_peer(options.flink, options.jackson))
    if options.core:
        peers.append(core_peer(options.core))
    return peers


def main() -> None:
    options = parse_options()
    catalog.SCRATCH.mkdir(parents=True, exist_ok=True)
    cep = Cep(options.cep.absolute(), options.engine.absolute(), options.latency.absolute())
    cep.build_if_missing()
    bench = Bench(cep, peers_at_hand(options), options.events, options.runs)
    peers = ", ".join(peer.name for peer in bench.peers) or "none"
    print(f"{bench.events:,} events, {os.cpu_count()} cores, medians of {bench.runs}. Peers: {peers}.")
    for name in options.sections:
        print(f"\n## {name}", flush=True)
        section, needs = SPECIAL.get(name) or (SECTIONS[name], [])
        section(bench, *map(vars(options).get, needs))
        if options.chart and bench.speedups:
            options.chart.write_text(chart.svg(bench.speedups), encoding="utf-8")


if __name__ == "__main__":
    main()
