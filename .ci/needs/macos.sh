#!/usr/bin/env bash
# Installs what checks the code for macOS: a Rust with that system's library, and zig for the parts in C.
# conda-forge has no such library for the oldest Rust that we support.
set -euo pipefail

folder=$PALISADE_CI_TOOLS/macos
[ -x "$folder/bin/cargo" ] ||
  micromamba create --quiet --yes --prefix "$folder" --channel conda-forge rust=1.96.0 rust-std-aarch64-apple-darwin=1.96.0
"$PALISADE_CI_TOOLS/bin/pip" install --quiet ziglang==0.17.1

cat >"$folder/bin/zig-cc" <<'SCRIPT'
#!/bin/sh
exec "$PALISADE_CI_TOOLS/bin/python" -m ziglang cc --target=aarch64-macos "$@"
SCRIPT
chmod 755 "$folder/bin/zig-cc"
