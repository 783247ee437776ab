"""What the scripts share: free ports, processes that end with the check, and waiting for them."""

import contextlib
import json
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

COUNTS = ("requests", "tasks", "attempts")
BILL = ("usd", "wasted_usd", "tokens_in", "tokens_out")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def run(*command: str | Path, given: str | None = None) -> str:
    done = subprocess.run(command, check=False, input=given, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, f"{command} ended with {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done.stdout


def wait_until(what: str, holds: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, f"never saw that {what}"
        time.sleep(0.25)


@contextlib.contextmanager
def started(
    command: Sequence[str | Path], log: Path, folder: Path | None = None, env: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Both of its streams go to `log`, whose end is shown if the check fails."""
    with log.open("wb") as out:
        process = subprocess.Popen(command, stdout=out, stderr=out, cwd=folder, env=env)
    try:
        yield process
    except Exception:
        print(f"--- {log.name}", *log.read_text(errors="replace").splitlines()[-12:], sep="\n")
        raise
    finally:
        process.kill()
        process.wait()


def assert_equals_simulation(merged: dict[str, Any], binary: Path, scenario: Path) -> None:
    """Draws are keyed, so one process in virtual time gives the counts and the cost to expect."""
    whole = json.loads(run(binary, "sim", scenario, "--json"))
    assert whole["tasks"] > whole["requests"]["offered"] > 0 and whole["cost"]["usd"] > 0
    for found, wanted, keys in (merged, whole, COUNTS), (merged["cost"], whole["cost"], BILL):
        for key in keys:
            assert found[key] == wanted[key], f"{key} is {found[key]}, and {wanted[key]} in one process"
