#!/usr/bin/env bash
# Installs the linters, the real agents, and the programs that the sandbox tests run.
set -euo pipefail

apt-get install -y -qq --no-install-recommends binutils busybox-static curl fish git iproute2 perl python3-venv shellcheck strace tmux zsh
command -v npm >/dev/null || apt-get install -y -qq --no-install-recommends npm
docker compose version >/dev/null 2>&1 || apt-get install -y -qq --no-install-recommends docker-compose

[ -x "$PALISADE_CI_TOOLS/bin/pip" ] || /usr/bin/python3 -m venv "$PALISADE_CI_TOOLS"
"$PALISADE_CI_TOOLS/bin/pip" install --quiet mypy ruff claude-agent-sdk==0.2.205 openai-codex-cli-bin==0.169.0

# Hermes pins its dependencies, so it gets an environment of its own.
[ -x "$PALISADE_CI_TOOLS/hermes/bin/pip" ] || /usr/bin/python3 -m venv "$PALISADE_CI_TOOLS/hermes"
"$PALISADE_CI_TOOLS/hermes/bin/pip" install --quiet hermes-agent==0.19.0

[ -x "$PALISADE_CI_TOOLS/cargo-deny/bin/cargo-deny" ] ||
  micromamba create --quiet --yes --prefix "$PALISADE_CI_TOOLS/cargo-deny" --channel conda-forge cargo-deny=0.19.0
