#!/bin/sh
# Starts agentproto's daemon so that it outlives this command. Arguments: port, workspace, allowed origin.

# A machine that agentproto booted has a unit for it.
if systemctl cat agentproto 2>/dev/null | grep -q -e "--port $1 "; then
  rm -f ~/.palisade-daemon.pid
  exec sudo -n systemctl restart agentproto
fi
command -v agentproto >/dev/null || { echo "agentproto is not installed" >&2; exit 127; }
# shellcheck disable=SC2016 # The inner shell expands these.
setsid sh -c 'echo $$ > ~/.palisade-daemon.pid; exec nohup agentproto "$@"' sh \
  serve --port "$1" --bind 0.0.0.0 --workspace "$2" --allow-origin "$3" >~/.palisade-daemon.log 2>&1 </dev/null &
# A provider may end this command's process group before the daemon has left it.
sleep 1
