//! The NetworkPolicies, and the canary pod with which `verify` tries them.

use palisade_policies::settings::Label;
use serde_json::{Value, json};

use super::{ADMIN_PORT, Image, Naming, PROXY, PROXY_PORT, SANDBOX, container, restricted_pod, words};
use crate::containers::proxy_image::BINARY;
use crate::verify::container::CANARY_VERB;

/// What has no rule here is cut off in both directions.
fn policy(naming: Naming, part: &str, rules: Value) -> Value {
    let spec = json!({"podSelector": {"matchLabels": naming.pods(part)}, "policyTypes": ["Ingress", "Egress"]});
    naming.object("networking.k8s.io/v1", "NetworkPolicy", part, "spec", super::merged(spec, rules))
}

/// `scraper` is the namespace that may read the proxy's metrics.
pub(crate) fn policies(naming: Naming, scraper: Option<&Label>) -> [Value; 2] {
    let peer = |part| json!([{"podSelector": {"matchLabels": naming.pods(part)}}]);
    let port = |port: u16| json!([{"port": port, "protocol": "TCP"}]);
    let mut ingress = vec![json!({"from": peer(SANDBOX), "ports": port(PROXY_PORT)})];
    ingress.extend(scraper.map(|namespace| {
        let from = json!([{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}]);
        json!({"from": from, "ports": port(ADMIN_PORT)})
    }));
    [
        policy(naming, SANDBOX, json!({"egress": [{"to": peer(PROXY), "ports": port(PROXY_PORT)}]})),
        // Its own list decides where the proxy goes.
        policy(naming, PROXY, json!({"ingress": ingress, "egress": [{}]})),
    ]
}

/// Its own policy opens it wide, so that a namespace's default cannot stand in for the policies under test.
pub(crate) fn canary(naming: Naming, part: &str, image: Image) -> [Value; 2] {
    let listener = container("canary", image, &words(&format!("{BINARY} {CANARY_VERB}")), json!({"stdin": true}));
    let pod = json!({
        "containers": [listener], "restartPolicy": "Never", "activeDeadlineSeconds": 600,
        "terminationGracePeriodSeconds": 1,
    });
    [
        policy(naming, part, json!({"ingress": [{}], "egress": [{}]})),
        naming.object("v1", "Pod", part, "spec", restricted_pod(pod)),
    ]
}
