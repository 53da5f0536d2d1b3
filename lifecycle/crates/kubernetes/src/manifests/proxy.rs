//! The proxy's pod and service, and the lists and credentials that only it mounts.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use palisade_proxy_service::command_line::ServeOptions;
use palisade_sandbox::hardening::Hardening;
use palisade_sandbox::spec::PROXY_PORT;
use palisade_system::sandbox_paths::HELPER_PROGRAM;
use serde_json::{Value, json};

use super::{ADMIN_PORT, Image, ObjectNames, PROXY, container, restricted_pod, words};
use crate::inside::{ADDRESS_VARIABLE, POD_VERB};

/// Each is a part's name, and the top folder at which the proxy finds it.
pub(crate) const LISTS: &str = "lists";
pub(crate) const CREDENTIALS: &str = "credentials";

pub(crate) fn secret(names: ObjectNames, files: &BTreeMap<String, String>) -> Value {
    let encoded = files.iter().map(|(name, content)| (name.clone(), Value::from(STANDARD.encode(content))));
    names.object("v1", "Secret", CREDENTIALS, "data", encoded.collect::<serde_json::Map<_, _>>().into())
}

pub(crate) fn service(names: ObjectNames) -> Value {
    let ports = json!([{"name": PROXY, "port": PROXY_PORT}, {"name": "metrics", "port": ADMIN_PORT}]);
    names.object("v1", "Service", PROXY, "spec", json!({"selector": names.pods(PROXY), "ports": ports}))
}

/// The kubelet sets this in the namespace's pods. A sandbox has no DNS to find the service by.
pub(super) fn address_variable(names: ObjectNames) -> String {
    format!("{}_SERVICE_HOST", names.of(PROXY).to_uppercase().replace('-', "_"))
}

/// `interception` stands for what a reload would not take on. `None` if there are no credentials and no rules.
pub(crate) fn deployment(names: ObjectNames, image: Image, interception: Option<&str>) -> Value {
    let mut options = ServeOptions::for_sandbox(&format!("/{LISTS}"), "-", &format!("--sandbox {}", names.name));
    options.intercept = interception.map(|_| format!("/{CREDENTIALS}"));
    let command = [words(&format!("{HELPER_PROGRAM} {POD_VERB} proxy --")), options.words()].concat();
    let mut volumes = vec![json!({"name": LISTS, "configMap": {"name": names.of(LISTS)}})];
    if interception.is_some() {
        let secret = json!({"secretName": names.of(CREDENTIALS), "defaultMode": 0o440});
        volumes.push(json!({"name": CREDENTIALS, "secret": secret}));
    }
    let mount = |name: &str| json!({"name": name, "mountPath": format!("/{name}"), "readOnly": true});
    let health = json!({"path": "/health", "port": "metrics"});
    let rest = json!({
        "ports": [{"name": PROXY, "containerPort": PROXY_PORT}, {"name": "metrics", "containerPort": ADMIN_PORT}],
        "env": [{"name": ADDRESS_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
        "volumeMounts": Vec::from_iter(volumes.iter().filter_map(|volume| volume["name"].as_str()).map(mount)),
        "startupProbe": {"httpGet": health, "periodSeconds": 1, "failureThreshold": 120},
        "readinessProbe": {"httpGet": health, "periodSeconds": 2, "timeoutSeconds": 5},
        // Health also fails while the proxy is full, which is no reason to cut every connection.
        "livenessProbe": {"httpGet": {"path": "/metrics", "port": "metrics"}, "timeoutSeconds": 5},
    });
    let pod = restricted_pod(
        json!({"containers": [container(PROXY, image, &command, Hardening::READ_ONLY, rest)], "volumes": volumes}),
    );
    let mut deployment = names.workload(PROXY, pod, interception.unwrap_or_default());
    let annotations = &mut deployment["spec"]["template"]["metadata"]["annotations"];
    annotations["prometheus.io/scrape"] = "true".into();
    annotations["prometheus.io/port"] = ADMIN_PORT.to_string().into();
    deployment
}
