"""The console with 3,000 rules and a million matches, on one service and on 100 nodes."""

import json
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from statistics import median

from deployment import Server, fresh_folder, running, until
from measure import Figures, in_turns
from report import rounded, row, table
from sections import Bench
from service_load import BATCH

RULES, MATCHES, SITES = 3_000, 1_000_000, 100
BEGINNING_MS, LAST = 1_700_000_000_000, "2023-11-14T22:29:59.999Z"
TEXT = "event Login { ts: time, site: int, host: int, user: string, ok: bool }\n" + "".join(
    f"rule R{n} {{ match Login(site == {n % SITES} and host == {n} and not ok) -> Login(site == {n % SITES} and "
    f"host == {n} and ok)  by user  within 1m  emit {{ user }} }}\n"
    for n in range(RULES)
)
SOURCE = 'http = true, clock = "event", lateness = "0s"'
SINK = '[sinks]\nout = { file = "out.jsonl"NODE }\n'
ALONE = f'http = "127.0.0.1:0"\nsources.in = {{ {SOURCE} }}\n' + SINK.replace("NODE", "")
NETWORK = (
    "[nodes]\nn0 = {}\n"
    + "".join(f'n{n} = {{ parent = "n{(n - 1) // 10}" }}\n' for n in range(1, SITES))
    + "[sources]\n"
    + "".join(f's{n} = {{ node = "n{n}", {SOURCE}, provides = {{ site = {n} }} }}\n' for n in range(SITES))
    + SINK.replace("NODE", ', node = "n0"')
)
PAGES = {
    "Now": "/",
    "the list of rules": "/rules",
    "one rule": "/rules/R7",
    "`why` for a key": "/rules/R7/why?key=u999007",
    "the latest matches": "/matches",
    "a search by rule": "/matches?rule=R7",
    "a search for the oldest match's key": "/matches?key=u0",
    "a search for text that no match has": "/matches?text=nobody",
}


def logins(numbers: range) -> bytes:
    """The two events of each of these matches."""
    line = '{{"type":"Login","ts":{},"site":{},"host":{},"user":"u{}","ok":{}}}\n'
    pairs = ((n, ok) for n in numbers for ok in ("false", "true"))
    return "".join(line.format(BEGINNING_MS + n, n % SITES, n % RULES, n, ok) for n, ok in pairs).encode()


def end(site: int) -> bytes:
    """It takes its source past all matches."""
    return json.dumps({"type": "Login", "ts": BEGINNING_MS + MATCHES + 1000, "site": site, "host": -1}).encode()


def load(server: Server, path: str, after: float = 0) -> float:
    time.sleep(after)
    began = time.perf_counter()
    server.fetch("GET", path)
    return 1e3 * (time.perf_counter() - began)


def times(server: Server) -> Figures:
    """Medians of five loads, which are far enough apart for each to ask the nodes anew."""

    def of(paths: list[str]) -> float:
        return median(load(server, path, after=1.1) for path in paths)

    unopened = [f"/matches/{it['id']}" for it in server.ask("GET", "/v1/matches?limit=5")["matches"]]
    figures = {name: of([path] * 5) for name, path in PAGES.items()}
    figures["a match, when it is first opened"] = of(unopened)
    if not all(server.ask("GET", f"/v1{path}")["events"] for path in unopened):
        sys.exit("THE EVENTS OF A MATCH ARE MISSING")
    return figures | {"the network, or the node": of(["/network"] * 5)}


def has_all(server: Server) -> Callable[[], bool]:
    def check() -> bool:
        time.sleep(0.1)
        return bool(server.ask("GET", f"/v1/matches?limit=1&since={LAST}")["matches"])

    return check


def alone(bench: Bench, batches: list[bytes], viewers: int, is_timed: bool = False) -> Figures:
    folder, done = fresh_folder("console"), threading.Event()
    (folder / "rules.cep").write_text(TEXT)

    def view(server: Server, path: str) -> None:
        while not done.wait(2):
            load(server, path)

    with running(bench.cep.cep, folder, 'rules = ["rules.cep"]\n' + ALONE) as deployment:
        threads = [threading.Thread(target=view, args=(deployment.server(), it)) for it in [*PAGES.values()][:viewers]]
        server, began = deployment.server(), time.perf_counter()
        for thread in threads:
            thread.start()
        for batch in [*batches, end(0) + b"\n"]:
            server.send(batch)
        until("all matches are there", has_all(server))
        seconds = time.perf_counter() - began
        done.set()
        for thread in threads:
            thread.join()
        return times(server) if is_timed else {"seconds": seconds}


def network(bench: Bench) -> Figures:
    folder = fresh_folder("console")
    (folder / "rules.cep").write_text(TEXT)
    with running(bench.cep.cep, folder, 'rules = ["rules.cep"]\n' + NETWORK) as deployment:
        for site in range(SITES):
            batch = logins(range(site, MATCHES, SITES)) + end(site)
            deployment.server(f"n{site}").ask("POST", f"/v1/sources/s{site}", batch)
        until("all matches are there", has_all(deployment.server("n0")))
        return times(deployment.server(f"n{SITES - 1}"))


def console(bench: Bench) -> None:
    batches = [logins(range(at, at + BATCH // 2)) for at in range(0, MATCHES, BATCH // 2)]
    unseen, seen = in_turns(bench.runs, [partial(alone, bench, batches, viewers) for viewers in (0, len(PAGES))])
    table("Seconds to find and deliver the matches:", "Unseen", f"With {len(PAGES)} pages open", "Ratio")
    row(*map(rounded, (unseen["seconds"], seen["seconds"], seen["seconds"] / unseen["seconds"])))
    one, many = alone(bench, batches, 0, is_timed=True), network(bench)
    table("Milliseconds for a page:", "Page", "One service", f"A leaf of {SITES} nodes")
    for name in one:
        row(name, rounded(one[name]), rounded(many[name]))
