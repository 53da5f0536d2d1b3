#!/bin/sh
# Installs Palisade as ~/.local/bin/palisade, from a release that release/build.sh made. It needs no root.
#
#   PALISADE_RELEASE_URL     the folder that holds SHA256SUMS, if this copy names none or you want another
#   PALISADE_RELEASE_KEY     the publisher's minisign public key, if this copy names none or you want another
#   PALISADE_INSTALL_DIR     where the program goes
#   PALISADE_NO_MODIFY_PATH  if set, no shell's start-up file is changed
set -eu

# release/finish.sh fills these in.
built_for=''
signed_by=''

fail() {
  printf 'palisade: %s\n' "$*" >&2
  exit 1
}

fetch() { # NAME
  curl --fail --silent --show-error --location --globoff --proto-redir "$redirects" --connect-timeout 30 \
    --speed-limit 1 --speed-time 60 --max-filesize 536870912 --output "$stage/$1" -- "$address/$1" ||
    fail "cannot download $address/$1"
}

digest() { # FILE
  if command -v sha256sum >/dev/null; then sha256sum <"$1"; else shasum -a 256 <"$1"; fi | cut -c -64
}

# A key that came with this script came from the archive's server, so little is lost if it cannot be used yet.
check_signature() { # NAME
  if ! command -v minisign >/dev/null; then
    [ -z "${PALISADE_RELEASE_KEY:-}" ] || fail "install minisign, so that the archive can be checked against PALISADE_RELEASE_KEY"
    echo "palisade: minisign is not installed, so the signature was not checked, only the SHA-256" >&2
    return
  fi
  fetch "$1.minisig"
  comment=$(minisign -V -H -Q -P "$key" -m "$stage/$1") || fail "$1: the publisher's key did not sign it; nothing was installed"
  signed_as=$(printf '%s\n' "$comment" | tr '\t' '\n' | sed -n 's/^file://p')
  [ "$signed_as" = "$1" ] || fail "$1: the publisher signed it as $signed_as; nothing was installed"
}

# Prints `VERSION DIGEST` of the newest archive for this machine. A tilde sorts a prerelease before its release.
newest() { # PLATFORM
  tr -d '\r' <"$stage/SHA256SUMS" |
    sed -n "s|^[^0-9a-fA-F]*\([0-9a-fA-F]\{64\}\)[[:space:]*]*\(\./\)\{0,1\}palisade-\([0-9][0-9A-Za-z.+-]*\)-$1\.tar\.gz *\$|\3 \1|p" |
    sed 's/^\([0-9.]*\)-/\1~/' | sort -k 1,1V | tail -n 1 | tr '~' -
}

add_to_path() { # FOLDER
  case $1 in
    "$HOME/.local/bin") word="\"\$HOME/.local/bin\"" ;;
    *) word="'$(printf %s "$1" | sed "s/'/'\\\\''/g")'" ;;
  esac
  line="case \":\$PATH:\" in *:$word:*) ;; *) export PATH=$word:\"\$PATH\" ;; esac"
  # Bash reads only the first of these that exists.
  login=$HOME/.profile
  for file in "$HOME/.bash_login" "$HOME/.bash_profile"; do
    if [ -f "$file" ]; then login=$file; fi
  done
  set -- "$login" "$HOME/.bashrc"
  if command -v zsh >/dev/null; then set -- "$@" "${ZDOTDIR:-$HOME}/.zshenv"; fi
  for file; do
    grep -qsF -- "$line" "$file" || printf '\n%s\n' "$line" >>"$file" || echo "palisade: add this to $file: $line" >&2
  done
}

# In a function, so that a download of this script that is cut short runs nothing.
main() {
  address=${PALISADE_RELEASE_URL:-$built_for}
  address=${address%/}
  [ -n "$address" ] || fail "this copy names no release; set PALISADE_RELEASE_URL to the folder that holds SHA256SUMS"
  host=${address#*://}
  host=${host%%/*}
  case $host in *@*) fail "the release address holds a login; leave it out" ;; esac
  case $address in *[[:space:]?#]*) fail "the release address is not that of a folder" ;; esac
  case ${address%%:*}:$(printf %s "$host" | sed 's/:[0-9]*$//') in
    https:*) redirects='=https' ;;
    http:127.0.0.1 | http:localhost | 'http:[::1]') redirects='=http,https' ;;
    *) fail "a release needs https, and this is $address" ;;
  esac
  # The file of a key has a comment before it.
  key=$(printf '%s\n' "${PALISADE_RELEASE_KEY:-$signed_by}" | tr -d '\r' | awk 'NF { last = $NF } END { print last }')
  command -v curl >/dev/null || fail "this needs curl; install it"
  platform=$(uname -m | sed 's/arm64/aarch64/; s/amd64/x86_64/')-$(uname -s | sed 's/Linux/linux/; s/Darwin/macos/')
  # A shell under Rosetta reports the processor that it was built for.
  if [ "$platform" = x86_64-macos ] && [ "$(sysctl -n hw.optional.arm64 2>/dev/null)" = 1 ]; then platform=aarch64-macos; fi

  folder=${PALISADE_INSTALL_DIR:-$HOME/.local/bin}
  case $folder in /*) ;; *) folder=$PWD/$folder ;; esac
  [ ! -d "$folder/palisade" ] || fail "$folder/palisade is a folder; move it away"
  { mkdir -p "$folder" && stage=$(mktemp -d "$folder/.palisade-install.XXXXXX"); } ||
    fail "cannot write to $folder; choose another with PALISADE_INSTALL_DIR"
  trap 'rm -rf "$stage"' EXIT
  trap 'exit 1' HUP INT TERM

  fetch SHA256SUMS
  found=$(newest "$platform")
  [ -n "$found" ] || fail "$address/SHA256SUMS lists no archive for $platform"
  version=${found% *}
  archive=palisade-$version-$platform.tar.gz
  fetch "$archive"
  [ "$(digest "$stage/$archive")" = "$(echo "${found#* }" | tr A-F a-f)" ] ||
    fail "$archive does not have the SHA-256 that is listed; nothing was installed"
  if [ -n "$key" ]; then
    check_signature "$archive"
  else
    echo "palisade: this release names no key, so self-upgrade will need PALISADE_RELEASE_KEY" >&2
  fi
  tar -xzOf "$stage/$archive" palisade >"$stage/palisade" || fail "$archive holds no file named palisade"
  chmod 755 "$stage/palisade"
  [ "$("$stage/palisade" --version </dev/null)" = "palisade $version" ] ||
    fail "the program in $archive does not report $version here; nothing was installed"
  mv -f "$stage/palisade" "$folder/palisade"

  # `palisade self-upgrade` goes back to this address, and takes only what this key signed.
  state=${PALISADE_HOME:-$HOME/.palisade}
  (umask 077 && mkdir -p "$state" && printf '%s\n' "$address" >"$state/release-url")
  [ -z "$key" ] || (umask 077 && printf '%s\n' "$key" >"$state/release-key")
  [ -n "${PALISADE_NO_MODIFY_PATH:-}" ] || add_to_path "$folder"
  printf 'palisade %s is at %s\n' "$version" "$folder/palisade"
  first=$(command -v palisade || true)
  case $first in
    "$folder/palisade") ;;
    '') printf 'palisade: %s is not on the PATH of this shell; open a new one, or add it\n' "$folder" >&2 ;;
    *) printf 'palisade: your PATH leads to %s first\n' "$first" >&2 ;;
  esac
}

main
