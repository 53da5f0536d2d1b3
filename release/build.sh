#!/usr/bin/env bash
# Adds this machine's archive to a folder, and makes that a release with release/finish.sh.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

usage() {
  echo "usage: release/build.sh [--url ADDRESS] [--key FILE] [--binary FILE] FOLDER" >&2
  echo "  --url     where the folder will be served [default: what release/configure.sh wrote]" >&2
  echo "  --key     the minisign secret key that signs every archive in the folder" >&2
  echo "  --binary  pack this program, and build none" >&2
  exit 2
}

binary='' folder='' finish=("$top/release/finish.sh")
while (($#)); do
  case $1 in
    --url) (($# > 1)) || usage; check_address "$2"; finish+=("$1" "$2"); shift ;;
    --key) (($# > 1)) || usage; [ -r "$2" ] || fail "cannot read $2"; finish+=("$1" "$2"); shift ;;
    --binary) (($# > 1)) || usage; binary=$2; shift ;;
    -*) usage ;;
    *) [ -z "$folder" ] || usage; folder=$1 ;;
  esac
  shift
done
[ -n "$folder" ] || usage

processor=$(uname -m | sed 's/arm64/aarch64/; s/amd64/x86_64/')
platform=$processor-$(uname -s | sed 's/Linux/linux/; s/Darwin/macos/')
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
if [ -z "$binary" ]; then
  if [[ $platform == *-macos ]]; then
    # A Mac's program carries the Linux one, for its containers.
    version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$top/Cargo.toml")
    linux=$folder/palisade-$version-$processor-linux.tar.gz
    [ -f "$linux" ] || fail "the program for macOS holds the one for Linux, so build $linux first"
    tar -xzOf "$linux" palisade >"$stage/linux"
    export PALISADE_LINUX_PROGRAM=$stage/linux
  fi
  (cd "$top" && cargo build --release --locked --package palisade --target-dir target)
  binary=$top/target/release/palisade
fi
install -m 755 "$binary" "$stage/palisade"
install -m 644 "$top/LICENSE-APACHE" "$top/LICENSE-MIT" "$stage"

[[ $("$stage/palisade" --version) =~ ^palisade\ ([0-9]+\.[0-9]+\.[0-9]+[0-9A-Za-z.+-]*)$ ]] ||
  fail "$binary does not report a version of palisade"
archive=palisade-${BASH_REMATCH[1]}-$platform.tar.gz
if [[ $platform == *-linux && $(ldd "$stage/palisade" 2>/dev/null) == *'=>'* ]]; then
  fail "$binary is not static, so containers could not run it; see docs/architecture.md"
fi

mkdir -p "$folder"
if [[ $platform == *-macos ]]; then as_root=(--uid 0 --gid 0 --no-mac-metadata --no-xattrs); else as_root=(--owner=0 --group=0); fi
tar -C "$stage" "${as_root[@]}" -cf - palisade LICENSE-APACHE LICENSE-MIT | gzip -9n >"$stage/$archive"
rm -f "$folder/$archive.minisig"
mv -f "$stage/$archive" "$folder/"
"${finish[@]}" "$folder"
