"""Paths that have no peer: each job at two sizes, and each binding and channel beside the others."""

import itertools
import json
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .process import HOPMETER, Command, hopmeter, run, serving

BINDINGS = {
    "JSON-RPC": "binding = 'jsonrpc'",
    "JSON-RPC on HTTP/1.1": "binding = 'jsonrpc', http = '1.1'",
    "JSON-RPC 0.3": "protocol = '0.3'",
    "HTTP+JSON": "binding = 'rest'",
    "gRPC": "binding = 'grpc'",
}
SMALL = "steps = [{ work = '1us', tokens_in = 9 }, { reply = 'Summarise the quarterly report.' }]"
LARGE = "steps = [{ emit = 1, bytes = '10MB' }]"
WORK = "{ work = { exp = '50ms' }, tokens_in = 100, tokens_out = 10 }"


@dataclass
class Growth:
    job: str
    # Each at the usual size, and at ten times that.
    cpu_s: tuple[float, float]
    peak_bytes: tuple[int, int]


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.files = path, 0

    def fresh(self, suffix: str) -> Path:
        self.files += 1
        return self.path / f"{self.files}.{suffix}"

    def write(self, text: str) -> Path:
        return self.stream([text], "toml")

    def stream(self, lines: Iterable[str], suffix: str) -> Path:
        """A child's peak memory starts at this process's, so no large file is ever held whole."""
        path = self.fresh(suffix)
        with path.open("w") as file:
            file.writelines(lines)
        return path

    def saved(self, scenario: str) -> Path:
        out = self.fresh("out")
        run([HOPMETER, "sim", self.write(scenario), "--out", out, "--force"])
        return out


def chain(requests: int, policy: str = "", load: str = "rate = 1000") -> str:
    steps = f"[{WORK}, {{ call = 'next'{policy} }}]"
    return f"load = {{ target = 'a', {load}, requests = {requests} }}\nagents.a = {{ layers = 5, steps = {steps} }}\n"


def fan_out(width: int, requests: int) -> str:
    root = f"agents.a.steps = [{{ call = 'b', fanout = {width} }}]\nagents.b.steps = [{WORK}]"
    return f"load = {{ target = 'a', users = 1, requests = {requests} }}\n{root}"


def least_loaded(replicas: int) -> str:
    agent = f"{{ replicas = {replicas}, slots = 1, balance = 'least-loaded', steps = [{WORK}] }}"
    return f"load = {{ target = 'a', rate = {15 * replicas}, requests = {10 * replicas} }}\nagents.a = {agent}"


def distinct(agents: int, each: int) -> str:
    names = [f"agent{number}" for number in range(agents)]
    tables = "".join(f"agents.{name} = {{ price = {{ input = 1.0 }}, steps = [{WORK}] }}\n" for name in names)
    return f"load = {{ target = {names}, users = 500, requests = {each * agents} }}\n{tables}"


def trace(folder: Folder, rows: int) -> str:
    lines = (f"{row * 3},{100 + row % 900},{10 + row % 90}\n" for row in range(rows))
    file = folder.stream(itertools.chain(["time_ms,input_tokens,output_tokens\n"], lines), "csv")
    steps = "[{ work = '1s', tokens_in = 'trace', tokens_out = 'trace' }]"
    return f"load = {{ target = 'a', trace = '{file.name}' }}\nagents.a.steps = {steps}"


def spans(megabytes: int) -> Iterator[str]:
    """OTLP JSON, a trace to a line: chains of three agents, each with a prompt."""
    draw, number, size = random.Random(1), 0, 0
    while size < megabytes * 1e6:
        number, chained = number + 1, list[dict[str, Any]]()
        for depth in range(3):
            facts = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": f"agent{depth}", "prompt": "a " * 99}
            start = 1_700_000_000 * 10**9 + number * 10**8 + depth * 10**7
            span = {
                "traceId": f"{number:032x}",
                "spanId": f"{number * 4 + depth:016x}",
                "parentSpanId": f"{number * 4 + depth - 1:016x}" if depth else "",
                "startTimeUnixNano": str(start),
                "endTimeUnixNano": str(start + (3 - depth) * 10**8 + draw.randrange(10**7)),
                "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in facts.items()],
            }
            chained.append(span)
        line = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": chained}]}]}) + "\n"
        size += len(line)
        yield line


def sweep_shards(folder: Folder, count: int) -> list[Path]:
    sweep: Command = [HOPMETER, "sweep", folder.write(chain(10)), "--vary", f"load.rate=1..{10 * count}", "--json"]
    return [folder.stream([run([*sweep, "--shard", f"{index}/{count}"]).out], "json") for index in range(count)]


def jobs(folder: Folder) -> dict[str, Callable[[int], Command]]:
    """Each takes 1 for its usual size or 10, which the name states."""
    file, one = folder.write, ["--threads", "1"]
    timeouts = ", timeout = '1min', cancel = true"
    slotted = chain(1000).replace("layers", "slots = 64, layers")
    gate = "thresholds = ['latency_ms.p99 < 2000']\n"
    return {
        "`sim`, a fan-out of 100,000": lambda n: ["sim", file(fan_out(10_000 * n, 20))],
        "`sim`, a timeout on each of 5 million calls": lambda n: ["sim", file(chain(100_000 * n, timeouts))],
        "`sim`, 100,000 replicas, least-loaded": lambda n: ["sim", file(least_loaded(10_000 * n))],
        "`sim`, 10,000 distinct agents": lambda n: ["sim", file(distinct(1000 * n, 100))],
        "`sim`, a trace of a million rows": lambda n: ["sim", file(trace(folder, 100_000 * n))],
        "`run`, a fan-out of 10,000": lambda n: ["run", file(fan_out(1000 * n, 4)), *one],
        "`run`, a timeout on each of 100,000 calls": lambda n: [
            *["run", file(chain(2000 * n, timeouts, "users = 2000")), *one]
        ],
        "`run`, 1,000 distinct agents": lambda n: ["run", file(distinct(100 * n, 30)), *one],
        "`run`, 20 artifacts of 10 MB": lambda n: [
            "run",
            file(f"load = {{ target = 'a', users = 2, requests = 20 }}\nagents.a.{LARGE.replace('10', str(n))}"),
            *one,
        ],
        "`check`, 10,000 distinct agents": lambda n: ["check", file(distinct(1000 * n, 1))],
        "`kube`, 1,000 distinct agents": lambda n: ["kube", file(distinct(100 * n, 1)), "--shards", 8],
        "`sweep`, 100 variants": lambda n: ["sweep", file(chain(1000)), "--vary", f"load.rate=1..{10 * n}", *one],
        "`capacity`, 10 seeds for each rate": lambda n: ["capacity", file(gate + slotted), "--repeats", n, *one],
        "`explain`, 100,000 requests": lambda n: ["explain", file(chain(10_000 * n)), *one],
        "`fit`, 100 MB of spans": lambda n: ["fit", folder.stream(spans(10 * n), "json")],
        "`report`, 10,000 distinct agents": lambda n: ["report", folder.saved(distinct(1000 * n, 100))],
        "`merge`, 100 shards of a sweep": lambda n: ["merge", *sweep_shards(folder, 10 * n)],
        "`compare`, 10,000 distinct agents": lambda n: ["compare", *[folder.saved(distinct(1000 * n, 100))] * 2],
    }


def growth(folder: Folder) -> list[Growth]:
    found = []
    for job, command in jobs(folder).items():
        usual, large = (run([HOPMETER, *command(size)]) for size in (1, 10))
        found.append(Growth(job, (usual.cpu_s, large.cpu_s), (usual.peak_bytes, large.peak_bytes)))
    return found


def routes(folder: Folder) -> dict[str, dict[str, float]]:
    """By binding and then by route: requests for each CPU-second, both ends and any tap together."""

    def rate(binding: str, requests: int, agent: str, via: str = "blocking", users: int = 64) -> float:
        call = f"{binding}, via = '{via}', poll_every = '1ms'"
        load = f"load = {{ target = 'a', users = {users}, requests = {requests}, {call} }}"
        scenario = folder.write(f"{load}\n[agents.a]\nprotocols = ['1.0', '0.3']\n{agent}")
        return requests / hopmeter("run", scenario)[1].cpu_s

    def tapped(binding: str) -> float:
        mock = folder.write(f"[agents.a]\nprotocols = ['1.0', '0.3']\n{SMALL}")
        serve: Command = [HOPMETER, "serve", "--threads", 1]
        with (
            serving([*serve, mock]) as agent,
            serving([*serve, folder.write(f"agents.a.url = '{agent.url}'")]) as tap,
        ):
            load = f"load = {{ target = 'a', users = 64, requests = 10000, {binding} }}\nagents.a.url = '{tap.url}'"
            return 10_000 / (hopmeter("run", folder.write(load))[1].cpu_s + tap.cpu_s() + agent.cpu_s())

    return {
        name: {
            "Blocking": rate(binding, 20_000, SMALL),
            **{via.title(): rate(binding, 10_000, SMALL, via) for via in ("stream", "poll", "push")},
            "TLS": rate(binding, 20_000, f"tls = true\n{SMALL}"),
            "Through a tap": tapped(binding),
            "10 MB reply": rate(binding, 20, LARGE, users=2),
        }
        for name, binding in BINDINGS.items()
    }
