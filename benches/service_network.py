"""The measurements of networks, which `cep up` starts with real brokers."""

import json
import re
import resource
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from statistics import median

import catalog
from deployment import Deployment, Server, free_address, fresh_folder, resident_megabytes, running, until
from measure import in_turns
from report import Target, rounded, row, table, under
from sections import Bench
from service_load import PAID, SOURCE, Steady, flood, recorded, throughput

CHAIN = f'rules = ["rules.cep"]\n[nodes]\nhub = {{}}\nedge = {{ parent = "hub" }}\n{SOURCE}node = "edge"\n'
OPEN_ATTEMPTS = 100_000
MOVES = 10
SUBSCRIBERS = 1000


def chain(bench: Bench) -> None:
    """Units begin on the root, and so much friction keeps them there."""
    config = f'{CHAIN}[sinks.out]\nnode = "hub"\nfile = "out.jsonl"\n[placement]\nfriction = 1e9\n'
    throughput(bench, "Events enter at one node, and all cross to the rule on the other:", config, "edge", 200_000)


def node(bench: Bench) -> None:
    """A network of one node should cost what one process does."""
    ends = f'{SOURCE}[sinks.out]\nfile = "out.jsonl"\n'
    configs = [('http = "127.0.0.1:0"\n', ""), ("[nodes.hub]\n", "hub")]
    table("CPU seconds, from the start until the last match:", "Workload", "One process", "One node", "Ratio")
    for workload in catalog.common(bench.events):
        stream = recorded(bench, workload)
        runs = [
            partial(flood, bench, workload.rules, f'rules = ["rules.cep"]\n{config}{ends}', entry, *stream)
            for config, entry in configs
        ]
        alone, ours = (figures["cpu"] for figures in in_turns(bench.runs, runs))
        row(f"`{workload.name}`", rounded(alone), rounded(ours), under(1.2).judge(ours / alone))


def subscribers(bench: Bench) -> None:
    """The new ones ask at each node in turn, for an order that is sent to a leaf once they have been answered."""
    parents = {"a": "hub", "b": "hub", "a1": "a", "a2": "a", "b1": "b", "b2": "b"}
    nodes = ["hub", *parents]
    config = 'rules = ["rules.cep"]\n[nodes]\nhub = {}\n'
    config += "".join(f'{name} = {{ parent = "{parent}" }}\n' for name, parent in parents.items())
    config += '[sources.in]\nnode = "a1"\nhttp = true\nlateness = "0s"\n'
    folder = fresh_folder("subscribers")
    seconds: list[float] = []
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    (folder / "rules.cep").write_text(PAID.replace("WINDOW", "1s"))
    with running(bench.cep.cep, folder, config) as deployment, ExitStack() as stack:

        def subscribe(number: int) -> HTTPResponse:
            connection = stack.enter_context(closing(HTTPConnection(*addresses[number % len(nodes)], timeout=30)))
            connection.request("POST", "/v1/subscribe", f"Order(id == {number})")
            return connection.getresponse()

        servers = [deployment.server(name) for name in nodes]
        addresses = [(it.connection.host, it.connection.port) for it in servers]
        waiting = [subscribe(number) for number in range(SUBSCRIBERS)]
        for number in range(SUBSCRIBERS, SUBSCRIBERS + 3 * len(nodes)):
            began, answer = time.perf_counter(), subscribe(number)
            servers[nodes.index("a1")].send(f'{{"type":"Order","ts":{time.time():.6f},"id":{number}}}\n'.encode())
            first = next(json.loads(line) for line in answer if b'"rule"' in line)
            seconds.append(time.perf_counter() - began)
            if first["fields"]["event"]["id"] != number:
                sys.exit(f"SUBSCRIBER {number} HAS GOT {first}")
    table(f"Milliseconds to a new subscriber's first match, beside {len(waiting):,} others:", "Median", "Longest")
    row(rounded(1e3 * median(seconds)), under(1000).judge(1e3 * max(seconds)))


def send_unit(server: Server, unit: str, node: str) -> None:
    server.ask("POST", "/v1/moves", json.dumps({"unit": unit, "node": node, "pin": True}).encode())


def move(bench: Bench) -> None:
    """The rule changes sides every three seconds, while it has a match every 10 ms."""
    folder, nodes = fresh_folder("move"), ("hub", "edge")
    (folder / "rules.cep").write_text(PAID.replace("WINDOW", "1h"))
    with running(bench.cep.cep, folder, CHAIN) as deployment:
        hub, load = deployment.server("hub"), Steady(deployment.server("edge"), deployment.printed(), 300)
        send_unit(hub, "Paid", "hub")
        load.server.send(load.orders(OPEN_ATTEMPTS, 1_699_999_999_000))
        load.run(3 * (MOVES + 1), lambda at: None if at % 3 else send_unit(hub, "Paid", nodes[at // 3 % 2]))
        moves = [it for node in hub.ask("GET", "/v1/status")["nodes"] for it in node["moves"] if "Paid" in it["units"]]
    sizes = [it["state_bytes"] for it in moves if it["state_bytes"] > OPEN_ATTEMPTS]
    if len(sizes) < MOVES:
        sys.exit(f"only {len(sizes)} of {MOVES} moves were made with the open attempts")
    longest = [1e3 * max(load.latencies[300 * turn : 300 * (turn + 1)]) for turn in range(1, MOVES + 1)]
    columns = ("State", "Usual latency", "Longest around a move, median", "Longest of all")
    table(f"Milliseconds from request to match through {MOVES} moves of {OPEN_ATTEMPTS:,} open attempts:", *columns)
    usual, state = rounded(1e3 * median(load.latencies)), f"{rounded(median(sizes) / 1e6)} MB"
    row(state, usual, rounded(median(longest)), under(250).judge(max(longest)))


def idle(bench: Bench) -> None:
    folder = fresh_folder("idle")
    (folder / "rules.cep").write_text(PAID.replace("WINDOW", "1h"))
    table("Resident megabytes after a minute without events:", "Process", "Memory")
    with running(bench.cep.cep, folder, CHAIN) as deployment:
        deployment.server("edge")
        time.sleep(60)
        for pid, arguments in deployment.children().items():
            row("node" if "serve" in arguments else "broker", rounded(resident_megabytes(pid)))


def uplink_bytes(monitor: str) -> int:
    """What a broker and its parent have sent each other."""
    leaves = Server(monitor).ask("GET", "/leafz")["leafs"]
    return sum(leaf["in_bytes"] + leaf["out_bytes"] for leaf in leaves if leaf["is_spoke"])


def quiet(bench: Bench) -> None:
    """The rule runs at a site that takes 10,000 orders a second, of which none is paid."""
    folder, monitor, counts = fresh_folder("quiet"), free_address(), []
    (folder / "rules.cep").write_text(PAID.replace("WINDOW", "1s"))
    with running(bench.cep.cep, folder, CHAIN.replace("parent", f'monitor = "{monitor}", parent')) as deployment:
        load, began = Steady(deployment.server("edge"), deployment.printed(), 0), time.monotonic()
        for number in range(9001):
            time.sleep(max(0, began + number * load.PERIOD - time.monotonic()))
            load.server.send(load.orders(100, 1_700_000_000_000 + 10 * number))
            if number in (6000, 9000):
                counts.append(uplink_bytes(monitor))
    table("A busy site with nothing to report, after a minute:", "Link", "Bytes a second")
    row("both ways", under(100).judge((counts[1] - counts[0]) / 30))


class Buildings:
    """A copy of the example, whose brokers are monitored."""

    def __init__(self, name: str) -> None:
        self.folder = fresh_folder(name)
        for file in ("rules.cep", "readings.py", "network.toml"):
            shutil.copy(catalog.ROOT / "examples" / "buildings" / file, self.folder)
        self.monitors: list[str] = []
        self.config = re.sub(r"(?m)^(\w+ = \{)(?= parent)", self.monitored, (self.folder / "network.toml").read_text())

    def monitored(self, node: re.Match[str]) -> str:
        self.monitors.append(free_address())
        return f'{node[1]} monitor = "{self.monitors[-1]}",'

    def link_bytes(self) -> int:
        return sum(map(uplink_bytes, self.monitors))

    def simulated(self, cep: Path) -> dict[str, int]:
        subprocess.run([sys.executable, "readings.py"], cwd=self.folder, check=True)
        command: list[str | Path] = [cep, "sim", "network.toml", "--report", "report.json"]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        shutil.rmtree(self.folder / "data")
        return dict(json.loads((self.folder / "report.json").read_text())["link_bytes"])


def gather_on_hub(deployment: Deployment) -> None:
    hub = deployment.server("hub")

    def units_of(is_hub: bool) -> set[str]:
        nodes = hub.ask("GET", "/v1/status")["nodes"]
        return {unit["name"] for node in nodes if (node["name"] == "hub") == is_hub for unit in node["units"]}

    until("all nodes answer", lambda: all(node["generation"] for node in hub.ask("GET", "/v1/status")["nodes"]))
    for unit in units_of(True) | units_of(False):
        send_unit(hub, unit, "hub")
    until("all units are on the hub", lambda: not units_of(False))


def savings(bench: Bench) -> None:
    """Two networks run side by side for ten minutes. In one, all units are pinned to the root."""
    central, placed = networks = Buildings("central"), Buildings("placed")
    predicted = placed.simulated(bench.cep.cep)
    with ExitStack() as stack:
        pinned, _ = (stack.enter_context(running(bench.cep.cep, it.folder, it.config)) for it in networks)
        gather_on_hub(pinned)
        # Both begin in the same second, and so have the same events.
        time.sleep(1.1 - time.time() % 1)
        for network in networks:
            stack.enter_context(subprocess.Popen([sys.executable, network.folder / "readings.py", "--live"]))
        counts = []
        for _ in range(2):
            time.sleep(300)
            counts.append([network.link_bytes() for network in networks])
        time.sleep(15)
    found = [(network.folder / "alerts.jsonl").read_bytes() for network in (central, placed)]
    if not found[0] or found[0] != found[1]:
        sys.exit(f"THE MATCHES DIFFER between {central.folder} and {placed.folder}")
    on_root, as_placed = (late - early for early, late in zip(*counts))
    foreseen = predicted["placed"] + predicted["control"]
    table("Bytes on all links in the last five of ten minutes:", "By", "All on the root", "As placed", "Times less")
    for by, before, after in (("the simulator", predicted["central"], foreseen), ("`/leafz`", on_root, as_placed)):
        row(by, f"{before:,}", f"{after:,}", Target(100).judge(before / after))
    print(
        f"\nAs placed, one figure over the other: {under(1.5).judge(max(foreseen, as_placed) / min(foreseen, as_placed))}"
    )
