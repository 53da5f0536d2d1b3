#!/usr/bin/env bash
# Installs the linters for scripts, dependencies and workflows.
set -euo pipefail

apt-get install -y -qq --no-install-recommends shellcheck
"$PALISADE_CI_TOOLS/bin/pip" install --quiet mypy ruff

[ -x "$PALISADE_CI_TOOLS/cargo-deny/bin/cargo-deny" ] ||
  micromamba create --quiet --yes --prefix "$PALISADE_CI_TOOLS/cargo-deny" --channel conda-forge cargo-deny=0.19.0
[ -x "$PALISADE_CI_TOOLS/actionlint/bin/actionlint" ] ||
  micromamba create --quiet --yes --prefix "$PALISADE_CI_TOOLS/actionlint" --channel conda-forge actionlint
