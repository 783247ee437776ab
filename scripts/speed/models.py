"""The rows of the mock model and its tap. wrk sends the load, and only the server is charged."""

import json
import re
import resource
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from local_cluster import free_port

from .process import CLIENT_CORE, HOPMETER, ROOT, Command, Server, listening, run, serving
from .rows import IN_FLIGHT, Figure, ceiling, rate

RIVALS = ROOT / "target/peers/rivals/bin"
CHAT = "v1/chat/completions"
TOKENS = 100
OPEN_STREAMS = 10_000

NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
  access_log off; keepalive_requests 10000000; client_body_buffer_size 64k;
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  upstream provider {{ server {provider}; keepalive 256; keepalive_requests 10000000; }}
  server {{
    listen 127.0.0.1:{port};
    location / {{ proxy_pass http://provider; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off; }}
  }}
}}
"""


def call(streams: bool) -> str:
    """With a prompt of 2 kB."""
    messages = [{"role": "system", "content": "Plan the trip. " * 120}, {"role": "user", "content": "Lisbon. " * 30}]
    return json.dumps({"model": "gpt-4o", "messages": messages, "stream": streams})


def hammer(url: str, streams: bool, connections: int = IN_FLIGHT) -> tuple[int, float]:
    """The calls that were answered in three seconds, and their p99 in milliseconds."""
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(
            f"wrk.method = 'POST'\nwrk.headers['content-type'] = 'application/json'\nwrk.body = [[{call(streams)}]]\n"
        )
        script.flush()
        out = run(["wrk", "-t1", f"-c{connections}", "-d3s", "--latency", "-s", script.name, url]).out
    calls, p99 = re.search(r"(\d+) requests in", out), re.search(r"99%\s+([\d.]+)(us|ms|s)", out)
    if not calls or not p99 or "Non-2xx" in out or "Socket errors" in out:
        raise SystemExit(f"not every call to {url} was answered:\n{out}")
    return int(calls[1]), float(p99[1]) * {"us": 1e-3, "ms": 1, "s": 1e3}[p99[2]]


def served(server: Server, path: str, streams: bool) -> float:
    before = server.cpu_s()
    return hammer(server.url + path, streams)[0] / (server.cpu_s() - before)


def mock(*settings: str) -> Command:
    changes = [word for setting in settings for word in ("--set", f"models.default.{setting}")]
    instant = ["--set", "models.default.first_token=0", "--set", "models.default.tokens_per_s=1e9"]
    return [HOPMETER, "serve", "--model", "mock", "--threads", 1, *instant, *changes]


def events_of_a_call(url: str) -> int:
    command: Command = ["curl", "--silent", "--fail", "--noproxy", "*", "--json", call(True), url]
    return run(command).out.count("data:")


def row_13() -> list[Figure]:
    with serving(mock()) as server:
        ours = served(server, f"llm/{CHAT}", False)
    with serving([RIVALS / "vidaimock", "--host", "127.0.0.1", "--workers", 1, "--mode", "benchmark"]) as server:
        theirs = served(server, CHAT, False)
    return [rate(13, "Mock model: plain calls with a 2 kB prompt", ours, "VidaiMock", theirs, 2)]


def row_14() -> list[Figure]:
    def events(command: Command, path: str) -> float:
        with serving(command) as server:
            return events_of_a_call(server.url + path) * served(server, path, True)

    with tempfile.NamedTemporaryFile("w", suffix=".toml") as settings:
        settings.write(f'[latency]\nprofile = "instant"\n[response]\ntarget_tokens = {TOKENS}\n')
        settings.flush()
        theirs = events(
            [RIVALS / "llmsim", "serve", "--host", "127.0.0.1", "--config", settings.name], f"openai/{CHAT}"
        )
    ours = events(mock(), f"llm/{CHAT}")
    memory = ceiling(14, "10,000 open model streams", "MB", memory_of_open_streams() / 1e6, 200)
    return [rate(14, "Mock model: stream events, 100 tokens a call", ours, "llmsim", theirs, 3), memory]


def memory_of_open_streams() -> int:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    body = call(True)
    request = f"POST /llm/{CHAT} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
    with serving(mock("tokens_per_s=1")) as server, ExitStack() as sockets:
        for _ in range(OPEN_STREAMS):
            caller = sockets.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            caller.sendall(request)
            if not caller.recv(4096).startswith(b"HTTP/1.1 200"):
                raise SystemExit("a stream did not open")
        time.sleep(2)
        return server.resident_bytes()


@contextmanager
def nginx(provider: Server) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        port, settings = free_port(), Path(folder, "nginx.conf")
        settings.write_text(NGINX.format(folder=folder, port=port, provider=f"127.0.0.1:{provider.port}"))
        with listening(["nginx", "-e", "stderr", "-c", settings], port) as server:
            yield server


def row_15() -> list[Figure]:
    """The provider is hopmeter's mock, on the client's core."""
    found = []
    with serving(mock(), CLIENT_CORE) as provider:
        tap: Command = [HOPMETER, "serve", "--model", f"{provider.url}llm", "--threads", 1]
        for kind, streams in [("plain", False), ("streamed", True)]:
            with serving(tap) as server:
                ours = served(server, f"llm/{CHAT}", streams)
            with nginx(provider) as server:
                theirs = served(server, f"llm/{CHAT}", streams)
            found.append(rate(15, f"Model tap: {kind} calls", ours, "nginx", theirs, 0.5))
        with serving(tap) as server:
            through, direct = (hammer(f"{one.url}llm/{CHAT}", True, 1)[1] for one in (server, provider))
    return [*found, ceiling(15, "What it adds to a lone stream's p99", "µs", max(1e3 * (through - direct), 1), 1000)]


ROWS = {13: row_13, 14: row_14, 15: row_15}
