#!/usr/bin/env bash
# Makes a folder of archives a release, to put on a web server as it is: signs them, and adds install.sh and SHA256SUMS.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

usage() {
  echo "usage: release/finish.sh [--url ADDRESS] [--key FILE] FOLDER" >&2
  echo "  --url  where the folder will be served [default: what release/configure.sh wrote]" >&2
  echo "  --key  the minisign secret key that signs every archive in the folder" >&2
  exit 2
}

address=$(configured address) key=$(configured pubkey) secret='' folder=''
while (($#)); do
  case $1 in
    --url) (($# > 1)) || usage; address=$2; shift ;;
    --key) (($# > 1)) || usage; secret=$2; shift ;;
    -*) usage ;;
    *) [ -z "$folder" ] || usage; folder=$1 ;;
  esac
  shift
done
[ -n "$folder" ] || usage
check_address "$address"
archives=("$folder"/palisade-*.tar.gz)
[ -f "${archives[0]}" ] || fail "$folder holds no archive; make one with release/build.sh"

if [ -n "$secret" ]; then
  command -v minisign >/dev/null || fail "signing needs minisign; install it"
  stage=$(mktemp -d)
  trap 'rm -rf "$stage"' EXIT
  minisign -R -s "$secret" -p "$stage/public"
  own=$(public_key_in "$stage/public")
  [ "${key:=$own}" = "$own" ] || fail "$secret is not the key that lifecycle/Cargo.toml names; nothing was signed"
  # Each signature covers its archive's name too, in minisign's usual comment.
  minisign -S -s "$secret" -m "${archives[@]}"
else
  echo "release/finish.sh: nothing was signed, and self-upgrade refuses an unsigned archive; to sign, give --key" >&2
fi

sed "s|^built_for=''\$|built_for='$address'|; s|^signed_by=''\$|signed_by='$key'|" "$top/release/install.sh" >"$folder/install.sh"
cd -- "$folder"
if command -v sha256sum >/dev/null; then sum=(sha256sum); else sum=(shasum -a 256); fi
"${sum[@]}" palisade-*.tar.gz install.sh >SHA256SUMS
cat SHA256SUMS
