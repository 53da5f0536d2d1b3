#!/usr/bin/env bash
# The hosting matrix: what of Palisade works on this machine. The row ids are AGRO's.
# shellcheck source-path=SCRIPTDIR disable=SC2016,SC2317,SC2329 # Rows are called by name, and send scripts in quotes.
source "$(dirname "$0")/common.sh"

# The host may not be ours to throw away, so nothing is left on its engine.
trap 'remove_sandbox; exit 143' TERM
installed='' engine='' booted=''
needs_palisade() { [ -n "$installed" ] || skip "palisade does not run"; }
needs_sandbox() { [ -n "$booted" ] || skip "there is no sandbox"; }
needs_verb() { "$program" help "$1" >/dev/null 2>&1 || skip "this build has no \`palisade $1\`"; }

time_to_shell() {
  if [ -z "${T_CREATE_REQ:-}" ] || [ -z "${T_FIRST_SHELL:-}" ]; then skip "no times were given"; fi
  echo "$((T_FIRST_SHELL - T_CREATE_REQ))s"
}

cgroup_delegation() {
  local top=/sys/fs/cgroup controller
  for controller in memory cpu pids; do
    if [ ! -f $top/cgroup.controllers ]; then
      [ -d "$top/$controller" ] || fail "cgroup v1, without $controller"
    elif ! grep -qw "$controller" $top/cgroup.subtree_control; then
      grep -qw "$controller" $top/cgroup.controllers || fail "the kernel offers no $controller"
      is_throwaway || skip "$controller is off, and this machine is not ours to change"
      echo "+$controller" | as_root tee $top/cgroup.subtree_control >/dev/null || fail "cannot enable $controller"
    fi
  done
  echo "memory, cpu and pids can be limited"
}

noninteractive_cli() {
  install_palisade || fail "the install failed"
  PATH=$HOME/.local/bin:$PATH sh -c 'palisade --version'
}

workspace() {
  needs_palisade
  mkdir -p ~/check-project && cd ~/check-project || return
  rm -f proof
  timeout 120 "$program" run -- sh -c 'echo written > proof' || return
  [ "$(cat proof)" = written ] || fail "what the sandbox wrote is not in the project"
  echo "a native sandbox writes to its project"
}

verify() { # [NAME]
  timeout 300 "$program" verify "$@" && echo "every boundary holds"
}
verify_native() { needs_palisade && verify; }
verify_sandbox() { needs_sandbox && verify "$sandbox"; }

engine_on_host() {
  if command -v docker >/dev/null; then skip "Docker is installed already"; fi
  is_throwaway || skip "this machine is not ours to change"
  needs_internet
  install_engine && docker --version
}

docker_works() {
  command -v docker >/dev/null || fail "Docker is not installed"
  if is_throwaway; then start_engine; fi
  has_engine || fail "the engine does not answer"
  docker compose version 2>/dev/null || docker-compose --version
}

sandbox_boot() {
  needs_palisade
  [ -n "$engine" ] || skip "there is no engine"
  local start=$SECONDS
  install_sandbox && inside true && echo "a shell after $((SECONDS - start))s"
}

init_process() {
  needs_sandbox
  inside '[ "$(id -u)" != 0 ] || { echo "the user is root"; exit 1; }
    orphan=$(sh -c "sleep 1 >/dev/null & echo \$!"); sleep 3
    [ ! -e "/proc/$orphan" ] || { echo "process 1 leaves zombies"; exit 1; }
    echo "process 1 ($(cat /proc/1/comm)) reaps orphans"'
}

container_restart() {
  needs_sandbox
  inside 'echo kept > ~/marker' && timeout 180 "$program" restart "$sandbox" || return
  inside 'grep -q kept ~/marker && echo "the home survived"'
}

egress_tls() {
  needs_sandbox && needs_internet
  inside 'command -v git >/dev/null' || skip "the image has no git"
  inside 'git ls-remote https://github.com/git/git.git HEAD'
}

hermes_in_sandbox() {
  needs_sandbox && needs_internet && needs_verb harness
  timeout 600 "$program" harness install hermes --allow-hosts && inside 'PATH=~/.local/bin:$PATH hermes --version'
}

hermes_on_host() {
  needs_palisade && needs_internet && needs_verb harness
  if [ -n "$booted" ]; then "$program" stop "$sandbox" || return; fi
  timeout 600 "$program" harness install hermes --host && PATH=$HOME/.local/bin:$PATH hermes --version
}

# For the driver's row on published ports.
serve() {
  mkdir -p ~/check-web && cd ~/check-web && echo ok >index.html || return
  if command -v python3 >/dev/null; then
    setsid timeout 900 python3 -m http.server "$1"
  else
    setsid timeout 900 busybox httpd -f -p "$1"
  fi
}

row R13-time-to-shell time_to_shell
row R04-cgroup-delegation cgroup_delegation
row R02b-noninteractive-cli noninteractive_cli && installed=1
row R02-workspace workspace
row R16-verify-native verify_native
row R03-docker-engine-host engine_on_host
row R01-docker docker_works && engine=1
row R05-sandbox-boot sandbox_boot && booted=1
row R06-systemd init_process
row R17-verify-sandbox verify_sandbox
row R07-container-restart container_restart
row R12-egress-tls egress_tls
row R14-hermes-install hermes_in_sandbox
row R15-hermes-host-install hermes_on_host
if [ -n "$engine" ]; then remove_sandbox; fi
if [ -n "${MATRIX_SERVE:-}" ] && is_throwaway; then
  serve 8000 >/dev/null 2>&1 </dev/null &
  if [ "$(id -u)" = 0 ]; then serve 80 >/dev/null 2>&1 </dev/null & fi
fi
summary
