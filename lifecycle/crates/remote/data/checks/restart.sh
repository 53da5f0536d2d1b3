#!/usr/bin/env bash
# The two halves of the restart test. Where there is an engine it tests a Docker sandbox, and a native one elsewhere.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
# Both halves have their folders in this one.
kept=$(dirname "$0")/..

is_healthy() {
  if [ -f "$kept/sandbox" ]; then
    sandbox=$(cat "$kept/sandbox")
    if is_throwaway; then start_engine; fi
    within 180 inside true && timeout 300 "$program" verify "$sandbox"
  else
    timeout 300 "$program" verify
  fi
}

prepare() {
  install_palisade || return
  if is_throwaway && command -v docker >/dev/null; then start_engine; fi
  if has_engine && [[ -n ${SANDBOX_IMAGE:-} || -z ${MATRIX_OFFLINE:-} ]]; then
    install_sandbox && echo "$sandbox" >"$kept/sandbox" || return
  fi
  is_healthy
}

if [ "${PHASE:?}" = before ]; then
  prepare || result R08-vm-restart FAIL "mode=${MODE:?} it did not work before the restart"
else
  echo "marker: $(grep . "$kept/marker" 2>/dev/null || echo lost)"
  wc -c "$program" ~/.bashrc
  echo "filesystem recoveries: $(as_root dmesg 2>/dev/null | grep -ci 'recovery complete')"
  if is_healthy; then result R08-vm-restart PASS "mode=$MODE"; else result R08-vm-restart FAIL "mode=$MODE"; fi
  if [ -f "$kept/sandbox" ]; then remove_sandbox; fi
fi
summary
