#!/usr/bin/env bash
# Makes a release: this machine's archive, install.sh and SHA256SUMS, in a folder to put on a web server as it is.
# Archives that the folder holds already, such as another machine's, are listed too.
set -euo pipefail

usage() {
  echo "usage: release/build.sh [--url ADDRESS] [--binary FILE] FOLDER" >&2
  echo "  --url     where the folder will be served, so that install.sh needs no variable" >&2
  echo "  --binary  pack this program, and build none" >&2
  exit 2
}
fail() { echo "release/build.sh: $*" >&2 && exit 1; }

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
address='' binary='' folder=''
while (($#)); do
  case $1 in
    --url) (($# > 1)) || usage; address=$2; shift ;;
    --binary) (($# > 1)) || usage; binary=$2; shift ;;
    -*) usage ;;
    *) [ -z "$folder" ] || usage; folder=$1 ;;
  esac
  shift
done
[ -n "$folder" ] || usage
# It goes into a script, between quotes.
plain='^(https?://[][A-Za-z0-9._~:/%+=,-]+)?$'
[[ $address =~ $plain ]] || fail "--url takes a plain https address, with no login or query"

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
if [ -z "$binary" ]; then
  (cd "$top" && cargo build --release --locked --package palisade --target-dir target)
  binary=$top/target/release/palisade
fi
install -m 755 "$binary" "$stage/palisade"
install -m 644 "$top/LICENSE-APACHE" "$top/LICENSE-MIT" "$stage"

platform=$(uname -m | sed 's/arm64/aarch64/; s/amd64/x86_64/')-$(uname -s | sed 's/Linux/linux/; s/Darwin/macos/')
[[ $("$stage/palisade" --version) =~ ^palisade\ ([0-9]+\.[0-9]+\.[0-9]+[0-9A-Za-z.+-]*)$ ]] ||
  fail "$binary does not report a version of palisade"
archive=palisade-${BASH_REMATCH[1]}-$platform.tar.gz
if [[ $platform == *-linux && $(ldd "$stage/palisade" 2>/dev/null) == *'=>'* ]]; then
  fail "$binary is not static, so containers could not run it; see docs/architecture.md"
fi

mkdir -p "$folder"
tar -C "$stage" --owner=0 --group=0 -cf - palisade LICENSE-APACHE LICENSE-MIT | gzip -9n >"$stage/$archive"
mv -f "$stage/$archive" "$folder/"
sed "s|^built_for=''\$|built_for='$address'|" "$top/release/install.sh" >"$folder/install.sh"
cd -- "$folder"
if command -v sha256sum >/dev/null; then sum=(sha256sum); else sum=(shasum -a 256); fi
"${sum[@]}" palisade-*.tar.gz install.sh >SHA256SUMS
cat SHA256SUMS
