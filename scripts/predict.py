#!/usr/bin/env python3
"""Fits a model from a light run, predicts a run at 80% of capacity, and then makes that run.

    scripts/predict.py HOPMETER [--python-agent]

The target is a separately served fleet with eight slots, or the agent on the official Python SDK, whose
one event loop is taken for one slot. For the fleet, it exits 1 if p50 or p99 is more than 10% off.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from local_cluster import free_port

ROOT = Path(__file__).resolve().parent.parent
FLEET = """
agents.front = { slots = 8, steps = [{ work = { lognormal = { p50 = "6ms", p99 = "25ms" } } }, { call = "back" }] }
agents.back.steps = [{ work = { uniform = ["4ms", "12ms"] } }]
load = { target = "front", users = 1, requests = 1 }
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("hopmeter", type=lambda path: Path(path).resolve())
    parser.add_argument("--python-agent", action="store_true")
    args = parser.parse_args()
    port = free_port()
    url = f"http://127.0.0.1:{port}"

    with tempfile.TemporaryDirectory() as folder:

        def hopmeter(*words: object) -> str:
            command = [str(word) for word in (args.hopmeter, *words)]
            return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout

        def result(*words: object) -> Any:
            return json.loads(hopmeter(*words, "--json"))

        Path(folder, "fleet.toml").write_text(FLEET)
        agent = [ROOT / "target/peers/python/bin/python", ROOT / "tests/peers/agents/py_agent.py"]
        command, slots = (agent, 1) if args.python_agent else ([args.hopmeter, "serve", "fleet.toml"], 8)
        quiet = subprocess.DEVNULL
        server = subprocess.Popen([*command, "--port", str(port)], cwd=folder, stdout=quiet, stderr=quiet)
        try:
            time.sleep(5 if args.python_agent else 1)
            light = result(
                "load", url, "--users", max(1, slots // 4), "--duration", "20s", "--warmup", "1s", "--out", "."
            )
            Path(folder, "fitted.toml").write_text(
                hopmeter("fit", "result.json", "--slots", slots).replace("users", "#")
            )
            rate = round(0.8 * slots / (light["latency_ms"]["mean"] / 1000))
            busy = [f"--set=load.{key}" for key in (f"rate={rate}", "duration=40s", "warmup=2s")]
            predicted, live = result("sim", "fitted.toml", *busy), result("load", url, *busy)
        finally:
            server.terminate()
            server.wait()

    errors = []
    for key in ("p50", "p99"):
        wanted, found = live["latency_ms"][key], predicted["latency_ms"][key]
        errors.append(found / wanted - 1)
        print(f"{key} at {rate}/s: predicted {found:.1f} ms, live {wanted:.1f} ms, error {errors[-1]:+.1%}")
    return int(not args.python_agent and max(map(abs, errors)) > 0.1)


if __name__ == "__main__":
    sys.exit(main())
