"""Writes made-up readings for the sources of network.toml."""

import argparse
import json
import random
import time
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

BEGINNING = 1_772_438_400  # 2026-03-02T08:00:00Z
ROOMS = 80

Record = dict[str, object]


def address(rng: random.Random) -> str:
    return f"198.18.{rng.randrange(256)}.{rng.randrange(256)}"


def second_of(number: int, second: int, rng: random.Random) -> Iterator[Record]:
    """What one building reports in one second. Each has its troubles at times of its own."""
    phase = (second + 50 * number) % 600
    for room in range(ROOMS):
        heat = 15 if room == number and phase < 100 else 0
        yield {"type": "Temperature", "room": room, "celsius": round(rng.gauss(21 + heat, 0.5), 1)}
    for _ in range(15):
        yield {"type": "Motion", "room": rng.randrange(ROOMS)}
    yield {"type": "Door", "room": rng.randrange(ROOMS), "forced": phase == 300}
    for _ in range(4):
        is_high = rng.random() < (0.9 if 200 <= phase < 215 else 0.03)
        yield {"type": "Power", "kw": round(rng.uniform(91, 120) if is_high else rng.uniform(40, 80), 1)}
    for _ in range(100):
        port = rng.choice([53, 80, 443, 443, 443])
        yield {"type": "Connection", "address": address(rng), "port": port, "bytes": rng.randrange(60, 90_000)}
    if rng.random() < 0.1 or phase == 400:
        yield {"type": "Badge", "person": 0 if phase == 400 else 1000 * number + rng.randrange(1, 200)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minutes", type=int, nargs="?", default=10)
    parser.add_argument("--live", action="store_true", help="date them now, and write each second's as it ends")
    options, folder = parser.parse_args(), Path(__file__).parent
    sources = tomllib.loads((folder / "network.toml").read_text())["sources"]
    sites = {name: random.Random(number) for number, name in enumerate(sources) if name != "grid"}
    beginning = int(time.time()) if options.live else BEGINNING
    (folder / "data").mkdir(exist_ok=True)
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / source["file"]).open("w")) for name, source in sources.items()}
        for second in range(60 * options.minutes):
            now = beginning + second
            if options.live:
                time.sleep(max(0, now + 1 - time.time()))
            for number, (site, rng) in enumerate(sites.items()):
                for at, record in enumerate(second_of(number, second, rng)):
                    print(json.dumps({"ts": now * 1000 + 4 * at, "site": site, **record}), file=files[site])
            if second % 2 == 0:
                site = list(sites)[(210 - second) % 600 // 50 if second % 10 == 0 else second % len(sites)]
                print(json.dumps({"ts": now, "type": "Shortage", "site": site, "percent": 10}), file=files["grid"])
            if second % 20 == 0:
                threat = {"ts": now, "type": "Threat", "address": address(random.Random(second))}
                print(json.dumps(threat), file=files["grid"])
            for file in files.values():
                file.flush()


if __name__ == "__main__":
    main()
