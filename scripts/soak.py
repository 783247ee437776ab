#!/usr/bin/env python3
"""Runs `serve` and several `load`s through everything that leaves a task behind, and looks for leaks.

    scripts/soak.py HOPMETER SECONDS

It exits 1 if a process's memory or open files are higher in the last third of the run than in the second,
or if a request is unaccounted for. It reads /proc, so it needs Linux. Give it twenty minutes: a load
listens to the tasks that it gave up for five.
"""

import argparse
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from local_cluster import free_port

FLEET = """
server.keep_for = "10s"
agents.asks.steps = [{ call = "asker" }]
agents.asker.steps = [{ work = "5ms" }, { interrupt = "input" }]
agents.cuts.steps = [{ emit = 2, every = "20ms" }, { fail = "drop", chance = 0.5 }, { emit = 2, every = "20ms" }]
agents.slow.steps = [{ emit = 3, every = { exp = "100ms" } }]
agents.refused.steps = [{ work = "5ms" }]
agents.ignored.steps = [{ work = "5ms" }]
agents.hangs.steps = [{ fail = "hang", chance = 0.1 }, { call = "inner" }]
agents.inner.steps = [{ work = "5ms" }, { fail = "hang", chance = 0.1 }]
"""
RATE = 40
# The allocator takes memory in steps, and connections come and go.
SLACK = {"kB": 1024, "files": 8}


class Process(NamedTuple):
    handle: subprocess.Popen[bytes]
    result: Path
    samples: dict[str, list[int]]

    def sample(self) -> None:
        proc = Path("/proc", str(self.handle.pid))
        resident = next(line for line in (proc / "status").read_text().splitlines() if line.startswith("RssAnon"))
        self.samples["kB"].append(int(resident.split()[1]))
        self.samples["files"].append(len(list((proc / "fd").iterdir())))


def loads(refusing: int, silent: int) -> dict[str, str]:
    """By agent, the flags of its load."""
    push = "--via push --timeout 1s --cancel false --webhook-url http://127.0.0.1:"
    return {
        "asks": "--on-interrupt abandon --cancel false",
        "cuts": "--via stream --binding rest --poll-every 50ms",
        "slow": "--via stream --binding grpc --timeout 300ms",
        "refused": f"{push}{refusing}",
        "ignored": f"{push}{silent}",
        "hangs": "--timeout 500ms --http 2",
    }


def growth(name: str, process: Process) -> Iterator[str]:
    for unit, samples in process.samples.items():
        third = len(samples) // 3
        before, after = statistics.median(samples[third : 2 * third]), statistics.median(samples[2 * third :])
        print(f"{name:8} {before:8.0f} -> {after:8.0f} {unit}")
        if after > 1.05 * before + SLACK[unit]:
            yield f"{name} grew from {before:.0f} to {after:.0f} {unit}"


def unaccounted(name: str, load: Any, served: Any, due: int) -> Iterator[str]:
    outcomes = {outcome: count for outcome, count in load["requests"].items() if count}
    print(f"{name:8} {outcomes}")
    counts = {
        "offered": outcomes.pop("offered"),
        "ended": sum(outcomes.values()) - outcomes.get("unfinished", 0),
        "served": served["agents"][name]["tasks"],
    }
    yield from (f"{name}: {count} of {due} requests were {what}" for what, count in counts.items() if count != due)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("hopmeter", type=lambda path: Path(path).resolve())
    parser.add_argument("seconds", type=int)
    args = parser.parse_args()

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        processes: dict[str, Process] = {}

        def start(name: str, words: str) -> None:
            result = folder / f"{name}.json"
            with result.open("wb") as out:
                command = [args.hopmeter, *words.split(), "--json", "--threads", "2"]
                handle = stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=out))
            stack.callback(handle.kill)
            processes[name] = Process(handle, result, {unit: [] for unit in SLACK})

        # One receiver refuses connections, and the other takes them and never answers.
        refusing = stack.enter_context(socket.socket())
        refusing.bind(("127.0.0.1", 0))
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        port = free_port()

        (folder / "fleet.toml").write_text(FLEET)
        start("serve", f"serve fleet.toml --port {port} --allow-webhook 127.0.0.1")
        time.sleep(2)
        agents = loads(refusing.getsockname()[1], silent.getsockname()[1])
        pace = f"--rate {RATE} --arrivals constant --duration {args.seconds}s"
        end = time.monotonic() + args.seconds - 1
        for name, flags in agents.items():
            start(name, f"load http://127.0.0.1:{port}/agents/{name} {pace} {flags}")

        while time.monotonic() < end:
            for name, process in processes.items():
                if process.handle.poll() is not None:
                    sys.exit(f"{name} ended early, with exit code {process.handle.returncode}")
                process.sample()
            time.sleep(1)
        for name in agents:
            processes[name].handle.wait(timeout=60)
        processes["serve"].handle.terminate()
        processes["serve"].handle.wait(timeout=60)
        results = {name: json.loads(process.result.read_text()) for name, process in processes.items()}

    faults = [fault for name, process in processes.items() for fault in growth(name, process)]
    for name in agents:
        faults += unaccounted(name, results[name], results["serve"], RATE * args.seconds)
    for fault in faults:
        print(f"FAILED: {fault}")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
