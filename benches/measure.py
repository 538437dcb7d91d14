"""Runs commands in turns, and takes the medians of what they measure."""

import json
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from catalog import SCRATCH

Command = Sequence[str | Path]
Figures = dict[str, float]


def run(command: Command, output: Path) -> None:
    with output.open("w") as out:
        done = subprocess.run(command, stdout=out, stderr=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(f"{done.stderr}exit code {done.returncode} from {shlex.join(map(str, command))}")


def reported(command: Command) -> Figures:
    """The figures of a command that times itself, and prints them as a JSON object among any logging."""
    output = SCRATCH / "stdout"
    run(command, output)
    [report] = (line for line in output.read_text().splitlines() if line.startswith("{"))
    return {name: figure for name, figure in json.loads(report).items() if figure is not None}


def whole_process(command: Command, output: Path) -> Figures:
    """Wall time, CPU time and peak memory. GNU time asks for the last, or this process's would count."""
    memory = SCRATCH / "kibibytes"
    began = time.perf_counter()
    run(["/usr/bin/time", "-f", "%M %U %S", "-o", memory, *command], output)
    seconds, (kibibytes, user, system) = time.perf_counter() - began, map(float, memory.read_text().split())
    return {"seconds": seconds, "megabytes": kibibytes * 1024 / 1e6, "cpu": user + system}


def in_turns(runs: int, jobs: Iterable[Callable[[], Figures]]) -> list[Figures]:
    """Each job's medians. Taking turns lets a busy spell of the machine fall on all of them."""
    jobs = list(jobs)
    rounds = [[job() for job in jobs] for _ in range(runs)]
    return [{name: statistics.median(each[name] for each in job) for name in job[0]} for job in zip(*rounds)]
