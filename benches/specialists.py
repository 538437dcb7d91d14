"""The sections beside programs that do one of our jobs: Sigma rules, reading JSON and SQL; and beside an earlier build."""

import json
import os
import random
import re
import shutil
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import catalog
from catalog import SCRATCH
from check_sigma import SYSMON
from engines import PEERS, Cep
from measure import Command, Figures, in_turns, reported, run, whole_process
from report import Target, rate, rounded, row, table, under
from sections import OTHER_OUTPUT, Bench, ratio

# By Sigma's taxonomy.
EVENT_IDS = {
    "process_creation": [1],
    "file_change": [2],
    "network_connection": [3],
    "sysmon_status": [4, 16],
    "process_termination": [5],
    "driver_load": [6],
    "image_load": [7],
    "create_remote_thread": [8],
    "raw_access_thread": [9],
    "process_access": [10],
    "file_event": [11],
    "registry_add": [12],
    "registry_delete": [12],
    "registry_event": [12, 13, 14],
    "registry_set": [13],
    "registry_rename": [14],
    "create_stream_hash": [15],
    "pipe_created": [17, 18],
    "wmi_event": [19, 20, 21],
    "dns_query": [22],
    "file_delete": [23],
    "process_tampering": [25],
    "file_executable_detected": [29],
    "sysmon_error": [255],
}
PROCESS_EVENTS = 200_000
QUERIES = {
    "count": "SELECT count(*) AS n FROM {}",
    "grouping": "SELECT host, count(*) AS n FROM {} GROUP BY host ORDER BY host",
    "`LIMIT`": "SELECT host, port FROM {} LIMIT 10",
}


def folder_of(name: str, rules: list[Path]) -> Path:
    folder = SCRATCH / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for rule in rules:
        shutil.copy(rule, folder)
    return folder


def written(name: str, text: str) -> Path:
    (SCRATCH / name).write_text(text)
    return SCRATCH / name


def rsigma_pipeline() -> Path:
    """Tells it which events each category has. JSON is YAML."""
    steps = [
        {
            "type": "add_condition",
            "conditions": {"EventID": ids if len(ids) > 1 else ids[0]},
            "rule_conditions": [{"type": "logsource", "category": category}],
        }
        for category, ids in EVENT_IDS.items()
    ]
    return written("sysmon.yml", json.dumps({"name": "sysmon", "transformations": steps}))


def pack(bench: Bench, checkout: Path, captures: list[Path], rsigma: str) -> None:
    every = sorted(checkout.glob("rules/windows/**/*.yml"))
    categories = {rule: "".join(re.findall(r"(?m)^\s+category: (\w+)", rule.read_text())) for rule in every}
    rules = [rule for rule in every if categories[rule] in EVENT_IDS]
    lines = [line for path in captures for line in path.open() if json.loads(line).get("Channel") == SYSMON]
    folder, events, cep = folder_of("pack", rules), written("sysmon.jsonl", "".join(lines)), bench.cep
    peer: Command = [rsigma, "engine", "eval", "--bloom-prefilter", "-r", folder, "-p", rsigma_pipeline(), "-e"]
    ours, theirs = in_turns(
        bench.runs,
        (
            partial(whole_process, [cep.cep, "run", "--sigma", folder, events], cep.output),
            partial(whole_process, [*peer, f"@{events}"], OTHER_OUTPUT),
        ),
    )
    found = Counter(json.loads(line)["meta"]["id"] for line in cep.output.open())
    other = Counter(json.loads(line)["rule_id"] for line in OTHER_OUTPUT.open())
    caption = f"{len(rules):,} Sigma rules on {len(lines):,} events, whole process:"
    table(caption, "Program", "Matches", "CPU seconds", "Seconds", "Memory", "Its CPU over ours")
    for name, matches, figures in ((cep.name, found, ours), ("rsigma", other, theirs)):
        costs = (rounded(figures["cpu"]), rounded(figures["seconds"]), f"{figures['megabytes']:,.0f} MB")
        row(
            name,
            f"{matches.total():,}",
            *costs,
            "" if figures is ours else Target(4).judge(ratio(figures, ours, "cpu")),
        )
    if found != other:
        print(f"\nTHE MATCHES DIFFER: only we have {dict(found - other)}, and only it has {dict(other - found)}")
    processes = [line for line in lines if json.loads(line)["EventID"] == 1]
    more_sigma(cep, bench.runs, [rule for rule in rules if categories[rule] == "process_creation"], processes)


def more_sigma(cep: Cep, runs: int, rules: list[Path], lines: list[str]) -> None:
    """The captures have few process events, so they are repeated. Each copy of a command line ends differently."""

    def copy(number: int) -> str:
        record = json.loads(lines[number % len(lines)])
        return json.dumps(record | {"CommandLine": f"{record.get('CommandLine')} {number}"}) + "\n"

    many, one = written("processes.jsonl", "".join(map(copy, range(PROCESS_EVENTS)))), written("one.jsonl", copy(0))
    random.Random(1).shuffle(rules)

    def without_loading(folder: Path) -> Figures:
        whole, loading = (whole_process([cep.cep, "run", "--sigma", folder, it], cep.output) for it in (many, one))
        return {"cpu": whole["cpu"] - loading["cpu"]}

    few, more = in_turns(runs, (partial(without_loading, folder_of(f"pack-{n}", rules[:n])) for n in (100, 1000)))
    table(f"CPU seconds for {PROCESS_EVENTS:,} process events, loading aside:", "100 rules", "1,000 rules", "Growth")
    row(rounded(few["cpu"]), rounded(more["cpu"]), under(2).judge(ratio(more, few, "cpu")))


def decoding(bench: Bench, prefix: Path) -> None:
    peer, library = SCRATCH / "simdjson", prefix.absolute() / "lib"
    flags = [
        "-std=c++17",
        "-O3",
        "-march=native",
        "-DNDEBUG",
        f"-I{prefix}/include",
        f"-L{library}",
        f"-Wl,-rpath,{library}",
    ]
    run([os.environ.get("CXX", "c++"), *flags, PEERS / "simdjson.cpp", "-lsimdjson", "-o", peer], SCRATCH / "stdout")
    table("Records a second that one thread decodes:", "Stream", "`cep`", "simdjson", "Our time over its")
    for workload in (catalog.named(bench.events)[name] for name in ("brute_force", "wide")):
        commands: list[Command] = [
            [bench.cep.engine, "--decode", *workload.arguments()],
            [peer, workload.stream_file(), workload.name],
        ]
        ours, theirs = in_turns(bench.runs, (partial(reported, command) for command in commands))
        if ours["events"] != theirs["events"]:
            sys.exit(f"{workload.name}: THE COUNTS OF RECORDS DIFFER")
        row(
            f"`{workload.stream}`",
            *(rate(workload.events, it) for it in (ours, theirs)),
            under(1.5).judge(ratio(ours, theirs)),
        )


def sql(bench: Bench, duckdb: str) -> None:
    stream, cep = catalog.named(bench.events)["brute_force"].stream_file(), bench.cep
    table("CPU seconds for a query of `auth`:", "Query", "`cep sql`", "DuckDB", "Ours over its")
    for name, query in QUERIES.items():
        ours, theirs = in_turns(
            bench.runs,
            (
                partial(whole_process, [cep.cep, "sql", query.format("events"), stream, "--output", "csv"], cep.output),
                partial(whole_process, [duckdb, "-csv", "-c", query.format(f"read_json('{stream}')")], OTHER_OUTPUT),
            ),
        )
        if cep.output.read_text().split() != OTHER_OUTPUT.read_text().split():
            sys.exit(f"{name}: THE ANSWERS DIFFER between {cep.output} and {OTHER_OUTPUT}")
        row(name, rounded(ours["cpu"]), rounded(theirs["cpu"]), under(2).judge(ratio(ours, theirs, "cpu")))


def earlier(bench: Bench, folder: Path) -> None:
    """The regexes of `regexes` type its records, which is part of decoding, so that one is timed from file to file."""
    old = Cep(folder / "cep", folder / "engine", folder / "latency")
    table("Events a second, beside the earlier build:", "Workload", "Now", "Earlier", "Its time over ours")
    for workload in (
        catalog.named(bench.events)[name] for name in ("distinct", "across_steps", "live_keys", "regexes")
    ):
        method = Cep.file_to_file if workload.name == "regexes" else Cep.alone
        jobs = (
            partial(method, it, workload, output=output)
            for it, output in ((bench.cep, Cep.output), (old, OTHER_OUTPUT))
        )
        ours, theirs = in_turns(bench.runs, jobs)
        if Cep.output.read_bytes() != OTHER_OUTPUT.read_bytes():
            sys.exit(f"{workload.name}: THE MATCHES DIFFER between {Cep.output} and {OTHER_OUTPUT}")
        row(
            f"`{workload.name}`",
            *(rate(workload.events, it) for it in (ours, theirs)),
            Target(3).judge(ratio(theirs, ours)),
        )
