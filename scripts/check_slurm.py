"""Runs deploy/slurm.sh on a real Slurm of one node: a sweep, a load of a served agent, and a run with a fleet.

Usage: check_slurm.py HOPMETER, as root, with Debian's slurm-wlm, munge and iproute2.

Slurm can't be told to listen only on loopback, so all of it runs in a network namespace that has nothing else.
"""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from local_cluster import assert_equals_simulation, free_port, run, started, wait_until

SCRIPT = Path(__file__).resolve().parent.parent / "deploy/slurm.sh"
INSIDE = "--in-namespace"
SCENARIO = """
thresholds = ["success_rate > 0.5"]
load = { target = "a", rate = 100, requests = 90 }

[agents.a]
layers = 2
slots = 8
price = { task = 0.001, input = 3.0 }
steps = [{ work = "2ms", tokens_in = { exp = 500 } }, { fail = "failed", chance = 0.05 }, { call = "next" }]
"""


@contextlib.contextmanager
def slurm(home: Path) -> Iterator[None]:
    (home / "munge.key").write_bytes(secrets.token_bytes(128))
    (home / "munge.key").chmod(0o600)
    settings = {
        "ClusterName": "local",
        "SlurmctldHost": "localhost(127.0.0.1)",
        "SlurmUser": "root",
        "AuthInfo": f"socket={home / 'munge.socket'}",
        "StateSaveLocation": home / "state",
        "SlurmdSpoolDir": home / "spool",
        "SlurmctldPidFile": home / "slurmctld.pid",
        "SlurmdPidFile": home / "slurmd.pid",
        "MailProg": "/bin/true",
        "MpiDefault": "none",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SlurmdParameters": "config_overrides",
        "ReturnToService": 2,
        "NodeName": "localhost NodeAddr=127.0.0.1 CPUs=8",
        "PartitionName": "all Nodes=ALL Default=YES MaxTime=2",
    }
    (home / "slurm.conf").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    os.environ["SLURM_CONF"] = str(home / "slurm.conf")
    files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
    with started(["munged", "--foreground", f"--socket={home / 'munge.socket'}", *files], home / "munged.log"):
        wait_until("munge listens", (home / "munge.socket").exists, 30)
        with started(["slurmctld", "-D"], home / "slurmctld.log"), started(["slurmd", "-D"], home / "slurmd.log"):
            wait_until("the node is idle", lambda: run("sinfo", "--noheader", "--format=%T").strip() == "idle", 60)
            yield


def submit(out: Path, tasks: int, *arguments: str | Path, codes: tuple[int, ...] = (0,)) -> str:
    """Returns the job's output."""
    log = out.with_suffix(".log")
    command = ["sbatch", "--wait", f"--ntasks={tasks}", f"--output={log}", SCRIPT, out, *arguments]
    ended = subprocess.run(
        [str(word) for word in command], check=False, stdout=subprocess.DEVNULL, timeout=180
    ).returncode
    assert ended in codes, f"the job ended with {ended}:\n{log.read_text()}"
    return log.read_text()


def result(out: Path) -> Any:
    return json.loads((out / "result.json").read_text())


def check(binary: Path, home: Path) -> None:
    scenario = home / "a scenario.toml"
    scenario.write_text(SCENARIO)
    os.environ |= {"HOPMETER": str(binary), "START_IN": "3"}

    sweep: list[str | Path] = ["sweep", scenario, "--vary", "agents.a.slots=1..7", "--threshold", "latency_ms.p99 < 1s"]
    submit(home / "sweep", 3, *sweep)
    assert (home / "sweep/result.json").read_text() == run(binary, *sweep, "--json")

    port, served = free_port(), home / "serve.log"
    with started([binary, "serve", scenario, f"--port={port}", "--json"], served) as agent:
        wait_until("the agent is served", lambda: "Ctrl-C" in served.read_text(), 30)
        submit(home / "load", 3, "load", f"127.0.0.1:{port}", "--rate=100", "--requests=50", "--text", "it's $(a) *")
        agent.terminate()
        agent.wait(30)
    seen, _ = json.JSONDecoder().raw_decode(served.read_text(), served.read_text().index("\n{\n") + 1)
    load = result(home / "load")
    assert load["requests"] == seen["requests"] and load["requests"]["offered"] == 50
    assert load["merged"]["shards"] == 3 and load["scenario"]["load"]["text"] == ["it's $(a) *"]

    os.environ["FLEET_PORT"] = str(free_port())
    submit(home / "run", 5, "run", scenario)
    merged = result(home / "run")
    assert (merged["merged"]["shards"], merged["merged"]["parts"]) == (4, 1)
    assert_equals_simulation(merged, binary, scenario)
    # Only the shards refuse this, and the fleet must not wait for them. It may be stopped before it has a result.
    assert "by push" in submit(home / "refused", 3, "run", scenario, "--set=load.via=push", codes=(1, 2))
    print("slurm: a sweep, a load and a run with a fleet each merged to what one process gives")


def main() -> None:
    if INSIDE not in sys.argv:
        os.execvp("unshare", ["unshare", "--net", "--uts", sys.executable, *sys.argv, INSIDE])
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    socket.sethostname("localhost")
    run("ip", "link", "set", "lo", "up")
    # With only 127.0.0.1, the resolver takes the host to have no IPv4, and Slurm finds no address.
    run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
    with tempfile.TemporaryDirectory() as folder:
        # Munge wants anyone to be able to reach its socket.
        Path(folder).chmod(0o755)
        with slurm(Path(folder)):
            check(Path(sys.argv[1]).resolve(), Path(folder))


if __name__ == "__main__":
    main()
