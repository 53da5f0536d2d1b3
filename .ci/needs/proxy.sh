#!/usr/bin/env bash
# Installs what the proxy's ignored tests need, apart from cargo and a running Docker engine.
set -euo pipefail

declare -A packages=(
    [curl]=curl [docker-compose]=docker-compose [git]=git [ip]=iproute2 [npm]=npm [openssl]=openssl
    [pip3]=python3-pip [python3]=python3 [ssh]=openssh-client [sshd]=openssh-server [unshare]=util-linux
)
PATH=$PATH:/usr/sbin:/sbin
if docker compose version >/dev/null 2>&1; then
    unset 'packages[docker-compose]'
fi

missing=()
for program in "${!packages[@]}"; do
    command -v "$program" >/dev/null || missing+=("${packages[$program]}")
done
if ((${#missing[@]})); then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
fi
