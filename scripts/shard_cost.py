"""Measures what a shard and a part cost, and works out from that a plan for a million requests a second.

Usage: shard_cost.py HOPMETER [RATE], with a release binary on an idle machine. It prints the table of docs/scale.md.

One shard on one thread sends RATE (10,000) requests a second for ten seconds, on loopback, to a mock that answers at once.
"""

import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from local_cluster import free_port, started, wait_until

GOAL = 1_000_000
SECONDS = 10
REPEATS = 3
# The share of a core that the plan lets a thread use, since a full one adds its own wait to the latencies.
HEADROOM = 0.5


@dataclass
class Cost:
    micros: float
    megabytes: float
    result_kilobytes: float


def cost_of(process: subprocess.Popen[bytes], log: Path, requests: int | None = None) -> tuple[Cost, int]:
    """Waits for it to end. The kernel's count of its time includes its start and its writing of the result."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    text = "\n" + log.read_text()
    assert process.returncode == 0, text
    start = text.index("\n{\n") + 1
    result, end = json.JSONDecoder().raw_decode(text, start)
    if requests is None:
        requests = int(result["requests"]["completed"])
        assert requests == result["requests"]["offered"] > 0, result["requests"]
    micros = (usage.ru_utime + usage.ru_stime) * 1e6 / requests
    return Cost(micros, usage.ru_maxrss / 1024, (end - start) / 1024), requests


def measure(binary: Path, home: Path, rate: int, shards: int, is_part: bool) -> tuple[Cost, Cost]:
    """Of shard 0, and of what serves it."""
    scenario, port = home / "scenario.toml", free_port()
    scenario.write_text(f"load = {{ target = 'a', rate = {rate * shards}, duration = '{SECONDS}s' }}\nagents.a = {{}}")
    url, flags = f"http://127.0.0.1:{port}", ["--threads=1", "--json"]
    serve = [str(binary), "serve", str(scenario), f"--port={port}", *flags, *(["--part"] if is_part else [])]
    load = [str(binary), "load", url, f"--rate={rate * shards}", f"--duration={SECONDS}s"]
    send = [str(binary), "run", str(scenario), f"--fleet={url}"] if is_part else load
    with started(serve, home / "serve.log") as server:
        wait_until("the mock is served", lambda: "Ctrl-C" in (home / "serve.log").read_text(), 30)
        with started([*send, f"--shard=0/{shards}", *flags], home / "shard.log") as shard:
            of_shard, requests = cost_of(shard, home / "shard.log")
        os.kill(server.pid, signal.SIGTERM)
        return of_shard, cost_of(server, home / "serve.log", requests)[0]


def median(costs: list[Cost]) -> Cost:
    return Cost(*(statistics.median(values) for values in zip(*(vars(cost).values() for cost in costs), strict=True)))


def main() -> None:
    binary, rate = Path(sys.argv[1]).resolve(), int(sys.argv[2]) if len(sys.argv) > 2 else 10_000
    many = GOAL // rate
    with tempfile.TemporaryDirectory() as folder:
        alone, one_of_many, of_fleet = (
            [measure(binary, Path(folder), rate, shards, is_part) for _ in range(REPEATS)]
            for shards, is_part in [(2, False), (many, False), (many, True)]
        )
    rows = {
        "`load`, shard 0/2, HTTP/1.1": median([shard for shard, _ in alone]),
        f"`load`, shard 0/{many}, HTTP/1.1": median([shard for shard, _ in one_of_many]),
        f"`run --fleet`, shard 0/{many}, HTTP/2": median([shard for shard, _ in of_fleet]),
        "`serve --part`": median([part for _, part in of_fleet]),
    }
    print(
        "| Process | CPU for each request | Peak memory | Result | One thread at half a core | Threads for 1,000,000/s |"
    )
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name, cost in rows.items():
        each = HEADROOM * 1e6 / cost.micros
        sizes = f"{cost.megabytes:.0f} MB | {cost.result_kilobytes:.0f} kB"
        print(f"| {name} | {cost.micros:.0f} µs | {sizes} | {round(each, -2):,.0f}/s | {math.ceil(GOAL / each)} |")


if __name__ == "__main__":
    main()
