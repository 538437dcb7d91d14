"""The measurements of one `cep serve`."""

from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from deployment import Deployment, fresh_folder, resident_megabytes, running
from measure import Figures, in_turns
from report import rounded, row, table, under
from sections import Bench
from service_load import BATCH, PAID, SOURCE, Steady, percentile, throughput

CONFIG = f'rules = ["rules.cep"]\nhttp = "127.0.0.1:0"\n{SOURCE}'
STEADY_RATE = 50_000


def intake(bench: Bench) -> None:
    caption = f"Batches of {BATCH:,} over one connection, each stored before it is answered:"
    throughput(bench, caption, CONFIG + '[sinks.out]\nfile = "out.jsonl"', "", 500_000)


@contextmanager
def steadily(bench: Bench, name: str) -> Iterator[tuple[Deployment, Steady]]:
    """Each order is open for a second."""
    folder = fresh_folder(name)
    (folder / "rules.cep").write_text(PAID.replace("WINDOW", "1s"))
    with running(bench.cep.cep, folder, CONFIG) as deployment:
        yield deployment, Steady(deployment.server(), deployment.printed(), STEADY_RATE)


def latency(bench: Bench) -> None:
    def once() -> Figures:
        with steadily(bench, "latency") as (_, load):
            load.run(30)
        return {str(share): 1e3 * percentile(load.latencies, share) for share in (0.5, 0.99, 1.0)}

    [ms] = in_turns(bench.runs, [once])
    table(f"Milliseconds from request to match, at {STEADY_RATE:,} events a second for 30 s:", "p50", "p99", "Longest")
    row(rounded(ms["0.5"]), under(50).judge(ms["0.99"]), rounded(ms["1.0"]))


def endurance(bench: Bench) -> None:
    memory: list[float] = []
    disk: list[float] = []
    with steadily(bench, "endurance") as (deployment, load):

        def sample(_: int) -> None:
            memory.append(resident_megabytes(deployment.process.pid))
            disk.append((deployment.folder / "state" / "store.redb").stat().st_size / 1e6)

        load.run(20 * 60, sample)
    columns = ("Minutes", "Median memory", "Most", "Median store", "Most")
    table(f"Megabytes at {STEADY_RATE:,} events a second, sampled each second:", *columns)
    for minute in range(0, 20, 5):
        stretches = (samples[60 * minute : 60 * (minute + 5)] for samples in (memory, disk))
        row(f"{minute} to {minute + 5}", *(rounded(of(stretch)) for stretch in stretches for of in (median, max)))
