"""Shows hopmeter's exports to real peers on loopback: Prometheus, Jaeger and a JSON Schema validator.

Usage: check_exports.py HOPMETER
Needs `prometheus`, `promtool` and `jaeger-all-in-one` on PATH, and the packages in tests/reports/requirements.txt.
"""

import base64
import json
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

from google.protobuf import json_format
from jsonschema import Draft7Validator
from local_cluster import free_port
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

ROOT = Path(__file__).resolve().parent.parent
ODD_NAME = 'b"\\{}'
CHAIN = f"""
load = {{ target = "a", rate = 20, duration = "4s" }}
agents.a = {{ price.input = 3, steps = [{{ work = "10ms", tokens_in = 1000 }}, {{ call = '{ODD_NAME}', fanout = 2 }}] }}
agents.'{ODD_NAME}' = {{ slots = 8, steps = [{{ work = "20ms" }}, {{ call = "c" }}] }}
agents.c.steps = [{{ work = "5ms", tokens_out = 7 }}]
"""
DIRECT = build_opener(ProxyHandler({}))


def free_address() -> str:
    return f"127.0.0.1:{free_port()}"


def fetch(url: str, body: Any = None) -> bytes:
    data = None if body is None else json.dumps(body).encode()
    with DIRECT.open(Request(url, data, {"Content-Type": "application/json"}), timeout=10) as reply:
        return bytes(reply.read())


def eventually(what: str, look: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        try:
            if found := look():
                return found
        except OSError:
            pass
        time.sleep(0.2)
    sys.exit(f"never saw that {what}")


def program(name: str) -> str:
    return shutil.which(name) or sys.exit(f"{name} is not on PATH")


@contextmanager
def running(*command: str | Path) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def printed(*command: str | Path) -> Any:
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ran.returncode in (0, 99), ran.stderr
    return json.loads(ran.stdout)


def check_prometheus(binary: Path, chain: Path) -> None:
    target, web, config = free_address(), free_address(), chain.with_name("prometheus.yml")
    job = {"job_name": "hopmeter", "scrape_interval": "200ms", "static_configs": [{"targets": [target]}]}
    config.write_text(json.dumps({"scrape_configs": [job]}))

    def query(expression: str) -> list[Any]:
        reply = json.loads(fetch(f"http://{web}/api/v1/query?{urlencode({'query': expression})}"))
        return list(reply["data"]["result"])

    def value(expression: str) -> float:
        (only,) = query(expression)
        return float(only["value"][1])

    # Forty requests and then a long pause, in which the counters stand still to be read.
    stages = "load.stages=4s at 10/s, 5min at 0/s, 1s at 10/s"
    load = ["--set", "load={ target = 'a', arrivals = 'constant' }", "--set", stages]
    flags = [f"--config.file={config}", f"--storage.tsdb.path={chain.parent / 'tsdb'}", f"--web.listen-address={web}"]
    with running(program("prometheus"), *flags):
        eventually("Prometheus is scraping", lambda: query("up"))
        with running(binary, "run", chain, *load, "--port", target.split(":")[1], "--json") as run:
            completed = 'hopmeter_requests_total{outcome="completed"}'
            eventually("the load was scraped", lambda: query(f"{completed} >= 40"))
            eventually("it paused", lambda: query(f"changes({completed}[2s]) == 0"))
            page = fetch(f"http://{target}/metrics")
            subprocess.run([program("promtool"), "check", "metrics"], input=page, check=True)
            assert value(f"changes({completed}[5m])") >= 3, "the run wasn't seen under way"
            assert value("sum(resets(hopmeter_tasks_total[5m]))") == 0
            scraped = [value(completed), value('hopmeter_cost_usd_total{agent="a"}')]
            p99 = value('hopmeter_request_duration_seconds{quantile="0.99"}')
            by_agent = query('hopmeter_tasks_total{outcome="completed"}')
            run.send_signal(signal.SIGINT)
            result = json.loads(run.communicate()[0])
    assert scraped == [result["requests"]["completed"], result["cost"]["usd"]], scraped
    assert abs(p99 * 1e3 - result["latency_ms"]["p99"]) < 1e-6
    tasks = {series["metric"]["agent"]: int(series["value"][1]) for series in by_agent}
    assert tasks == {name: agent["completed"] for name, agent in result["agents"].items()}, tasks
    print(f"ok  Prometheus scraped {scraped[0]:.0f} requests, as the result has")


def as_zipkin(otlp_json: str) -> Iterator[dict[str, Any]]:
    """Reads a batch with OpenTelemetry's own message types, which refuse unknown fields."""

    # OTLP writes ids in hex where protobuf's JSON has base64.
    def in_base64(found: re.Match[str]) -> str:
        return found[1] + base64.b64encode(bytes.fromhex(found[2])).decode()

    standard = re.sub(r'("(?:traceId|spanId|parentSpanId)":")([0-9a-f]+)', in_base64, otlp_json)
    for resource in json_format.Parse(standard, ExportTraceServiceRequest()).resource_spans:
        (service,) = (pair.value.string_value for pair in resource.resource.attributes if pair.key == "service.name")
        for span in (span for scope in resource.scope_spans for span in scope.spans):
            assert (len(span.trace_id), len(span.span_id)) == (16, 8)
            yield {
                "traceId": span.trace_id.hex(),
                "id": span.span_id.hex(),
                "name": span.name,
                "timestamp": span.start_time_unix_nano // 1000,
                "duration": (span.end_time_unix_nano - span.start_time_unix_nano) // 1000,
                "localEndpoint": {"serviceName": service},
                "tags": {pair.key: str(pair.value.ListFields()[0][1]) for pair in span.attributes},
            } | ({"parentId": span.parent_span_id.hex()} if span.parent_span_id else {})


@contextmanager
def relay_to(zipkin: str) -> Iterator[str]:
    """conda-forge's Jaeger, 1.31, is older than Jaeger's OTLP port. This stands where a collector would."""

    class Relay(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            assert (self.path, self.headers["Content-Type"]) == ("/v1/traces", "application/json")
            batch = self.rfile.read(int(self.headers["Content-Length"])).decode()
            fetch(f"http://{zipkin}/api/v2/spans", list(as_zipkin(batch)))
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def check_jaeger(binary: Path, chain: Path, command: str) -> None:
    servers = ["admin.http", "collector.grpc-server", "collector.http-server", "collector.zipkin", "http-server"]
    addresses = {
        f"{server}.host-port": free_address() for server in [*servers, "query.grpc-server", "query.http-server"]
    }
    for protocol in ("jaeger-binary", "jaeger-compact", "zipkin-compact"):
        addresses[f"processor.{protocol}.server-host-port"] = free_address()
    addresses["reporter.grpc.host-port"] = addresses["collector.grpc-server.host-port"]
    api = f"http://{addresses['query.http-server.host-port']}/api"
    # Jaeger would otherwise send traces of itself to the default port.
    jaeger = ["env", "JAEGER_DISABLED=true", program("jaeger-all-in-one")]
    with (
        running(*jaeger, *(f"--{flag}={address}" for flag, address in addresses.items())),
        relay_to(addresses["collector.zipkin.host-port"]) as endpoint,
    ):
        eventually("Jaeger is up", lambda: fetch(f"{api}/services"))
        offered = printed(binary, command, chain, "--json", "--otlp", endpoint)["requests"]["offered"]

        def whole_traces() -> Any:
            traces = json.loads(fetch(f"{api}/traces?service=hopmeter&limit=1000"))["data"]
            return [len(trace["spans"]) for trace in traces] == [6] * offered and traces

        traces = eventually("each request is one trace of six spans", whole_traces)
    for trace in traces:
        service = {span["spanID"]: trace["processes"][span["processID"]]["serviceName"] for span in trace["spans"]}
        calls = [
            (service[up["spanID"]], service[span["spanID"]]) for span in trace["spans"] for up in span["references"]
        ]
        assert sorted(calls) == sorted([("hopmeter", "a"), *[("a", ODD_NAME), (ODD_NAME, "c")] * 2]), calls
        tags = [(tag["key"], tag["value"]) for span in trace["spans"] for tag in span["tags"]]
        assert tags.count(("gen_ai.operation.name", "invoke_agent")) == 5
        assert ("gen_ai.usage.input_tokens", "1000") in tags
    print(f"ok  Jaeger shows each of {offered} requests of `{command}` as one trace")


def check_schemas(binary: Path, chain: Path) -> None:
    schemas = [printed(binary, "schema", subject) for subject in ("scenario", "result")]
    for schema in schemas:
        Draft7Validator.check_schema(schema)
    scenarios, results = map(Draft7Validator, schemas)
    texts = [path.read_text() for path in [*ROOT.glob("scenarios/*.toml"), *ROOT.glob("tests/reports/*.toml"), chain]]
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        texts += re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)
    for text in texts:
        scenarios.validate(tomllib.loads(text))
    for wrong in [
        "sede = 1",
        "agents.a.slots = 0",
        "agents.a.balance = 'best'",
        "agents.a.steps = [{ wrok = '1s' }]",
        "agents.a.steps = [{ repeat = 2, steps = [{ work = { lognormal = { p51 = '1s' } } }] }]",
        "load.retries = true",
    ]:
        assert not scenarios.is_valid(tomllib.loads(wrong)), wrong
    for command in (
        ["sim", "--sample", "1"],
        ["run", "--set", "load.duration=1s"],
        ["sweep", "--vary", "load.rate=1,2"],
    ):
        result = printed(binary, *command, chain, "--json")
        results.validate(result)
        assert not results.is_valid(result | {"seed": "seven"})
    print(f"ok  the schemas hold of {len(texts)} scenarios, and of a simulation, a run and a sweep")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    binary = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder:
        chain = Path(folder) / "chain.toml"
        chain.write_text(CHAIN)
        check_schemas(binary, chain)
        check_prometheus(binary, chain)
        for command in ("sim", "run"):
            check_jaeger(binary, chain, command)


if __name__ == "__main__":
    main()
