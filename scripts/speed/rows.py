"""The rows that have a peer or a limit to be measured against."""

import json
import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass

from .process import CLIENT_CORE, HOPMETER, ROOT, Command, Ran, hopmeter, run, serving

SCENARIOS = ROOT / "benches/scenarios"
PEERS = ROOT / "target/peers/cargo/release"
K6 = ROOT / "target/peers/k6/bin/k6"
TEXT = "Summarise the quarterly report."
IN_FLIGHT = 64
# The same model with 13,333 times the rate and slots has a million hops in flight.
MILLION = 13_333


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
            [K6, "run", "-q", "--no-usage-report", "-u", IN_FLIGHT, "-i", 20_000, "-e", f"URL={server.url}", script]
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


def row_10() -> list[Figure]:
    group = "a request and a task each way"
    home = ROOT / "target/criterion"
    command = ["cargo", "bench", "--quiet", "--bench", "parts", "--", "--noplot", "--measurement-time", "2", group]
    pinned = ["taskset", "-c", str(CLIENT_CORE), *command]
    subprocess.run(pinned, cwd=ROOT, env=os.environ | {"CRITERION_HOME": str(home)}, check=True, capture_output=True)
    ours, theirs = (
        json.loads((home / group / side / "new/estimates.json").read_text())["median"]["point_estimate"]
        for side in ("hopmeter", "a2a-lf")
    )
    return [Figure(10, "JSON: a request and a task, each way", "ns", ours, "Rust SDK", theirs, theirs / ours, 2)]


ROWS: dict[int, Callable[[], list[Figure]]] = dict(
    enumerate([row_1, row_2, row_3, row_4, row_5, row_6, row_7, row_8, row_9, row_10], start=1)
)
