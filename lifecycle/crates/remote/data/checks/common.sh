#!/usr/bin/env bash
# What the shipped checks share. They run on the machine under test, and go on after a failure.
set -uo pipefail

fails=0
program=$HOME/.local/bin/palisade
sandbox=check-$RANDOM-$$

result() { # ID STATUS DETAIL
  echo "RESULT $*"
  if [ "$2" = FAIL ]; then fails=$((fails + 1)); fi
}

# Runs a command, and gives the row its status and its first FAIL line, or else its last. Status 77 is a skip.
row() { # ID COMMAND...
  local id=$1 output status
  shift
  output=$("$@" 2>&1 </dev/null)
  status=$?
  if [ -n "$output" ]; then echo "  ${output//$'\n'/$'\n'  }"; fi
  output=$(grep -m 1 '^FAIL ' <<<"$output" || echo "${output##*$'\n'}")
  case $status in
    0) result "$id" PASS "${output:0:200}" ;;
    77) result "$id" SKIPPED "${output:0:200}" ;;
    *) result "$id" FAIL "exit $status: ${output:0:200}" ;;
  esac
  return "$status"
}

# These end the row that calls them.
skip() { echo "$*" && exit 77; }
fail() { echo "$*" && exit 1; }
needs_internet() { [ -z "${MATRIX_OFFLINE:-}" ] || skip "MATRIX_OFFLINE is set"; }

summary() { echo "SUMMARY fails=$fails"; }

# The driver gives the boot id of a machine that it made. A variable left in a shell elsewhere proves nothing.
is_throwaway() {
  [ -n "${PALISADE_THROWAWAY:-}" ] && [ "$PALISADE_THROWAWAY" = "$(cat /proc/sys/kernel/random/boot_id)" ]
}

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }

within() { # SECONDS COMMAND...
  local deadline=$((SECONDS + $1))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || return 1
    sleep 1
  done
}

install_palisade() {
  if [ -n "${INSTALL_URL:-}" ]; then
    curl -fsSL -- "$INSTALL_URL" | bash
    return
  fi
  mkdir -p ~/.local/bin && cp "${PALISADE_UPLOAD:?}" "$program" && chmod 755 "$program" || return
  local login=~/.profile file
  for file in ~/.bash_login ~/.bash_profile; do
    if [ -f "$file" ]; then login=$file; fi
  done
  # shellcheck disable=SC2016 # The shell that reads the file expands it.
  printf '\n%s\n' 'export PATH="$HOME/.local/bin:$PATH"' | tee -a "$login" >>~/.bashrc
}

has_engine() { docker info >/dev/null 2>&1; }

install_engine() {
  if command -v apt-get >/dev/null; then
    as_root apt-get update -qq || return
    local compose=docker-compose
    if apt-cache show docker-compose-v2 >/dev/null 2>&1; then compose=docker-compose-v2; fi
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq docker.io "$compose"
  elif command -v dnf >/dev/null; then
    as_root dnf install -y -q docker
  else
    echo "there is neither apt-get nor dnf" && return 1
  fi
}

# Only for a throwaway machine: it hands the engine to this user.
start_engine() { start_engine_with; }

# shellcheck disable=SC2016,SC2120 # Root's shell expands it, and the probe gives arguments.
start_engine_with() { # [DOCKERD-ARGUMENT...]
  if ! as_root docker info >/dev/null 2>&1; then
    if (($#)) || ! as_root systemctl start docker 2>/dev/null; then
      as_root sh -c 'PATH=$PATH:/usr/sbin:/sbin; exec setsid dockerd "$@" >/var/log/dockerd.log 2>&1 </dev/null' sh "$@" \
        >/dev/null 2>&1 &
    fi
    within 60 as_root docker info || return
  fi
  has_engine || as_root chown "$(id -u)" /var/run/docker.sock
}

install_sandbox() {
  [ -n "${SANDBOX_IMAGE:-}" ] || needs_internet
  timeout 600 "$program" sandbox install docker --name "$sandbox" --yes ${SANDBOX_IMAGE:+"--image=$SANDBOX_IMAGE"}
}

inside() { timeout 300 "$program" shell "$sandbox" -- sh -c "$1"; }

remove_sandbox() { "$program" destroy "$sandbox" --yes >/dev/null 2>&1; }
