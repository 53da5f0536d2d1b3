//! Sandboxes on Kubernetes.

mod cluster;
mod manifests;

use std::thread;

use self::cluster::{Cluster, NODE, with_a_cluster};
use crate::support::origin::{Origin, TOKEN};

/// Counts what is left. A claim takes a moment to go.
const LEFT: &str = "kubectl wait -n $namespace --for=delete pvc --all --timeout=60s >&2 || true
    kubectl get deployments,services,configmaps,secrets,pvc,networkpolicies -n $namespace -o json \
    -l app.kubernetes.io/managed-by=palisade | grep -c '\"uid\"' || true";

/// One test, since a cluster takes a while to start.
#[test]
#[ignore = "needs root, node, Docker, static busybox and the parts of a cluster: see .ci/needs/kubernetes.sh"]
fn a_sandbox_lives_in_a_cluster_that_enforces_its_policies_and_in_no_other() {
    with_a_cluster(|it| {
        thread::scope(|scope| {
            scope.spawn(|| printed_manifests_are_admitted(it));
            an_unenforced_policy_is_refused(it);
        });
        it.enforce_policies();
        thread::scope(|scope| {
            scope.spawn(|| faults_leave_it_whole(it));
            the_verbs_work(it);
        });
    });
}

fn printed_manifests_are_admitted(it: &Cluster) {
    it.host(
        "kubectl create namespace strict; kubectl label namespace strict pod-security.kubernetes.io/warn=restricted
         palisade sandbox install kubernetes $IMAGES --name 1e3 --namespace strict --cpus 0.5 --memory 1G --dry-run > ~/m.yaml",
    )
    .ok();
    let admit = |edit: &str| {
        it.host(&format!("sed '{edit}' ~/m.yaml | kubectl create --dry-run=server --warnings-as-errors -f -"))
    };
    admit("").ok();
    admit("/allowPrivilegeEscalation/d").fails().stderr_contains("would violate PodSecurity");
}

fn an_unenforced_policy_is_refused(it: &Cluster) {
    let refused = it.host("palisade sandbox install kubernetes $IMAGES --name open --namespace lax");
    refused
        .fails()
        .stderr_contains("does not enforce them")
        .stderr_contains("reached the canary")
        .stderr_contains("the canary reached it");
    refused.stderr_contains("the proxy's admin port is unreachable (connected");
    it.host(&format!("namespace=lax; {LEFT}; ls \"$PALISADE_HOME/sandboxes\" | grep open")).prints("0");
}

fn the_verbs_work(it: &Cluster) {
    let (origin, host) = (Origin::at(&it.lab.it.top().join("origin"), NODE, 8443), format!("{NODE}:8443"));
    let ask = format!(r#"curl -sS -H "X-Api-Key: $API_TOKEN" https://{host}/echo | sed "s/$API_TOKEN/placeholder/""#);
    it.host(&format!(
        "echo {TOKEN} | palisade secret set API_TOKEN
         palisade sandbox install kubernetes $IMAGES --namespace team --allow-address {NODE} --credential API_TOKEN={host} \
             --upstream-ca ~/../origin/root.pem"
    ))
    .ok()
    .stderr_contains("which admits only restricted pods");
    it.host("palisade sandbox list | grep sbx-1 | tr -s ' ' | cut -d' ' -f-4; palisade ps sbx-1 -- -o name | wc -l")
        .prints("sbx-1 kubernetes ready -\n2");

    // The value is in the proxy's pod alone, and can change while both run.
    let pods = "palisade ps sbx-1 -- -o name";
    let before = it.host(pods).stdout;
    it.inside(
        "sbx-1",
        &format!("{ask}; grep -rls 'madeUpRea[l]\\|PRIVATE KE[Y]' /etc /home /run/palisade/[gt]* /proc/1/environ"),
    )
    .prints("known placeholder");
    it.host("kubectl get -n team all,configmaps -o yaml; palisade logs sbx-1").ok().never_shows(TOKEN);
    origin.host("echo rotated-value > token");
    it.host("echo rotated-value | palisade secret set API_TOKEN; echo plain | palisade secret set OWN --sandbox sbx-1 --env")
        .ok();
    it.inside("sbx-1", &format!("{ask}; echo $OWN; whoami; ls /run/palisade/stash; echo kept > file"))
        .prints("known xxxxxxxxxxxxx\nplain\nsandbox");
    assert_eq!(it.inside("sbx-1", "exit 7").status.code(), Some(7));

    let port = crate::support::fixture::serve(NODE, |_| Some(b"hello".to_vec()));
    let fetch = |flags: &str| it.inside("sbx-1", &format!("curl -fsS {flags} http://{NODE}:{port}/"));
    fetch("").fails().stderr_contains("403");
    it.host("palisade egress suggest sbx-1 | tr -s ' '").prints(&format!(" 1 {NODE}:{port}"));
    it.host(&format!("palisade egress allow --sandbox sbx-1 {NODE}:{port}"))
        .prints(&format!("the sandbox sbx-1 may reach {NODE}:{port} now"));
    fetch("").ok().prints("hello");
    fetch("--noproxy '*' --connect-timeout 2").fails();
    it.host(&format!("palisade egress remove --sandbox sbx-1 {NODE}:{port}")).ok();
    fetch("").fails().stderr_contains("403");

    let hook = r#"echo '{"hook_event_name":"PreToolUse","tool_name":"Bash","cwd":"/home/sandbox","tool_input":{"command":"git push --force"}}' |
        palisade guard hook --managed"#;
    let denial = it.inside("sbx-1", hook).stdout;
    let id = denial.split_once("palisade guard allow ").unwrap().1.get(..8).unwrap();
    it.host(&format!("palisade guard allow {id}")).ok();
    assert!(!it.inside("sbx-1", hook).ok().stdout.contains("deny"));
    assert_eq!(it.host(pods).stdout, before);

    it.host(
        "palisade stop sbx-1; palisade sandbox list | grep -c 'sbx-1.*stopped'
         palisade ps sbx-1 -- -o name --field-selector=status.phase=Running",
    )
    .prints("sbx-1 is stopped\n1");
    it.host(&format!("palisade egress log sbx-1 | grep -c :{port}/")).prints("3");
    assert!(it.host("palisade sandbox upgrade sbx-1 --version 2.0.0").ok().stdout.contains(":2.0.0, with"));
    it.inside("sbx-1", &format!("cat file; {ask}")).prints("kept\nknown xxxxxxxxxxxxx");
    it.inside("sbx-1", "mkdir -p ~/work/.git/objects ~/work/.git/refs; echo 'ref: refs/heads/main' > ~/work/.git/HEAD; echo a > ~/work/a").ok();
    it.host("palisade destroy sbx-1")
        .fails()
        .stderr_contains("PersistentVolumeClaim/palisade-sbx-1-home")
        .stderr_contains("work that is not committed: /home/sandbox/work");
    it.host(&format!("palisade destroy sbx-1 --yes; namespace=team; {LEFT}")).prints("sbx-1 is destroyed\n0");
}

fn faults_leave_it_whole(it: &Cluster) {
    it.host(
        "printf '%s\\n' --- '{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: own}, handler: runc}' | kubectl create -f -
         kubectl create role documented --verb get,list,create,patch,delete \
             --resource deployments,pvc,configmaps,secrets,services,networkpolicies,pods,pods/exec,pods/log,deployments/scale
         kubectl create rolebinding member --role documented --user member
         palisade sandbox install kubernetes $IMAGES --name shaky --context member --runtime-class own & install=$!
         until kubectl get deployment palisade-shaky-sandbox; do kill -0 $install; done; kill -9 $install",
    )
    .ok();
    // It was killed before it had passed, so a shell has to wait for that.
    it.inside("shaky", "echo kept > file").ok().stderr_contains("starting shaky");
    it.host("kubectl get pods -l app.kubernetes.io/component=sandbox -o jsonpath='{..runtimeClassName}'").prints("own");
    it.host("cp -r ~/.palisade ~/colleague; PALISADE_HOME=~/colleague palisade sandbox install kubernetes $IMAGES --name shaky")
        .fails()
        .stderr_contains("is not this sandbox's");
    it.host("palisade sandbox install kubernetes --name shaky --namespace team")
        .fails()
        .stderr_contains("choose another name");
    it.host("palisade sandbox install docker --yes --name shaky").fails().stderr_contains("runs on kubernetes");

    it.host("sed s/127.0.0.1:6443/127.0.0.1:1/ $KUBECONFIG > ~/other; KUBECONFIG=~/other palisade destroy shaky --yes")
        .fails()
        .stderr_contains("the sandbox is not destroyed");
    it.host("palisade run -- true; cp $KUBECONFIG planted; KUBECONFIG=$PWD/planted palisade ps shaky")
        .fails()
        .stderr_contains("where an agent has worked");
    it.host("palisade config set --sandbox shaky storage.homeVolume other").fails().stderr_contains("--force");

    it.host("palisade sandbox upgrade shaky --version 9.9.9")
        .fails()
        .stderr_contains("ErrImageNeverPull")
        .stderr_contains("going back");
    it.inside("shaky", "cat file").prints("kept").never_shows("starting");

    let widen = r#"kubectl patch configmap palisade-shaky-lists -p '{"data": {"allow.txt": "a.test"}}'"#;
    let allow_dns = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: dns}, \
        spec: {podSelector: {}, policyTypes: [Egress], egress: [{ports: [{port: 53, protocol: UDP}]}]}}";
    let verified = it.host(&format!(
        "printf '%s\\n' --- '{allow_dns}' | kubectl create -f - >&2; {widen} >&2; palisade verify shaky"
    ));
    let failed = Vec::from_iter(verified.fails().stdout.lines().filter(|line| line.starts_with("FAIL")));
    assert!(failed.len() == 2 && failed[0].ends_with("--acknowledge NetworkPolicy/dns"), "{verified:#?}");
    assert!(failed[1].ends_with("objects changed: ConfigMap/palisade-shaky-lists"), "{verified:#?}");
    it.host("palisade sandbox list | grep -c 'shaky.*ready'").prints("0");
    it.host(
        "palisade config set --sandbox shaky storage.homeVolume palisade-shaky-home --force >&2; palisade destroy shaky --yes
         kubectl get pvc -o jsonpath='{..metadata.name} {..metadata.deletionTimestamp}'",
    )
    .prints("shaky is destroyed\npalisade-shaky-home");
}
