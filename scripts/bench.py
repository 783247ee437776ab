#!/usr/bin/env python3
"""Measures hopmeter beside its peers, and rewrites results/speed.json and the table in docs/speed.md.

    scripts/bench.py [--rows 1 3 ...] [--rounds N] [--no-build]

It builds hopmeter and the peers in benches/peers. It needs Linux, two cores, and k6 on PATH.
Each side is pinned to one core and charged its own CPU time, user and system. Rounds alternate
between the sides, and the round with the median ratio is kept. All load goes to loopback.
"""

import argparse
import json
import os
import platform
import re
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SCENARIOS = ROOT / "benches/scenarios"
PEERS = ROOT / "target/peers/cargo/release"
HOPMETER = Path(os.environ.get("HOPMETER", ROOT / "target/release/hopmeter"))
TEXT = "Summarise the quarterly report."
IN_FLIGHT = 64
CLIENT_CORE, SERVER_CORE = sorted(os.sched_getaffinity(0))[:2]
# The same model with 13,333 times the rate and slots has a million hops in flight.
MILLION = 13_333

Command = list[str | Path | int]


@dataclass
class Ran:
    out: str
    cpu_s: float
    peak_bytes: int


@dataclass
class Figure:
    row: int
    path: str
    unit: str
    ours: float
    peer: str
    theirs: float
    # How many times better than the peer, or than the limit where there is no peer.
    ratio: float
    target: float


def start(command: Command, core: int, out: Any) -> subprocess.Popen[bytes]:
    pinned = ["taskset", "-c", str(core), *map(str, command)]
    return subprocess.Popen(pinned, stdout=out, stderr=subprocess.DEVNULL)


def run(command: Command) -> Ran:
    with tempfile.TemporaryFile("w+") as out:
        _, status, usage = os.wait4(start(command, CLIENT_CORE, out).pid, 0)
        out.seek(0)
        if status != 0:
            raise SystemExit(f"{command} failed:\n{out.read()}")
        return Ran(out.read(), usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def hopmeter(*args: str | Path | int) -> tuple[dict[str, Any], Ran]:
    ran = run([HOPMETER, *args, "--json", "--threads", 1])
    result = json.loads(ran.out)
    if result["success_rate"] != 1:
        raise SystemExit(f"not every request of {args} completed: {result['requests']} {result['errors']}")
    return result, ran


@dataclass
class Server:
    url: str
    pid: int

    def cpu_s(self) -> float:
        return (
            sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{self.pid}/task").glob("*/schedstat")) / 1e9
        )

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@contextmanager
def serving(command: Command) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = start([*command, "--port", port], SERVER_CORE, subprocess.DEVNULL)
    try:
        for _ in range(200):
            time.sleep(0.05)
            with socket.socket() as caller:
                if caller.connect_ex(("127.0.0.1", port)) == 0:
                    break
        yield Server(f"http://127.0.0.1:{port}/", process.pid)
    finally:
        process.terminate()
        process.wait()


OUR_SERVER: Command = [HOPMETER, "serve", SCENARIOS / "echo.toml", "--threads", 1]
SDK_SERVER: Command = [PEERS / "agent", "--single-thread", "--keep-tasks", 1000]


def our_load(url: str, requests: int, text: str) -> Ran:
    via = "stream" if text.startswith("stream") else "blocking"
    return hopmeter("load", url, "--users", IN_FLIGHT, "--requests", requests, "--text", text, "--via", via)[1]


def sdk_load(url: str, requests: int, text: str) -> Ran:
    return run([PEERS / "client", url, IN_FLIGHT, requests // IN_FLIGHT, text])


def rate(row: int, path: str, ours: float, peer: str, theirs: float, target: float) -> Figure:
    return Figure(row, path, "/CPU-s", ours, peer, theirs, ours / theirs, target)


def ceiling(row: int, path: str, unit: str, ours: float, limit: float) -> Figure:
    return Figure(row, path, unit, ours, "limit", limit, limit / ours, 1)


def simulate(requests: int, scale: int) -> tuple[float, Ran, str, float]:
    """Our hops for each CPU-second, and the name and rate of the faster peer."""
    keys = [f"load.requests={requests}", f"load.rate={100 * scale}", f"agents.agent.slots={64 * scale}"]
    result, ran = hopmeter("sim", SCENARIOS / "chain5.toml", *(part for key in keys for part in ("--set", key)))
    peers = {name: run([PEERS / name.lower(), requests, scale]) for name in ("NeXosim", "tokio")}
    name, best = min(peers.items(), key=lambda peer: peer[1].cpu_s)
    return result["tasks"] / ran.cpu_s, ran, name, json.loads(best.out)["hops"] / best.cpu_s


def row_1() -> list[Figure]:
    ours, _, peer, theirs = simulate(500_000, 1)
    return [rate(1, "`sim`, a chain of five: hops", ours, peer, theirs, 3)]


def row_2() -> list[Figure]:
    ours, ran, peer, theirs = simulate(1_000_000, MILLION)
    return [
        rate(2, "The same with a million hops in flight", ours, peer, theirs, 2),
        ceiling(2, "Its memory for each hop in flight", "B", ran.peak_bytes / (75 * MILLION), 256),
    ]


def row_3() -> list[Figure]:
    result, ran = hopmeter("run", SCENARIOS / "hops.toml", "--set", "load.requests=25000")
    with serving(SDK_SERVER) as server:
        theirs = 32_000 / (sdk_load(server.url, 32_000, TEXT).cpu_s + server.cpu_s())
    path = "`run`, 10,000 agents: hops over sockets, both ends"
    return [rate(3, path, result["tasks"] / ran.cpu_s, "Rust SDK", theirs, 2.5)]


def row_4() -> list[Figure]:
    generator = hopmeter("run", SCENARIOS / "timers.toml")[0]["generator"]
    ours = 1000 * max(generator["arrival_lag_ms"]["p99"], generator["timer_lag_ms"]["p99"])
    theirs = float(run([PEERS / "sleep"]).out)
    path = "Lateness of arrivals and delays at 10,000/s, p99"
    return [Figure(4, path, "µs", ours, "tokio's sleep", theirs, theirs / ours, 5)]


def row_5() -> list[Figure]:
    with serving(OUR_SERVER) as server:
        ours = 96_000 / our_load(server.url, 96_000, TEXT).cpu_s
        sdk = 48_000 / sdk_load(server.url, 48_000, TEXT).cpu_s
        script = ROOT / "benches/peers/k6_send.js"
        k6 = run(
            ["k6", "run", "-q", "--no-usage-report", "-u", IN_FLIGHT, "-i", 20_000, "-e", f"URL={server.url}", script]
        )
    path = "`load`, HTTP/1.1: requests"
    return [rate(5, path, ours, "k6", 20_000 / k6.cpu_s, 6), rate(5, path, ours, "Rust SDK", sdk, 2)]


def row_6() -> list[Figure]:
    with serving(OUR_SERVER) as server:
        ours, theirs = (6400 * 103 / load(server.url, 6400, "stream 100").cpu_s for load in (our_load, sdk_load))
    return [rate(6, "`load`: stream events read", ours, "Rust SDK", theirs, 2)]


def served(command: Command, requests: int, text: str) -> float:
    with serving(command) as server:
        before = server.cpu_s()
        our_load(server.url, requests, text)
        return requests / (server.cpu_s() - before)


def row_7() -> list[Figure]:
    ours, theirs = served(OUR_SERVER, 96_000, TEXT), served(SDK_SERVER, 48_000, TEXT)
    return [rate(7, "`serve`, HTTP/1.1: blocking sends", ours, "Rust SDK", theirs, 2.5)]


def row_8() -> list[Figure]:
    def idle(replicas: int) -> float:
        scenario = SCENARIOS / "hops.toml"
        with serving([HOPMETER, "serve", scenario, "--set", f"agents.agent.replicas={replicas // 5}"]) as server:
            return server.resident_bytes() / 1e6

    result, ran = hopmeter("run", SCENARIOS / "streams.toml")
    if result["backlog"] != 100_000:
        raise SystemExit(f"only {result['backlog']} streams were open at once")
    return [
        ceiling(8, "10,000 idle agents", "MB", idle(10_000), 50),
        ceiling(8, "A million idle agents", "MB", idle(1_000_000), 500),
        ceiling(8, "100,000 open streams, both ends", "MB", ran.peak_bytes / 1e6, 1500),
    ]


def row_9() -> list[Figure]:
    ours, theirs = served(OUR_SERVER, 6400, "stream 100"), served(SDK_SERVER, 640, "stream 100")
    return [rate(9, "`serve`: stream events, 100 chunks a task", 103 * ours, "Rust SDK", 102 * theirs, 10)]


ROWS: dict[int, Callable[[], list[Figure]]] = dict(
    enumerate([row_1, row_2, row_3, row_4, row_5, row_6, row_7, row_8, row_9], start=1)
)


def build() -> None:
    subprocess.run(["cargo", "build", "--release", "--quiet"], cwd=ROOT, check=True)
    for peer in ("chain5", "rust-sdk"):
        command = ["cargo", "build", "--release", "--quiet", "--target-dir", str(PEERS.parent)]
        subprocess.run(command, cwd=ROOT / "benches/peers" / peer, check=True)


def table(figures: list[dict[str, Any]]) -> str:
    lines = ["| Path | hopmeter | Against | Times better | Target |", "| --- | ---: | --- | ---: | --- |"]
    for figure in figures:
        ours, theirs = (f"{figure[side]:,.0f} {figure['unit']}" for side in ("ours", "theirs"))
        verdict = f"{figure['target']:g}×, {'met' if figure['ratio'] >= figure['target'] else '**missed**'}"
        lines.append(f"| {figure['path']} | {ours} | {figure['peer']}: {theirs} | {figure['ratio']:.2f}× | {verdict} |")
    return "\n".join(lines)


def save(measured: list[Figure]) -> None:
    results, page = ROOT / "results/speed.json", ROOT / "docs/speed.md"
    earlier = json.loads(results.read_text())["figures"] if results.exists() else []
    kept = [figure for figure in earlier if all(figure["row"] != new.row for new in measured)]
    figures = sorted(kept + [asdict(figure) for figure in measured], key=lambda figure: figure["row"])
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, {platform.system()}"
    results.write_text(json.dumps({"machine": machine, "figures": figures}, indent=2) + "\n")
    block = f"<!-- figures -->\nMeasured on {machine}.\n\n{table(figures)}\n<!-- /figures -->"
    page.write_text(re.sub(r"<!-- figures -->.*<!-- /figures -->", block, page.read_text(), flags=re.DOTALL))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-build", action="store_true")
    args = parser.parse_args()
    if not args.no_build:
        build()
    for row in args.rows:
        rounds = zip(*(ROWS[row]() for _ in range(args.rounds)), strict=True)
        middle = [
            next(one for one in same if one.ratio == statistics.median_low(f.ratio for f in same)) for same in rounds
        ]
        print(*table([asdict(figure) for figure in middle]).splitlines()[2:], sep="\n", flush=True)
        save(middle)


if __name__ == "__main__":
    main()
