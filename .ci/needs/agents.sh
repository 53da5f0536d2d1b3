#!/usr/bin/env bash
# Installs the real agents.
set -euo pipefail

"$PALISADE_CI_TOOLS/bin/pip" install --quiet claude-agent-sdk==0.2.205 openai-codex-cli-bin==0.169.0

# Hermes pins its dependencies, so it gets an environment of its own.
[ -x "$PALISADE_CI_TOOLS/hermes/bin/pip" ] || /usr/bin/python3 -m venv "$PALISADE_CI_TOOLS/hermes"
"$PALISADE_CI_TOOLS/hermes/bin/pip" install --quiet hermes-agent==0.19.0
