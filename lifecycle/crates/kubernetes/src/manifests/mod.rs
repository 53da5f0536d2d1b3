//! The objects of a sandbox: their names and labels, and what every pod of ours has in common.

pub(crate) mod network;
pub(super) mod proxy;
pub(super) mod sandbox;

use std::collections::BTreeMap;

use palisade_policies::settings::{ImageSettings, PullPolicy};
use palisade_sandbox::hardening::Hardening;
use palisade_sandbox::long_lived::Name;
use palisade_sandbox::user::User;
use palisade_system::crypto;
use serde_json::{Value, json};

pub const SANDBOX: &str = "sandbox";
pub const PROXY: &str = "proxy";

pub(super) const ADMIN_PORT: u16 = 3129;
pub(super) const USER: User = User { id: 1000, group: 1000 };
pub(super) const OWNER: &str = "palisade.owner";
pub(super) const REVISION: &str = "palisade.revision";
const INSTANCE: &str = "app.kubernetes.io/instance";
const COMPONENT: &str = "app.kubernetes.io/component";
const MANAGER: &str = "app.kubernetes.io/managed-by";

/// Names and labels one sandbox's objects.
#[derive(Clone, Copy)]
pub struct ObjectNames<'a> {
    pub(super) name: &'a Name,
    pub(super) namespace: Option<&'a str>,
    /// Tells it from a colleague's sandbox of the same name.
    pub(super) owner: Option<&'a str>,
}

impl ObjectNames<'_> {
    pub fn of(self, part: &str) -> String {
        format!("palisade-{}-{part}", self.name)
    }

    pub(super) fn deployment(self, part: &str) -> String {
        format!("deployment/{}", self.of(part))
    }

    /// Of everything that is this sandbox's, for kubectl.
    pub(super) fn selector(self) -> String {
        let owner = self.owner.map(|owner| format!(",{OWNER}={owner}")).unwrap_or_default();
        format!("{},{INSTANCE}={}{owner}", ours(), self.name)
    }

    pub(super) fn selector_of(self, parts: &[&str]) -> String {
        format!("{},{COMPONENT} in ({})", self.selector(), parts.join(","))
    }

    /// Of the pods of one part, for a manifest.
    fn pods(self, part: &str) -> Value {
        json!({MANAGER: "palisade", INSTANCE: self.name.as_str(), COMPONENT: part})
    }

    fn labels(self, part: &str) -> Value {
        let mut labels = self.pods(part);
        self.owner.into_iter().for_each(|owner| labels[OWNER] = owner.into());
        labels
    }

    fn object(self, version: &str, kind: &str, part: &str, field: &str, content: Value) -> Value {
        let mut metadata = json!({"name": self.of(part), "labels": self.labels(part)});
        self.namespace.into_iter().for_each(|namespace| metadata["namespace"] = namespace.into());
        json!({"apiVersion": version, "kind": kind, "metadata": metadata, field: content})
    }

    pub(super) fn config_map(self, part: &str, files: &BTreeMap<String, String>) -> Value {
        self.object("v1", "ConfigMap", part, "data", json!(files))
    }

    /// One pod, which is made anew when its description or `unseen` changes.
    fn workload(self, part: &str, pod: Value, unseen: &str) -> Value {
        let revision = &crypto::digest(format!("{pod}{unseen}").as_bytes())[..16];
        let annotations = json!({REVISION: revision, "kubectl.kubernetes.io/default-container": part});
        let spec = json!({
            "replicas": 1,
            "revisionHistoryLimit": 0,
            "strategy": {"type": "Recreate"},
            "selector": {"matchLabels": self.pods(part)},
            "template": {"metadata": {"labels": self.labels(part), "annotations": annotations}, "spec": pod},
        });
        self.object("apps/v1", "Deployment", part, "spec", spec)
    }
}

/// The selector of every sandbox's objects.
pub(super) fn ours() -> String {
    format!("{MANAGER}=palisade")
}

pub(super) fn sandbox_of(object: &Value) -> Option<Name> {
    object["metadata"]["labels"][INSTANCE].as_str()?.parse().ok()
}

pub fn part_of(object: &Value) -> &str {
    object["metadata"]["labels"][COMPONENT].as_str().unwrap_or_default()
}

/// `KIND/NAME`
pub(crate) fn qualified_name(object: &Value) -> String {
    let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap_or_default());
    format!("{kind}/{name}")
}

#[derive(Clone, Copy)]
pub struct Image<'a> {
    pub(super) reference: &'a str,
    pub(super) settings: &'a ImageSettings,
}

/// `pod`, with what the `restricted` level asks and no token for the cluster's API.
fn restricted_pod(pod: Value) -> Value {
    let hardening = json!({
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": 10,
        "securityContext": {
            "runAsNonRoot": true, "runAsUser": USER.id, "runAsGroup": USER.group, "fsGroup": USER.group,
            "fsGroupChangePolicy": "OnRootMismatch", "seccompProfile": {"type": "RuntimeDefault"},
        },
    });
    merged(hardening, pod)
}

/// It is as small as one of our helpers, unless `rest` says otherwise.
fn container(name: &str, image: Image, command: &[String], hardening: Hardening, rest: Value) -> Value {
    let pull = match image.settings.pull_policy {
        None | Some(PullPolicy::Missing) => "IfNotPresent",
        Some(PullPolicy::Always) => "Always",
        Some(_) => "Never",
    };
    let base = json!({
        "name": name,
        "image": image.reference,
        "imagePullPolicy": pull,
        "command": Vec::from_iter(command.iter().map(|word| literal(word))),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": hardening.security_context(),
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"cpu": "1", "memory": "256Mi"}},
    });
    merged(base, rest)
}

/// The kubelet would expand `$(NAME)` in a command or a variable.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

/// As a JSON merge patch: `null` takes a field away.
fn merged(base: Value, patch: Value) -> Value {
    let Value::Object(patch) = patch else { return patch };
    let mut fields = if let Value::Object(fields) = base { fields } else { serde_json::Map::new() };
    for (key, value) in patch {
        if value.is_null() {
            fields.shift_remove(&key);
        } else {
            let field = fields.entry(key).or_insert(Value::Null);
            *field = merged(field.take(), value);
        }
    }
    fields.into()
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}
