#!/usr/bin/env bash
# Installs the official SDKs, four agent frameworks, llama.cpp, Jaeger, Kubernetes' servers and the Python linters under
# target/peers, and Debian's Chromium, Prometheus and Slurm if they are missing. It needs python3, npm and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
agents=tests/peers/agents
providers=tests/peers/providers
home=target/peers

environment() {
  local name=$1
  shift
  [ -x "$home/$name/bin/pip" ] || python3 -m venv "$home/$name"
  "$home/$name/bin/pip" install --quiet --disable-pip-version-check "$@"
}

environment python -r $agents/requirements.txt 'a2a-sdk[signing]'
environment checks -r tests/reports/requirements.txt ruff mypy
environment python03 -r $agents/requirements-03.txt

# The frameworks pin hundreds of packages, which uv installs many times faster.
environment uv uv
for name in fake adk strands pydantic maf; do
  [ -x "$home/$name/bin/python" ] || python3 -m venv --without-pip "$home/$name"
  $home/uv/bin/uv pip install --quiet --compile-bytecode --python "$home/$name" -r "tests/peers/frameworks/requirements-$name.txt"
done

# The model providers' SDKs, and MCP's in two versions.
for name in providers mcp1; do
  [ -x "$home/$name/bin/python" ] || python3 -m venv --without-pip "$home/$name"
done
$home/uv/bin/uv pip install --quiet --compile-bytecode --python $home/providers -r $providers/requirements.txt
$home/uv/bin/uv pip install --quiet --python $home/mcp1 'mcp<2'
mkdir -p $home/providers-js
cp $providers/package.json $providers/*.mjs $home/providers-js/
npm install --prefix $home/providers-js --silent --no-audit --no-fund

[ -x $home/llama/bin/llama-server ] || micromamba create --quiet --yes --prefix "$PWD/$home/llama" --channel conda-forge 'llama.cpp=*=cpu*'
[ -f $home/llama/smol.gguf ] || $home/providers/bin/python $providers/make_gguf.py $home/llama/smol.gguf

mkdir -p $home/js
cp $agents/package.json $agents/js_agent.mjs $home/js/
npm install --prefix $home/js --silent --no-audit --no-fund

[ -x $home/jaeger/bin/jaeger-all-in-one ] || micromamba create --quiet --yes --prefix "$PWD/$home/jaeger" --channel conda-forge jaeger
[ -x $home/kubernetes/bin/kube-apiserver ] ||
  micromamba create --quiet --yes --prefix "$PWD/$home/kubernetes" --channel conda-forge etcd kubernetes-server kubernetes-client

debian=(chromium prometheus fonts-inter slurm-wlm munge iproute2 openssl)
if ! dpkg --status "${debian[@]}" > /dev/null 2>&1; then
  as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes "${debian[@]}"
fi
