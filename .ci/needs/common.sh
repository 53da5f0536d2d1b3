#!/usr/bin/env bash
# Installs the programs that every job needs, and an environment for the others' Python packages.
set -euo pipefail

apt-get install -y -qq --no-install-recommends binutils busybox-static curl fish git gpg gpg-agent gpgsm iproute2 minisign perl python3-venv strace tmux zsh
command -v npm >/dev/null || apt-get install -y -qq --no-install-recommends npm
docker compose version >/dev/null 2>&1 || apt-get install -y -qq --no-install-recommends docker-compose

[ -x "$PALISADE_CI_TOOLS/bin/pip" ] || /usr/bin/python3 -m venv "$PALISADE_CI_TOOLS"
