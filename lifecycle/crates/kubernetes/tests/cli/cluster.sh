#!/usr/bin/env bash
# A one-node cluster in the current folder: etcd, the control plane, kubelet, kube-proxy and containerd.
#
# It is the first process of namespaces of its own (network, mounts, processes, host name), so everything ends with it.
# Its arguments are the name of a cgroup to make, and archives of images; one of them holds $PAUSE_IMAGE.
# It prints "ready", and runs until its input is closed.
set -euo pipefail
cgroup=$1 top=$PWD node=10.77.0.1
shift
[[ $$ == 1 && -z $(ip route) ]] || { echo "start this in namespaces of its own" >&2 && exit 1; }

start() { "$@" >"$top/$1.log" 2>&1 </dev/null & }
await() {
    for _ in {1..600}; do "$@" >/dev/null 2>&1 && return; sleep 0.2; done
    tail -n 15 "$top"/*.log >&2
    exit 1
}

hostname node
for folder in /run /var/lib /var/log; do mount -t tmpfs scratch $folder; done
mount --make-rshared /
# The kubelet would set these for the whole machine.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run) && echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done
if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    mkdir "/sys/fs/cgroup/$cgroup"
else
    for controller in /sys/fs/cgroup/*/; do mkdir -p "$controller/$cgroup"; done
fi
ip link set lo up
ip link add way-out type veth peer name nowhere
ip address add $node/24 dev way-out
ip link set way-out up
ip link set nowhere up
ip route add default dev way-out

mkdir cni
cat >cni/10-pods.conflist <<EOT
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {
  "type": "host-local", "subnet": "10.78.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
EOT
cat >containerd.toml <<EOT
version = 2
root = "$top/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PAUSE_IMAGE"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$top/cni" }
EOT
cat >kubelet.yaml <<EOT
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupRoot: /$cgroup
clusterDNS: [10.79.0.10]
enforceNodeAllocatable: []
evictionHard: {memory.available: 1Mi}
failSwapOn: false
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
oomScoreAdj: 0
protectKernelDefaults: true
resolvConf: ""
volumePluginDir: /var/lib/plugins
EOT
cat >kubeconfig <<EOT
apiVersion: v1
kind: Config
current-context: test
clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", insecure-skip-tls-verify: true}}]
users: [{name: admin, user: {token: made-up}}, {name: member, user: {token: made-up-too}}]
contexts: [{name: test, context: {cluster: test, user: admin}}, {name: member, context: {cluster: test, user: member}}]
EOT
printf '%s\n' made-up,admin,1,system:masters made-up-too,member,2 >tokens.csv
openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
export KUBECONFIG=$top/kubeconfig HOME=$top

start containerd --config containerd.toml
start etcd --data-dir /var/lib/etcd
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir /var/lib/certificates --advertise-address $node \
    --token-auth-file tokens.csv --authorization-mode RBAC --service-cluster-ip-range 10.79.0.0/24 \
    --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
    --service-account-issuer https://issuer.test --kubelet-preferred-address-types InternalIP
await ctr version
for archive; do ctr --namespace k8s.io images import "$archive" >/dev/null; done
await kubectl get --raw /readyz
start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
    --service-account-private-key-file accounts.key --pvclaimbinder-sync-period 1s
start kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
start kubelet --kubeconfig kubeconfig --config kubelet.yaml --node-ip $node
start kube-proxy --kubeconfig kubeconfig --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 \
    --conntrack-tcp-timeout-close-wait 0 --oom-score-adj 0 --iptables-min-sync-period 0
start python3 "$(dirname "$0")/enforce.py" "$top/enforced"

for number in {1..6}; do
    mkdir "volume-$number"
    cat <<EOT
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: volume-$number}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 10Gi}
  local: {path: $top/volume-$number}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, operator: Exists}]}]}}
EOT
done | kubectl create --filename - >/dev/null
await kubectl wait --for condition=Ready node/node --timeout 1s
echo ready
cat >/dev/null
