#!/usr/bin/env bash
# Installs the providers' own clients, which check the stand-ins. sshd and openssl come with the proxy's needs.
set -euo pipefail

clients=$PALISADE_CI_TOOLS/providers
[ -x "$clients/bin/pip" ] || /usr/bin/python3 -m venv "$clients"
"$clients/bin/pip" install --quiet --no-compile e2b==2.68.0 boat-sdk==1.13.0 ascii-box-sdk==0.0.37
