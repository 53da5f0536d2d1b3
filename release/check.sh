#!/usr/bin/env bash
# Installs Palisade as a user would, and checks that the program is static and runs the main job.
# It builds without optimisation: the linking is the same as in a release build, which takes minutes longer.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

usage() {
  echo "usage: release/check.sh git|packages FOLDER" >&2
  echo "  git       from this checkout's last commit, through a git URL" >&2
  echo "  packages  from what cargo package makes and verifies" >&2
  exit 2
}
(($# == 2)) || usage
mkdir -p "$2"
root=$(cd "$2" && pwd)
install=(cargo install --quiet --debug --force --root "$root" --target-dir "$PWD/target")

case $1 in
  # Without --rev, cargo takes an earlier commit's build in the same target folder for this one's.
  git) "${install[@]}" --locked --git "file://$PWD" --rev "$(git rev-parse HEAD)" palisade ;;
  packages)
    cargo package --quiet --workspace --exclude palisade-bench --exclude palisade-fuzz
    version=$(cargo pkgid --package palisade | sed 's/.*[@#]//')
    for archive in target/package/palisade*-"$version".crate; do
      tar -C "$root" -xzf "$archive"
      package=$(basename "$archive" "-$version.crate")
      [[ $package == palisade ]] || install+=(--config "patch.crates-io.$package.path='$root/$package-$version'")
    done
    "${install[@]}" --path "$root/palisade-$version"
    ;;
  *) usage ;;
esac

program=$root/bin/palisade
strip "$program"
headers=$(readelf --wide --file-header --program-headers --dynamic "$program")
if grep -qE 'INTERP|NEEDED' <<<"$headers" || ! grep -q 'Position-Independent' <<<"$headers" || ! grep -q '(RELR)' <<<"$headers"; then
  echo "the installed program is not static and position-independent with packed relocations" >&2
  exit 1
fi
env -i "$program" verify
