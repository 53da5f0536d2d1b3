#!/usr/bin/env bash
# Writes the publisher's address and public key into lifecycle/Cargo.toml. `cargo binstall` reads them there, and so
# does release/finish.sh.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

if (($# != 2)) || [ -z "$1" ]; then
  echo "usage: release/configure.sh ADDRESS PUBLIC-KEY-FILE" >&2
  exit 2
fi
address=${1%/}
check_address "$address"
key=$(public_key_in "$2")

heading='# Written by release/configure.sh, from here to the end.'
rest=$(sed "\|^$heading\$|,\$d" "$manifest")
{
  cat <<TOML
$rest

$heading
[package.metadata.release]
address = "$address"

[package.metadata.binstall]
pkg-fmt = "tgz"
bin-dir = "{ bin }"
# That would be another party's build.
disabled-strategies = ["quick-install"]

[package.metadata.binstall.signing]
algorithm = "minisign"
pubkey = "$key"
file = "{ url }.minisig"

[package.metadata.binstall.overrides]
TOML
  # The Linux program is static, so it serves musl too.
  for target in {x86_64,aarch64}-unknown-linux-{gnu,musl} aarch64-apple-darwin; do
    case $target in *-darwin) system=macos ;; *) system=linux ;; esac
    echo "$target.pkg-url = \"$address/palisade-{ version }-${target%%-*}-$system.tar.gz\""
  done
} >"$manifest"
echo "wrote the address and the key to lifecycle/Cargo.toml; commit it"
