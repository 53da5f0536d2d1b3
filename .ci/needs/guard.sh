#!/usr/bin/env bash
# Installs what the guard's ignored tests need: shfmt to compare the parser with, a stock of real scripts, and a
# file system that ignores case.
set -euo pipefail

missing=()
command -v shfmt >/dev/null || missing+=(shfmt)
command -v mount.exfat-fuse >/dev/null || missing+=(exfat-fuse)
command -v mkfs.exfat >/dev/null || missing+=(exfatprogs)
command -v git >/dev/null || missing+=(git)
[[ -f /usr/share/bash-completion/bash_completion ]] || missing+=(bash-completion)
if ((${#missing[@]})); then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
fi
