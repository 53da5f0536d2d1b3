//! The NetworkPolicies, and the canary pod with which `verify` tries them.

use palisade_policies::settings::Label;
use palisade_sandbox::hardening::Hardening;
use palisade_sandbox::spec::PROXY_PORT;
use palisade_sandbox::verify::container::CANARY_VERB;
use palisade_system::sandbox_paths::HELPER_PROGRAM;
use serde_json::{Value, json};

use super::{ADMIN_PORT, Image, ObjectNames, PROXY, SANDBOX, container, restricted_pod, words};

/// What has no rule here is cut off in both directions.
fn policy(names: ObjectNames, part: &str, rules: Value) -> Value {
    let spec = json!({"podSelector": {"matchLabels": names.pods(part)}, "policyTypes": ["Ingress", "Egress"]});
    names.object("networking.k8s.io/v1", "NetworkPolicy", part, "spec", super::merged(spec, rules))
}

/// `scraper` is the namespace that may read the proxy's metrics.
pub(crate) fn policies(names: ObjectNames, scraper: Option<&Label>) -> [Value; 2] {
    let peer = |part| json!([{"podSelector": {"matchLabels": names.pods(part)}}]);
    let port = |port: u16| json!([{"port": port, "protocol": "TCP"}]);
    let mut ingress = vec![json!({"from": peer(SANDBOX), "ports": port(PROXY_PORT)})];
    ingress.extend(scraper.map(|namespace| {
        let from = json!([{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}]);
        json!({"from": from, "ports": port(ADMIN_PORT)})
    }));
    [
        policy(names, SANDBOX, json!({"egress": [{"to": peer(PROXY), "ports": port(PROXY_PORT)}]})),
        // Its own list decides where the proxy goes.
        policy(names, PROXY, json!({"ingress": ingress, "egress": [{}]})),
    ]
}

/// Its own policy opens it wide, so that a namespace's default cannot stand in for the policies under test.
pub(crate) fn canary(names: ObjectNames, part: &str, image: Image) -> [Value; 2] {
    let listener = container(
        "canary",
        image,
        &words(&format!("{HELPER_PROGRAM} {CANARY_VERB}")),
        Hardening::READ_ONLY,
        json!({"stdin": true}),
    );
    let pod = json!({
        "containers": [listener], "restartPolicy": "Never", "activeDeadlineSeconds": 600,
        "terminationGracePeriodSeconds": 1,
    });
    [
        policy(names, part, json!({"ingress": [{}], "egress": [{}]})),
        names.object("v1", "Pod", part, "spec", restricted_pod(pod)),
    ]
}
