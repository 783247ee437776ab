"""Gives `hopmeter kube`'s manifests to a real Kubernetes control plane, and runs the pods that it creates.

Usage: check_kube.py HOPMETER, with etcd, kube-apiserver, kube-controller-manager, kubectl and openssl on the PATH.

There is no kubelet. This script stands in for it: it fills each pod's volume and environment from the API server, and
runs its command as a local process. Each Service becomes a port on loopback.
"""

import base64
import contextlib
import json
import re
import secrets
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from local_cluster import assert_equals_simulation, free_port, run, started, wait_until

SHARDS = 4
# Its names and texts mean something to YAML or to Kubernetes, its seed is no int64, and its weights are out of order.
SCENARIO = """
seed = 18446744073709551557
thresholds = ["requests.offered == 120"]

[load]
target = { yes = 3, "$(HOPMETER_FLEET_TOKEN)" = 1 }
trace = "data/arrivals.csv"
text = ["on: 1:30\\n---\\n# $(HOME) 'é'\\t ", "no"]

[agents.yes]
slots = 32
price = { task = 0.001, input = 3.0 }
require = { bearer = { env = "CALLER_TOKEN" }, api_key = { file = "data/key.txt" } }
steps = [{ work = "2ms", tokens_in = { exp = 500 } }, { call = "$(HOPMETER_FLEET_TOKEN)", retries = 1, backoff = "1ms" }]
rules = [{ text = "^on: 1:30\\n---\\n# .\\\\(HOME\\\\) 'é'\\t $", steps = [{ work = "1ms", tokens_in = 7 }] }]

[agents."$(HOPMETER_FLEET_TOKEN)"]
price = { task = 0.01 }
steps = [{ work = "1ms" }, { fail = "failed", chance = 0.2 }]
"""


class Cluster:
    def __init__(self, config: Path) -> None:
        self.command = ("kubectl", f"--kubeconfig={config}", f"--cache-dir={config.parent / 'cache'}")

    def do(self, *arguments: str, given: str | None = None) -> str:
        return run(*self.command, *arguments, given=given)

    def refuses(self, *arguments: str, given: str | None = None) -> str:
        """What it says in refusing; nothing if it doesn't."""
        done = subprocess.run(
            [*self.command, *arguments], check=False, input=given, capture_output=True, text=True, timeout=60
        )
        return done.stderr if done.returncode else ""

    def get(self, *what: str) -> Any:
        return json.loads(self.do("get", *what, "--output=json"))

    def contents(self, kind: str, name: str) -> dict[str, bytes]:
        found = self.get(kind, name)
        texts, encoded = ({}, found["data"]) if kind == "secret" else (found["data"], found.get("binaryData", {}))
        return {key: text.encode() for key, text in texts.items()} | {
            key: base64.b64decode(text) for key, text in encoded.items()
        }


@contextlib.contextmanager
def control_plane(home: Path) -> Iterator[Cluster]:
    store, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    key, config, token = home / "accounts.pem", home / "kubeconfig", secrets.token_hex(16)
    run("openssl", "genrsa", "-out", key, "2048")
    (home / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(home / "apiserver.crt")}
    settings = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "local", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "admin"}}],
        "current-context": "local",
    }
    config.write_text(json.dumps(settings))
    etcd = [
        "etcd",
        f"--data-dir={home / 'etcd'}",
        "--unsafe-no-fsync",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
    ]
    api = [
        "kube-apiserver",
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        f"--cert-dir={home}",
        f"--token-auth-file={home / 'tokens.csv'}",
        "--authorization-mode=RBAC",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--service-account-issuer=https://127.0.0.1",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
    ]
    controllers = [
        "kube-controller-manager",
        f"--kubeconfig={config}",
        "--secure-port=0",
        "--leader-elect=false",
        "--controllers=job-controller,serviceaccount-controller",
    ]
    cluster = Cluster(config)
    with started(etcd, home / "etcd.log"), started(api, home / "apiserver.log"):
        wait_until("the API server is ready", lambda: not cluster.refuses("get", "--raw=/readyz"))
        with started(controllers, home / "controllers.log"):
            wait_until("the controllers run", lambda: not cluster.refuses("get", "serviceaccount", "default"))
            yield cluster


def environment(cluster: Cluster, pod: Any) -> dict[str, str]:
    def value(source: Any) -> str:
        if "secretKeyRef" in source:
            return cluster.contents("secret", source["secretKeyRef"]["name"])[source["secretKeyRef"]["key"]].decode()
        field = re.fullmatch(r"metadata\.(\w+)\['(.+)'\]", source["fieldRef"]["fieldPath"])
        assert field, source
        return str(pod["metadata"][field[1]][field[2]])

    return {variable["name"]: value(variable["valueFrom"]) for variable in pod["spec"]["containers"][0]["env"]}


def mount(cluster: Cluster, pod: Any, root: Path) -> Path:
    """Returns the working directory."""
    container, volumes = pod["spec"]["containers"][0], {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    for mounted in container["volumeMounts"]:
        for source in volumes[mounted["name"]]["projected"]["sources"]:
            [(kind, reference)] = source.items()
            contents = cluster.contents(kind.lower(), reference["name"])
            for item in reference["items"]:
                path = root / mounted["mountPath"].lstrip("/") / item["path"]
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(contents[item["key"]])
    return root / str(container["workingDir"]).lstrip("/")


def expand(argument: str, env: dict[str, str]) -> str:
    """As a kubelet does: `$(NAME)` is a variable, and `$$` a dollar."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda found: env.get(found[1], found[0]) if found[1] else "$", argument)


class Network:
    """Gives each Service, and the one pod that it selects, a port on loopback."""

    def __init__(self, services: list[Any], pods: list[Any]) -> None:
        self.ports: dict[str, int] = {}
        self.addresses: dict[str, str] = {}
        for service in services:
            selector, [exposed] = service["spec"]["selector"].items(), service["spec"]["ports"]
            [pod] = [pod for pod in pods if selector <= pod["metadata"]["labels"].items()]
            container = pod["spec"]["containers"][0]
            [target] = [port for port in container["ports"] if port["name"] == exposed["targetPort"]]
            assert {"--host=0.0.0.0", f"--port={target['containerPort']}"} <= set(container["args"])
            port = self.ports[pod["metadata"]["name"]] = free_port()
            self.addresses[f"http://{service['metadata']['name']}:{exposed['port']}"] = f"http://127.0.0.1:{port}"

    def translate(self, pod: str, argument: str) -> str:
        match argument.partition("="):
            case "--fleet", _, address:
                return f"--fleet={self.addresses[address]}"
            case "--host", _, _:
                return "--host=127.0.0.1"
            case "--port", _, _:
                return f"--port={self.ports[pod]}"
            case _:
                return argument

    def passes_probes(self, pod: Any) -> bool:
        container, port = pod["spec"]["containers"][0], self.ports[pod["metadata"]["name"]]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            for probe in "readinessProbe", "livenessProbe":
                direct.open(f"http://127.0.0.1:{port}{container[probe]['httpGet']['path']}", timeout=5).close()
        except OSError:
            return False
        return True


def run_pods(cluster: Cluster, binary: Path, home: Path, selector: str) -> str:
    """Returns their logs, one after another, as `kubectl logs` would."""
    pods = cluster.get("pods", selector)["items"]
    network = Network(cluster.get("services", selector)["items"], pods)
    parts = [pod for pod in pods if pod["metadata"]["name"] in network.ports]
    with contextlib.ExitStack() as running:

        def start(pod: Any) -> subprocess.Popen[bytes]:
            name, container, env = pod["metadata"]["name"], pod["spec"]["containers"][0], environment(cluster, pod)
            assert container["resources"]["requests"].keys() == {"cpu", "memory"}
            command = [network.translate(name, expand(word, env)) for word in container["command"] + container["args"]]
            folder = mount(cluster, pod, home / name)
            return running.enter_context(
                started(command, home / f"{name}.pod", folder, env | {"PATH": str(binary.parent)})
            )

        processes = [start(pod) for pod in parts]
        wait_until("the parts pass their probes", lambda: all(map(network.passes_probes, parts)), 30)
        processes += [start(pod) for pod in pods if pod not in parts]
        assert [process.wait(120) for process in reversed(processes)] == [0] * len(pods)
    return "".join(log.read_text() for log in home.glob("*.pod"))


def check(binary: Path, home: Path, cluster: Cluster) -> None:
    scenario, hidden = home / "scenario.toml", secrets.token_hex(8)
    scenario.write_text(SCENARIO)
    (home / "data").mkdir()
    (home / "data/arrivals.csv").write_text("time_s\n" + "".join(f"{row / 100}\n" for row in range(120)))
    (home / "data/key.txt").write_text(hidden)
    cluster.do("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
    tokens = [f"--from-literal={name}={hidden}" for name in ("CALLER_TOKEN", "HOPMETER_FLEET_TOKEN")]
    cluster.do("create", "secret", "generic", "hopmeter", *tokens, f"--from-file={home / 'data/key.txt'}")

    parts = ["--part=yes", "--part=$(HOPMETER_FLEET_TOKEN)"]
    manifests = run(binary, "kube", scenario, f"--shards={SHARDS}", *parts, "--start-at=15s", "--cpus=1")
    assert hidden not in manifests and base64.b64encode(hidden.encode()).decode() not in manifests
    apply = ["apply", "--validate=strict", "--warnings-as-errors", "--filename=-"]
    misspelt = manifests.replace("completionMode", "completionMod")
    assert "unknown field" in cluster.refuses(*apply, "--dry-run=server", given=misspelt)
    cluster.do(*apply, given=manifests)

    selector = "--selector=app.kubernetes.io/instance=hopmeter"
    wait_until("the controller made every pod", lambda: len(cluster.get("pods", selector)["items"]) == SHARDS + 2, 60)
    logs = run_pods(cluster, binary, home, selector)
    assert hidden not in logs
    merged = json.loads(run(binary, "merge", "-", "--json", given=logs))
    assert (merged["merged"]["shards"], merged["merged"]["parts"], merged.get("partial")) == (SHARDS, 2, None)
    assert_equals_simulation(merged, binary, scenario)
    print(f"kube: {SHARDS} indexed pods and 2 parts merged to the {merged['tasks']} tasks and the cost of one process")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, control_plane(Path(folder)) as cluster:
        check(Path(sys.argv[1]).resolve(), Path(folder), cluster)


if __name__ == "__main__":
    main()
