"""What it costs to be ready for late events, and to repair them."""

import json
import random
import re
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import catalog
from deployment import PATIENCE, cpu_seconds, fresh_folder, resident_megabytes, running
from measure import Figures, in_turns, run
from report import rate, rounded, row, table, under
from sections import Bench
from service_load import BATCH

CONFIG = """
rules = ["rules.cep"]
http = "127.0.0.1:0"
[sinks.out]
file = "out.jsonl"
[sources.in]
http = true
clock = "event"
lateness = "5s"
"""
WITHOUT_REPAIR = CONFIG + 'repair = "0s"\nhistory = "0s"\n'
# The streams have an event each millisecond.
MINUTE = 60_000


@dataclass(frozen=True)
class Arrival:
    """Some records in one order, and the matches of `cep run --sort` on them, by id."""

    batches: list[bytes]
    expected: dict[str, str]


def net(path: Path) -> dict[str, str]:
    """The matches that stand after all withdrawals."""
    standing: dict[str, str] = {}
    for line in path.read_text().splitlines(keepends=True):
        found = json.loads(line) if line.endswith("\n") else None
        if found and found["rule"] == "cep.withdrawn":
            del standing[found["fields"]["id"]]
        elif found:
            standing[found["id"]] = repr([found[member] for member in ("rule", "start", "end", "fields")])
    return standing


def arrival(bench: Bench, workload: catalog.Workload, late_share: float) -> Arrival:
    lines, rng = workload.stream_file().read_bytes().splitlines(keepends=True), random.Random(1)
    turns = [at + MINUTE * (rng.random() < late_share) for at in range(len(lines))]
    # An event of the next day lets all that came before it through.
    last = re.sub(rb'"ts":(\d+)', lambda ts: b'"ts":%d' % (int(ts[1]) + 86_400_000), lines[-1])
    lines = [line for _, line in sorted(zip(turns, lines), key=lambda it: it[0])] + [last]
    stored = catalog.SCRATCH / "arrived.jsonl"
    stored.write_bytes(b"".join(lines))
    run([bench.cep.cep, "run", "--sort", workload.rule_file(), stored], bench.cep.output)
    return Arrival([b"".join(lines[at : at + BATCH]) for at in range(0, len(lines), BATCH)], net(bench.cep.output))


def flood(bench: Bench, rules: str, config: str, records: Arrival) -> Figures:
    """From the first request until the sink's file has its last match or withdrawal."""
    folder = fresh_folder("repair")
    (folder / "rules.cep").write_text(rules)
    out = folder / "out.jsonl"
    with running(bench.cep.cep, folder, config) as deployment:
        server, pid, began = deployment.server(), deployment.process.pid, time.time()
        for batch in records.batches:
            server.send(batch)
        while True:
            # Reading the file would take a core from the service, so that waits until it rests.
            cpu = cpu_seconds(pid)
            time.sleep(0.3)
            if cpu_seconds(pid) - cpu < 0.03 and net(out) == records.expected:
                break
            if time.time() - began > PATIENCE:
                sys.exit(f"THE NET OF {out} DIFFERS from {bench.cep.output}")
        megabytes = resident_megabytes(pid, "VmHWM")
    return {"seconds": out.stat().st_mtime - began, "cpu": cpu, "megabytes": megabytes}


def repair(bench: Bench) -> None:
    peer_columns = (f"{peer.name}'s time on a file over ours" for peer in bench.peers)
    columns = ("Workload", "Events", "A second", "Time", "CPU", "Peak MB", *peer_columns)
    table("One service with a lateness of 5 s. Time and CPU are over those without repair and history:", *columns)
    for workload in catalog.common(bench.events):
        _, (_, *peers) = bench.race(workload, bench.peers, files=True)
        ordered, disordered = (arrival(bench, workload, share) for share in (0, 0.01))
        cases = [
            ("without repair", WITHOUT_REPAIR, ordered, None),
            ("in order", CONFIG, ordered, under(1.2)),
            ("1% a minute late", CONFIG, disordered, under(2)),
        ]
        jobs = (partial(flood, bench, workload.rules, config, records) for _, config, records, _ in cases)
        figures = in_turns(bench.runs, jobs)
        for (name, _, _, target), ours in zip(cases, figures):
            slower, busier = (ours[figure] / figures[0][figure] for figure in ("seconds", "cpu"))
            judged = target.judge(slower) if target else "1"
            cells = (rate(bench.events, ours), judged, rounded(busier), rounded(ours["megabytes"]))
            row(f"`{workload.name}`", name, *cells, *(rounded(it["seconds"] / ours["seconds"]) for it in peers))
