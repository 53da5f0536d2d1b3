#!/usr/bin/env bash
# Makes the guests in which older kernels, cgroups v2 and AppArmor are tested.
set -euo pipefail

apt-get install -y -qq --no-install-recommends debian-archive-keyring e2fsprogs mmdebstrap
command -v qemu-system-x86_64 >/dev/null || apt-get install -y -qq --no-install-recommends qemu-system-x86
.ci/guest build "$PALISADE_CI_TOOLS/guests" bookworm trixie
