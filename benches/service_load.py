"""The two loads on a service: a recorded stream as fast as it is taken, and orders at a steady rate."""

import itertools
import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import IO

import catalog
from deployment import Server, cpu_seconds, fresh_folder, running, until
from measure import Figures, in_turns
from report import Target, rate, rounded, row, table
from sections import Bench

BATCH = 10_000
SOURCE = '[sources.in]\nhttp = true\nclock = "event"\nlateness = "0s"\n'
PAID = """
event Order { ts: time, id: int }
event Payment { ts: time, id: int, batch: int }
rule Paid { match Order -> Payment as p  by id  within WINDOW  emit { p.batch } }
"""


def recorded(bench: Bench, workload: catalog.Workload) -> tuple[list[bytes], bytes]:
    """A workload's batches, and the matches of `cep run`."""
    # A service never drains.
    bench.cep.file_to_file(replace(workload, flags=()))
    lines = workload.stream_file().read_bytes().splitlines(keepends=True)
    return [b"".join(lines[at : at + BATCH]) for at in range(0, len(lines), BATCH)], bench.cep.output.read_bytes()


def throughput(bench: Bench, caption: str, config: str, entry: str, target: float) -> None:
    """`config` has the source `in` on the node `entry`, and a sink into `out.jsonl`."""
    peer_columns = (column for peer in bench.peers for column in (f"{peer.name} on a file", "Its time over ours"))
    table(caption, "Workload", "Events a second", "`cep run` on a file", *peer_columns)
    for workload in (catalog.written("brute_force", "auth", bench.events), catalog.unpaid(bench.events)):
        _, (on_file, *peers) = bench.race(workload, bench.peers, files=True)
        batches, expected = recorded(bench, workload)
        [ours] = in_turns(bench.runs, [partial(flood, bench, workload.rules, config, entry, batches, expected)])
        cells = (cell for it in peers for cell in (rate(bench.events, it), rounded(it["seconds"] / ours["seconds"])))
        judged = Target(target).judge(bench.events / ours["seconds"])
        row(f"`{workload.name}`", judged, rate(bench.events, on_file), *cells)


def flood(bench: Bench, rules: str, config: str, entry: str, batches: list[bytes], expected: bytes) -> Figures:
    """From the first request until the sink's file has the last match."""
    folder = fresh_folder("flood")
    (folder / "rules.cep").write_text(rules)
    out = folder / "out.jsonl"
    with running(bench.cep.cep, folder, config) as deployment:
        server, began = deployment.server(entry), time.perf_counter()
        for batch in batches:
            server.send(batch)
        # A network holds back its latest millisecond until a later event comes.
        server.send(b'{"type":"Unknown"}\n')
        last_but_few = len(expected) - sum(map(len, expected.splitlines(keepends=True)[-3:]))
        until("the sink has its matches", lambda: out.exists() and out.stat().st_size >= last_but_few)
        seconds = time.perf_counter() - began
        processes = deployment.children() if entry else {deployment.process.pid: ["serve"]}
        cpu = sum(cpu_seconds(pid) for pid, arguments in processes.items() if "serve" in arguments)
    if not expected.startswith(out.read_bytes()):
        sys.exit(f"THE MATCHES DIFFER between {out} and {bench.cep.output}")
    return {"seconds": seconds, "cpu": cpu}


class Steady:
    """Sends a batch every 10 ms. Its orders stay open, but for one that it pays at once, which is its match."""

    PERIOD = 0.01

    def __init__(self, server: Server, printed: IO[bytes], events_a_second: int) -> None:
        self.server, self.printed, self.size = server, printed, round(events_a_second * self.PERIOD)
        self.ids, self.began = itertools.count(), 0.0
        # By batch, the seconds from when it was due until its match was read.
        self.latencies: list[float] = []

    def orders(self, count: int, ms: int) -> bytes:
        return "".join([f'{{"type":"Order","ts":{ms},"id":{n}}}\n' for n in itertools.islice(self.ids, count)]).encode()

    def batches(self) -> Iterator[bytes]:
        for number in itertools.count():
            ms, paid = 1_700_000_000_000 + 10 * number, next(self.ids)
            pair = f'{{"type":"Order","ts":{ms},"id":{paid}}}\n'
            pair += f'{{"type":"Payment","ts":{ms},"id":{paid},"batch":{number}}}\n'
            yield pair.encode() + self.orders(self.size - 2, ms + 5)

    def read(self, count: int) -> None:
        for number, line in zip(range(count), self.printed):
            if json.loads(line)["fields"]["batch"] != number:
                return
            self.latencies.append(time.perf_counter() - self.began - number * self.PERIOD)

    def run(self, seconds: int, each_second: Callable[[int], object] = lambda _: None) -> None:
        count, each = round(seconds / self.PERIOD), round(1 / self.PERIOD)
        self.began, reader = time.perf_counter(), threading.Thread(target=self.read, args=(count,), daemon=True)
        reader.start()
        for number, batch in zip(range(count), self.batches()):
            time.sleep(max(0, self.began + number * self.PERIOD - time.perf_counter()))
            self.server.send(batch)
            if number % each == 0:
                each_second(number // each)
        reader.join(30)
        if len(self.latencies) != count:
            sys.exit(f"THE MATCH OF BATCH {len(self.latencies)} IS MISSING")


def percentile(figures: list[float], share: float) -> float:
    return sorted(figures)[min(len(figures) - 1, int(share * len(figures)))]
