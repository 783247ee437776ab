#!/usr/bin/env bash
# Installs the official A2A SDKs that tests/peers runs against, and the Python linters, under target/peers.
# It needs python3 and npm.
set -euo pipefail
cd "$(dirname "$0")/.."
agents=tests/peers/agents
home=target/peers

environment() {
  local name=$1
  shift
  [ -x "$home/$name/bin/pip" ] || python3 -m venv "$home/$name"
  "$home/$name/bin/pip" install --quiet --disable-pip-version-check "$@"
}

environment python -r $agents/requirements.txt 'a2a-sdk[signing]' ruff mypy
environment python03 -r $agents/requirements-03.txt

mkdir -p $home/js
cp $agents/package.json $agents/js_agent.mjs $home/js/
npm install --prefix $home/js --silent --no-audit --no-fund
