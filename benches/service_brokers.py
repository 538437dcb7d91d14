"""The measurements of sources that read from a broker. They need mosquitto, its clients, and kcat."""

import json
import re
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import catalog
from deployment import Server, free_address, fresh_folder, running, until
from measure import Figures, in_turns
from report import Target, rate, rounded, row, table
from sections import Bench
from service_load import SOURCE, flood, recorded

TOP = 'rules = ["rules.cep"]\nhttp = "127.0.0.1:0"\n[sinks.out]\nfile = "out.jsonl"\n'
# One `mosquitto_pub` has only so many packet ids.
BURSTS, BURST = 4, 50_000
MESSAGES = BURSTS * BURST
HOT = "event Reading { topic: string, celsius: float }  rule Hot { match Reading(celsius > 99)  by topic }"
# The mock cluster makes four partitions for each topic, and keeps 5 MB of each.
PARTITIONS, PARTITION_BYTES = 4, 3_500_000


@contextmanager
def serving(command: list[str], folder: Path, sign: str) -> Iterator[str]:
    """Gives the line of its log that has the sign of its being ready."""
    log = folder / "broker.log"
    with log.open("w") as file, subprocess.Popen(command, cwd=folder, stdout=file, stderr=file) as process:
        try:
            yield until(f"{command[0]} is up", lambda: re.search(f".*{sign}.*\n", log.read_text())).group().strip()
        finally:
            process.kill()


def stored(server: Server) -> int:
    return int(server.ask("GET", "/v1/status")["nodes"][0]["sources"][0]["records"])


class Mosquitto:
    def __init__(self, folder: Path, address: str) -> None:
        self.folder, self.address = folder, address
        self.flags = ["-h", "127.0.0.1", "-p", address.split(":")[1], "-q", "1", "-t", "rooms/lab"]

    def publish(self) -> None:
        lines = "".join(f'{{"celsius":{number % 900 / 10}}}\n' for number in range(BURST)).encode()
        for _ in range(BURSTS):
            subprocess.run(["mosquitto_pub", *self.flags, "-l"], input=lines, check=True)

    def theirs(self, is_backlog: bool) -> float:
        command = ["mosquitto_sub", *self.flags, "-c", "-i", "peer"]
        subprocess.run([*command, "-E"], check=True)
        if is_backlog:
            self.publish()
        began = time.perf_counter()
        with subprocess.Popen([*command, "-C", str(MESSAGES)], stdout=subprocess.DEVNULL):
            if not is_backlog:
                self.publish()
        return time.perf_counter() - began

    def ours(self, cep: Path, is_backlog: bool) -> float:
        (self.folder / "rules.cep").write_text(HOT)
        config = f'{TOP}[sources.in]\nmqtt = {{ url = "mqtt://{self.address}", topic = "rooms/#" }}'
        with running(cep, self.folder, config) as deployment:
            deployment.server()
            time.sleep(0.5)
        (self.folder / "state/http.address").unlink(missing_ok=True)
        if is_backlog:
            self.publish()
        began = time.perf_counter()
        with running(cep, self.folder, config) as deployment:
            server = deployment.server()
            if not is_backlog:
                self.publish()
            if until("all are stored", lambda: (count := stored(server)) >= MESSAGES and count) != MESSAGES:
                sys.exit("SOME MESSAGES WERE STORED TWICE")
            return time.perf_counter() - began


def mqtt(bench: Bench) -> None:
    def once(is_ours: bool, is_backlog: bool) -> Figures:
        folder, address = fresh_folder("mqtt"), free_address()
        config = f"listener {address.split(':')[1]} 127.0.0.1\nallow_anonymous true\nmax_queued_messages 0\n"
        (folder / "conf").write_text(config)
        with serving(["mosquitto", "-c", "conf"], folder, "running"):
            broker = Mosquitto(folder, address)
            return {"seconds": broker.ours(bench.cep.cep, is_backlog) if is_ours else broker.theirs(is_backlog)}

    table(f"{MESSAGES:,} messages of one reading, at QoS 1:", "Messages", "Stored", "`mosquitto_sub`", "Ours over its")
    for name, is_backlog in (("as they are published", False), ("from a backlog", True)):
        ours, theirs = in_turns(bench.runs, [partial(once, is_ours, is_backlog) for is_ours in (True, False)])
        row(name, rate(MESSAGES, ours), rate(MESSAGES, theirs), Target(0.5).judge(theirs["seconds"] / ours["seconds"]))


def produce(servers: str, batches: list[bytes]) -> list[str]:
    """Gives the topics. Events go round the partitions, but those of one time stay together, and so in order."""
    topics = [f"events{number}" for number in range(sum(map(len, batches)) // (PARTITIONS * PARTITION_BYTES) + 1)]
    shares, turn, last = defaultdict(list), 0, None
    for line in b"".join(batches).splitlines(keepends=True):
        ts = json.loads(line)["ts"]
        turn, last = turn + (ts != last), ts
        shares[divmod(turn % (PARTITIONS * len(topics)), PARTITIONS)].append(line)
    for (topic, partition), lines in shares.items():
        command = ["kcat", "-b", servers, "-P", "-t", topics[topic], "-p", str(partition)]
        subprocess.run(command, input=b"".join(lines), check=True)
    return topics


def drain(bench: Bench, rules: str, source: str, expected: bytes) -> Figures:
    """From the start of the process until the sink's file has the last match."""
    folder = fresh_folder("kafka")
    (folder / "rules.cep").write_text(rules)
    out, began = folder / "out.jsonl", time.perf_counter()
    with running(bench.cep.cep, folder, TOP + SOURCE.replace("http = true", source)):
        last_but_few = len(expected) - sum(map(len, expected.splitlines(keepends=True)[-3:]))
        until("the sink has its matches", lambda: out.exists() and out.stat().st_size >= last_but_few)
        seconds = time.perf_counter() - began
    if not expected.startswith(out.read_bytes()):
        sys.exit(f"THE MATCHES DIFFER between {out} and {bench.cep.output}")
    return {"seconds": seconds}


def kafka(bench: Bench) -> None:
    columns = ["Workload", "Partitions", "From Kafka", "By HTTP", "Kafka over HTTP"]
    table("A backlog of one event in each message:", *columns, *(f"Over {peer.name}'s" for peer in bench.peers))
    mock = ["kcat", "-b", "unused", "-X", "test.mock.num.brokers=3", "-C", "-t", "idle"]
    for workload in (catalog.written("brute_force", "auth", bench.events), catalog.unpaid(bench.events)):
        _, (_, *peers) = bench.race(workload, bench.peers, files=True)
        batches, expected = recorded(bench, workload)
        with serving(mock, fresh_folder("cluster"), "replaced with") as line:
            topics = produce(line.split()[-1], batches)
            source = f'kafka = {{ url = "{line.split()[-1]}", topic = {json.dumps(topics)} }}'
            ways = [partial(drain, bench, workload.rules, source, expected)]
            ways.append(partial(flood, bench, workload.rules, TOP + SOURCE, "", batches, expected))
            ours, by_http = in_turns(bench.runs, ways)
        rates = (rate(bench.events, figures) for figures in (ours, by_http))
        judged = Target(0.5).judge(by_http["seconds"] / ours["seconds"])
        over_peers = (rounded(peer["seconds"] / ours["seconds"]) for peer in peers)
        row(f"`{workload.name}`", str(PARTITIONS * len(topics)), *rates, judged, *over_peers)
