"""Runs programs, each pinned to one core and charged its own processor time."""

import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from local_cluster import free_port

ROOT = Path(__file__).resolve().parents[2]
HOPMETER = Path(os.environ.get("HOPMETER", ROOT / "target/release/hopmeter")).resolve()
CLIENT_CORE, SERVER_CORE = sorted(os.sched_getaffinity(0))[:2]

Command = list[str | Path | int]


@dataclass
class Ran:
    out: str
    cpu_s: float
    peak_bytes: int


def start(command: Command, core: int, out: Any, notes: Any) -> subprocess.Popen[bytes]:
    pinned = ["taskset", "-c", str(core), *map(str, command)]
    return subprocess.Popen(pinned, stdout=out, stderr=notes)


def run(command: Command) -> Ran:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as notes:
        _, status, usage = os.wait4(start(command, CLIENT_CORE, out, notes).pid, 0)
        out.seek(0)
        notes.seek(0)
        if status != 0:
            raise SystemExit(f"{command} failed:\n{notes.read()}")
        return Ran(out.read(), usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def hopmeter(*args: str | Path | int) -> tuple[dict[str, Any], Ran]:
    ran = run([HOPMETER, *args, "--json", "--threads", 1])
    result = json.loads(ran.out)
    if result["success_rate"] != 1:
        raise SystemExit(f"not every request of {args} completed: {result['requests']} {result['errors']}")
    return result, ran


@dataclass
class Server:
    port: int
    pid: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/"

    def cpu_s(self) -> float:
        return (
            sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{self.pid}/task").glob("*/schedstat")) / 1e9
        )

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def serving(command: Command, core: int = SERVER_CORE) -> AbstractContextManager[Server]:
    port = free_port()
    return listening([*command, "--port", port], port, core)


@contextmanager
def listening(command: Command, port: int, core: int = SERVER_CORE) -> Iterator[Server]:
    process = start(command, core, subprocess.DEVNULL, subprocess.DEVNULL)
    try:
        for _ in range(200):
            time.sleep(0.05)
            with socket.socket() as caller:
                if caller.connect_ex(("127.0.0.1", port)) == 0:
                    break
        yield Server(port, process.pid)
    finally:
        process.terminate()
        process.wait()
