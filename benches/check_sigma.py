#!/usr/bin/env python3
"""Checks `cep --sigma` against a checkout of SigmaHQ/sigma: its rules, its regression data, and pySigma's counts.

The last needs captures as flat JSON Lines, and PyPI's pySigma with its SQLite backend and its Sysmon and Windows pipelines.
"""

import argparse
import json
import re
import sqlite3
import subprocess
import sys
from collections import Counter
from importlib import import_module
from pathlib import Path

SYSMON = "Microsoft-Windows-Sysmon/Operational"


def matches(cep: str, rules: Path, inputs: list[Path], records: str = "") -> Counter[str]:
    """By the rules' ids."""
    command = [cep, "run", "--sort", "--sigma", str(rules), *(map(str, inputs) if inputs else "-")]
    found = subprocess.run(command, input=records, capture_output=True, text=True, check=True).stdout
    return Counter(json.loads(line)["meta"]["id"] for line in found.splitlines())


def compiles(cep: str, root: Path) -> bool:
    folders = [word for folder in sorted(root.glob("rules*")) for word in ("--sigma", str(folder))]
    ran = subprocess.run([cep, "check", *folders], capture_output=True, text=True, check=True)
    left_out = ran.stderr.splitlines()
    others = [line for line in left_out if "the placeholder" not in line]
    print(*others, ran.stdout.strip(), sep="\n")
    print(f"left out: {len(left_out) - len(others)} for a placeholder, {len(others)} otherwise")
    return not others


def regression(cep: str, root: Path) -> bool:
    """As by SigmaHQ's own runner, a sample passes with at least the matches that it names."""
    verdicts = Counter[bool]()
    for rule in sorted(root.glob("rules*/**/*.yml")):
        for info in re.findall(r"(?m)^regression_tests_path: (\S+)", rule.read_text()):
            for test in re.split(r"(?m)^\s+- name:", (root / info).read_text())[1:]:
                least, path = (re.findall(rf"(?m)^\s+{key}: (\S+)", test) for key in ("match_count", "path"))
                for sample in ((root / path[0]).with_suffix(ending) for ending in (".evtx", ".json")):
                    passes = matches(cep, rule, [sample]).total() >= int(least[0] if least else 1)
                    verdicts[passes] += 1
                    if not passes:
                        print(f"too few matches in {sample}")
    print(f"regression data: {verdicts[True]} samples pass, {verdicts[False]} fail")
    return not verdicts[False]


def table_of(records: list[dict[str, object]]) -> sqlite3.Connection:
    database = sqlite3.connect(":memory:")
    database.create_function("regexp", 2, lambda pattern, text: text is not None and bool(re.search(pattern, text)))
    rows = [{name.lower(): str(value) for name, value in it.items() if value is not None} for it in records]
    columns = ", ".join(f'"{name}" TEXT COLLATE NOCASE' for name in sorted({name for row in rows for name in row}))
    database.execute(f"CREATE TABLE logs ({columns})")
    for row in rows:
        names = ", ".join(f'"{name}"' for name in row)
        database.execute(f"INSERT INTO logs ({names}) VALUES ({', '.join('?' * len(row))})", list(row.values()))
    database.execute("CREATE INDEX by_id ON logs (EventID)")
    return database


def count_of(database: sqlite3.Connection, query: str) -> int:
    while True:
        try:
            return len(database.execute(query.replace("<TABLE_NAME>", "logs")).fetchall())
        except sqlite3.OperationalError as error:
            missing = re.fullmatch("no such column: (.*)", str(error))
            if not missing:
                raise
            database.execute(f'ALTER TABLE logs ADD COLUMN "{missing[1]}" TEXT')


def counts(cep: str, root: Path, captures: list[Path]) -> bool:
    lines = [line for path in captures for line in path.open() if json.loads(line).get("Channel") == SYSMON]
    ours, database = matches(cep, root / "rules/windows", [], "".join(lines)), table_of(list(map(json.loads, lines)))
    pipeline = import_module("sigma.pipelines.sysmon").sysmon_pipeline()
    pipeline += import_module("sigma.pipelines.windows").windows_logsource_pipeline()
    backend, verdicts = import_module("sigma.backends.sqlite").sqliteBackend(pipeline), Counter[str]()
    for path in sorted(root.glob("rules/windows/**/*.yml")):
        rules = import_module("sigma.collection").SigmaCollection.from_yaml(path.read_text())
        try:
            theirs = count_of(database, backend.convert(rules)[0])
        except import_module("sigma.exceptions").SigmaError:
            verdicts["that it cannot convert"] += 1
            continue
        own = ours[str(rules.rules[0].id)]
        verdicts["agree" if own == theirs else "differ"] += 1
        if own != theirs:
            print(f"{path}: {own} matches, and pySigma has {theirs}")
    print(f"pySigma, on {len(lines):,} events with {ours.total()} matches: {dict(verdicts)}")
    return not verdicts["differ"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("captures", type=Path, nargs="*", help="only their Sysmon events are used")
    parser.add_argument("--cep", default=str(Path(__file__).parent.parent / "target/release/cep"))
    given = parser.parse_args()
    passed = [compiles(given.cep, given.checkout), regression(given.cep, given.checkout)]
    passed += [counts(given.cep, given.checkout, given.captures)] if given.captures else []
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
