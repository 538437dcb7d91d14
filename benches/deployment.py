"""Services and networks that run for as long as a measurement does."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import IO, Any, TypeVar

from catalog import SCRATCH

PATIENCE = 120
# Between those that `cep up` picks and those that the system hands out.
PORTS = iter(range(30_000, 32_768))
T = TypeVar("T")


def until(what: str, found: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (result := found()):
        if time.monotonic() > deadline:
            sys.exit(f"waited in vain until {what}")
        time.sleep(0.005)
    return result


def fresh_folder(name: str) -> Path:
    folder = SCRATCH / "services" / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def free_address() -> str:
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(PORTS))):
            return f"127.0.0.1:{port}"


def resident_megabytes(pid: int, figure: str = "VmRSS") -> float:
    """With `VmHWM`, the most so far."""
    [line] = (line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(figure))
    return int(line.split()[1]) * 1024 / 1e6


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


class Server:
    def __init__(self, address: str) -> None:
        self.connection = HTTPConnection(address, timeout=PATIENCE)

    def fetch(self, method: str, path: str, body: bytes = b"") -> bytes:
        self.connection.request(method, path, body)
        answer = self.connection.getresponse()
        if answer.status != 200:
            sys.exit(f"{path} answered {answer.status}: {answer.read().decode()}")
        return answer.read()

    def ask(self, method: str, path: str, body: bytes = b"") -> Any:
        return json.loads(self.fetch(method, path, body))

    def send(self, batch: bytes) -> None:
        """Gives the source `in` some events, all of which it must take."""
        receipt = self.ask("POST", "/v1/sources/in", batch)
        if receipt["problems"] or receipt["records"] != batch.count(b"\n"):
            sys.exit(f"a batch was not taken whole: {receipt}")


class Deployment:
    def __init__(self, folder: Path, process: "subprocess.Popen[bytes]") -> None:
        self.folder, self.process = folder, process

    def server(self, node: str = "") -> Server:
        """Waits until it has its rules."""
        noted = self.folder / "state" / node / "http.address"
        until(f"{noted} is there; see {self.folder / 'log'}", noted.exists)
        server = Server(noted.read_text().strip())
        until("it has its rules", lambda: server.ask("GET", "/v1/status")["rules"])
        return server

    def printed(self) -> IO[bytes]:
        """The matches of a sink on standard output."""
        assert self.process.stdout
        return self.process.stdout

    def children(self) -> dict[int, list[str]]:
        """The arguments of each, by process id."""
        listed = subprocess.check_output(["ps", "-ww", "-o", "pid=,args=", "--ppid", str(self.process.pid)], text=True)
        return {int(words[0]): words[1:] for words in map(str.split, listed.splitlines())}


@contextmanager
def running(cep: Path, folder: Path, config: str) -> Iterator[Deployment]:
    (folder / "cep.toml").write_text(config)
    command: list[str | Path] = [cep, "up" if "[nodes" in config else "serve", "cep.toml"]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=log)
    with process:
        try:
            yield Deployment(folder, process)
        finally:
            process.terminate()
