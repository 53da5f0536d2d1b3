#!/usr/bin/env bash
# Installs what the tests of long-lived sandboxes need, apart from a running Docker engine: rootless engines, newer
# versions of Compose, and a Debian root file system that has the default image's packages.
set -euo pipefail

apt-get install -y -qq --no-install-recommends catatonit mmdebstrap netavark nftables podman procps rootlesskit runc uidmap

for version in 2.40.1 5.5.1; do
    prefix=$PALISADE_CI_TOOLS/compose-$version
    [[ -x $prefix/bin/docker-compose ]] || micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "docker-compose=$version"
done

debian=$PALISADE_CI_TOOLS/debian.tar
packages=$(grep -o 'recommends .*[a-z]' lifecycle/crates/containers/data/sandbox.Dockerfile | cut -d' ' -f2-)
if [[ ! -s $debian || $(cat "$debian.packages" 2>/dev/null) != "$packages" ]]; then
    # shellcheck disable=SC2016 # The hook's $1 is the new root.
    mmdebstrap --quiet --variant=apt --include="$packages" --dpkgopt=force-unsafe-io \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
        --customize-hook='rm "$1/etc/apt/sources.list"' --format=tar bookworm "$debian.part"
    mv "$debian.part" "$debian"
    echo "$packages" >"$debian.packages"
fi
