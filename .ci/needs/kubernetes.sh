#!/usr/bin/env bash
# Installs the parts of a one-node cluster. containerd and runc come with Docker.
set -euo pipefail

apt-get install -y -qq --no-install-recommends conntrack containernetworking-plugins iptables openssl

prefix=$PALISADE_CI_TOOLS/kubernetes
[[ -x $prefix/bin/kubelet ]] || micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge \
    etcd kubernetes-{client,node,server}=1.34.3
