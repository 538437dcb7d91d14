#!/usr/bin/env python3
"""Times `cep run` file to file on five workloads, in turns with a peer, and prints the ratios.

The peer is any command that takes WORKLOAD STREAM_FILE and prints one line a match, ending in
the match's key and its end in milliseconds. The two must find the same matches.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

WORKLOADS = Path(__file__).parent / "workloads"
SCRATCH = Path(__file__).parent.parent / "target" / "workloads"
STREAMS = {"brute_force": "auth", "dip": "ticks", "unpaid": "orders", "spike": "ticks", "many_rules": "auth"}


def stream_file(name: str, events: int) -> Path:
    """Generates a stream once."""
    path = SCRATCH / f"{name}-{events}.jsonl"
    if not path.exists():
        partial = path.with_suffix(".part")
        with partial.open("w") as out:
            subprocess.run([sys.executable, WORKLOADS / "generate.py", name, str(events)], stdout=out, check=True)
        partial.rename(path)
    return path


def rule_file(workload: str) -> Path:
    """`many_rules` is one rule for each of the 1,000 hosts of the auth stream."""
    if workload != "many_rules":
        return WORKLOADS / f"{workload}.cep"
    rules = (
        f'rule Host{i} {{ match Login(not ok and host == "h{i}"){{2}} -> Login(ok and host == "h{i}")'
        "  by user  within 60s  emit { user } }\n"
        for i in range(1000)
    )
    path = SCRATCH / "many_rules.cep"
    path.write_text("event Login { ts: time, user: string, host: string, ok: bool }\n" + "".join(rules))
    return path


def measure(command: list[str], output: Path) -> tuple[float, float]:
    """Wall seconds and peak memory in MB. GNU time asks for the latter, or this process's would count."""
    memory = output.with_suffix(".kb")
    with output.open("w") as out:
        began = time.perf_counter()
        timed = ["/usr/bin/time", "-f", "%M", "-o", str(memory), *command]
        subprocess.run(timed, stdout=out, stderr=subprocess.DEVNULL, check=True)
        return time.perf_counter() - began, int(memory.read_text()) / 1000


def key_and_end(line: str) -> list[str]:
    """One of our matches, as a peer prints it."""
    match = json.loads(line)
    return [*map(str, match["fields"].values()), str(round(datetime.fromisoformat(match["end"]).timestamp() * 1000))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cep", default="target/release/cep", help="the binary to time")
    parser.add_argument("--peer", type=shlex.split, help="the peer's command")
    parser.add_argument("--events", type=int, default=2_000_000)
    parser.add_argument("--runs", type=int, default=5, help="the median of this many is shown")
    options = parser.parse_args()
    SCRATCH.mkdir(parents=True, exist_ok=True)
    print(f"{options.events:,} events, {os.cpu_count()} cores")
    for workload, stream in STREAMS.items():
        events = str(stream_file(stream, options.events))
        drain = ["--drain"] if workload == "unpaid" else []
        commands = {"cep": [options.cep, "run", str(rule_file(workload)), events, *drain]}
        if options.peer:
            commands["peer"] = [*options.peer, workload, events]
        runs = [[measure(command, SCRATCH / name) for name, command in commands.items()] for _ in range(options.runs)]
        medians = [[statistics.median(figures) for figures in zip(*side)] for side in zip(*runs)]
        found = sorted(key_and_end(line) for line in (SCRATCH / "cep").read_text().splitlines())
        row = f"{workload:12} {len(found):9,} matches"
        row += "".join(f"  {name} {wall:5.2f} s {memory:4.0f} MB" for name, (wall, memory) in zip(commands, medians))
        if options.peer:
            if found != sorted(line.split()[-2:] for line in (SCRATCH / "peer").read_text().splitlines()):
                sys.exit(f"{workload}: the matches differ; see {SCRATCH}")
            row += f"  {medians[1][0] / medians[0][0]:.1f} times as fast"
        print(row, flush=True)


if __name__ == "__main__":
    main()
