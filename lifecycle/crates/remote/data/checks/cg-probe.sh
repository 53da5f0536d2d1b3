#!/usr/bin/env bash
# Finds which resource limits can work here. It stops Docker and rearranges the cgroups, which wrecks the machine.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh" || exit
if ! is_throwaway; then
  echo "refused: this probe runs only on a throwaway machine, through: palisade remote check PROVIDER cg-probe"
  exit 2
fi

top=/sys/fs/cgroup

show() {
  echo "== $1: $(stat -fc %T $top), type $(cat $top/cgroup.type 2>/dev/null || echo root)"
  echo "offered: $(cat $top/cgroup.controllers 2>/dev/null); enabled: $(cat $top/cgroup.subtree_control 2>/dev/null)"
}

step() { # NAME COMMAND...
  local name=$1 said
  shift
  if said=$("$@" 2>&1); then echo "$name ok"
  elif [ $? = 77 ]; then echo "$name SKIPPED ${said##*$'\n'}" && return 1
  else echo "$name FAIL ${said##*$'\n'}" && return 1; fi
}

get_engine() {
  command -v docker >/dev/null || { needs_internet && install_engine; } || return
  start_engine
}

enable() {
  if [ ! -f $top/cgroup.controllers ]; then
    as_root mkdir "$top/${1/#io/blkio}/probe"
  else
    echo "+$1" | as_root tee $top/cgroup.subtree_control
  fi
}

# The engine drops a limit that it cannot set, and only warns.
limited_container() {
  local said
  start_engine_with --cgroup-parent=/palisade && install_palisade && "$program" proxy image --tag cg-probe || return
  said=$(docker run --rm --network none --memory 64m --cpus 0.5 --pids-limit 64 --entrypoint /palisade cg-probe --version 2>&1)
  # shellcheck disable=SC2181
  if (($?)) || grep -qi 'limitation discarded' <<<"$said"; then echo "$said" && return 1; fi
}

show "at boot"
engine=''
step docker get_engine && engine=1
show "with Docker running"
if [ -n "$engine" ]; then
  as_root systemctl stop docker.socket docker 2>/dev/null || as_root kill "$(cat /var/run/docker.pid)"
  within 30 test ! -e /var/run/docker.pid
fi
# Only those without a process can go.
as_root find $top -mindepth 2 -depth -type d -exec rmdir {} + 2>/dev/null
if [ -f $top/cgroup.controllers ]; then as_root rmdir $top/*/ 2>/dev/null; fi
show "with Docker stopped"
for controller in memory io cpu pids; do step "$controller" enable "$controller"; done
show "after enabling"
if [ -n "$engine" ]; then step limits limited_container; fi
echo PROBE-END
