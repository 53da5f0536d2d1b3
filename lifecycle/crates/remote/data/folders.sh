#!/bin/sh
# The ssh provider's side on the host, where a machine is a folder.
# Arguments: create NAME TAG | exec NAME COMMAND | probe NAME | list TAG | destroy NAME
set -eu
top=$HOME/.palisade-machines
folder=$top/$2

# Those that were started in the machine, and have kept its mark.
processes() {
  for entry in /proc/[0-9]*; do
    if { tr '\0' '\n' <"$entry/environ" | grep -qxF "PALISADE_MACHINE=$folder"; } 2>/dev/null; then
      echo "${entry#/proc/}"
    fi
  done
}

signal() {
  for process in $(processes); do kill "-$1" "$process" 2>/dev/null || true; done
}

# On a line of its own, whatever the shell's start-up files have printed.
answer() { printf '\npalisade: %s\n' "$1"; }

case $1 in
  create)
    (umask 077 && mkdir -p "$top" && mkdir "$folder" "$folder/home")
    printf %s "$3" >"$folder/tag"
    ;;
  exec)
    cd "$folder/home"
    unset XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME XDG_CACHE_HOME PALISADE_HOME
    export HOME="$folder/home" PALISADE_MACHINE="$folder"
    exec "$(command -v bash || echo sh)" -c "$3"
    ;;
  probe)
    [ -e "$folder" ] || answer absent
    ;;
  list)
    for tag in "$top"/*/tag; do
      if [ -f "$tag" ] && [ "$(cat "$tag")" = "$2" ]; then answer "$(basename "${tag%/tag}")"; fi
    done
    ;;
  destroy)
    signal TERM
    # A check needs this time to remove its containers.
    waited=0
    while [ -n "$(processes)" ] && [ $waited -lt 30 ]; do
      sleep 1
      waited=$((waited + 1))
    done
    signal KILL
    chmod -R u+rwX "$folder" 2>/dev/null || true
    rm -rf "$folder"
    ;;
esac
answer 'done'
