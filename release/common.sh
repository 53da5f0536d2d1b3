# shellcheck shell=bash
# What the publisher's scripts share. It has to work in the bash 3.2 of macOS.

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
manifest=$top/lifecycle/Cargo.toml

fail() { echo "release/${0##*/}: $*" >&2 && exit 1; }

# It goes between quotes, in a script and in TOML.
check_address() {
  local plain='^(https?://[][A-Za-z0-9._~:/%+=,-]+)?$'
  [[ $1 =~ $plain ]] || fail "the address must be a plain https address, with no login or query"
}

public_key_in() { # FILE
  tr -d '\r' <"$1" | grep -m 1 -xE 'RW[A-Za-z0-9+/]{54}' || fail "$1 holds no minisign public key"
}

# What release/configure.sh wrote, if it has been run.
configured() { sed -n "s/^$1 = \"\(.*\)\"\$/\1/p" "$manifest"; }
