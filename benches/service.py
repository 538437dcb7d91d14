#!/usr/bin/env -S python3 -B
"""Measures `cep serve` and its networks on loopback, and prints the figures as Markdown.

It fails if the matches are not those expected. A missed target is only marked. Networks need nats-server.
"""

import argparse
import os
from pathlib import Path

import catalog
import service_alone
import service_brokers
import service_console
import service_network
import service_repair
from engines import RELEASE, Cep, java_peer
from sections import Bench

SECTIONS = {
    "intake": service_alone.intake,
    "latency": service_alone.latency,
    "mqtt": service_brokers.mqtt,
    "kafka": service_brokers.kafka,
    "repair": service_repair.repair,
    "node": service_network.node,
    "chain": service_network.chain,
    "move": service_network.move,
    "subscribers": service_network.subscribers,
    "idle": service_network.idle,
    "quiet": service_network.quiet,
    "savings": service_network.savings,
    "console": service_console.console,
    "endurance": service_alone.endurance,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; all by default")
    option("--runs", type=int, default=3, help="most figures are the median of this many (%(default)s)")
    option("--esper", metavar="CLASSPATH", help="Esper 9's common, compiler and runtime, what they need, and Jackson")
    option("--cep", type=Path, default=RELEASE / "cep", metavar="FILE", help="by default the release build")
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"no section is named {unknown[0]}")
    if not options.cep.exists():
        parser.error(f"{options.cep} does not exist: run `cargo build --release`")
    catalog.SCRATCH.mkdir(parents=True, exist_ok=True)
    cep = Cep(options.cep.absolute(), RELEASE / "engine", RELEASE / "latency")
    bench = Bench(cep, [java_peer("Esper", options.esper)] if options.esper else [], catalog.EVENTS, options.runs)
    print(f"{os.cpu_count()} cores, which the senders share. Medians of {bench.runs}.")
    for name in options.sections or SECTIONS:
        print(f"\n## {name}", flush=True)
        SECTIONS[name](bench)


if __name__ == "__main__":
    main()
