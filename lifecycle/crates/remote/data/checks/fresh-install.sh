#!/usr/bin/env bash
# Installs Palisade on a new machine, and starts it in four ways.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

echo "== install"
install_palisade
installed=$?

after_install() {
  ((installed == 0)) || fail "the install exited with $installed"
  timeout 60 "$@"
}

# A palisade that the machine had before must not pass for the new one.
# shellcheck disable=SC2016
by_name='[ "$(command -v palisade)" -ef ~/.local/bin/palisade ] || { echo "the PATH does not lead to it"; exit 1; }
palisade --version'

row F1-new-login-shell after_install bash -lc "$by_name"
row F2-new-interactive-shell after_install bash -ic "$by_name"
row F3-absolute-path after_install "$program" --version
row F4-empty-environment after_install env -i "HOME=$HOME" PATH=/usr/bin:/bin "$program" --version
summary
