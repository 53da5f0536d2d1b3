//! What Compose, an engine and kubectl print.

use std::path::{Component, Path};

use palisade_containers::compose::audit;
use palisade_containers::image::Image;
use palisade_containers::long_lived::applied::of_containers;
use palisade_containers::overlay::services;
use palisade_kubernetes::manifests::{PROXY, SANDBOX, part_of};
use palisade_kubernetes::rollout::{self, Progress};
use palisade_kubernetes::{kubectl, other_policies};
use serde_json::{Value, json};

fn all(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn fields(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_object().into_iter().flatten()
}

fn is_set(value: &Value) -> bool {
    ![Value::Null, json!(false), json!([]), json!({})].contains(value)
}

/// The input is an override: it replaces keys of services, networks and volumes. What passes the audit has no way out
/// that this second, shorter list knows, and what does not pass needs consent under the names that it is given.
pub(super) fn compose(input: &[u8]) {
    let Ok(change) = serde_json::from_slice::<Value>(input) else { return };
    let generated = json!({
        "name": "p",
        "services": {
            "sandbox": {"user": "1000", "cap_drop": ["ALL"], "networks": {"inner": null},
                        "volumes": [{"source": "home", "target": "/home/sandbox"}]},
            "proxy": {"networks": {"inner": null, "outer": null}},
        },
        "networks": {"inner": {"internal": true}, "outer": {}},
        "volumes": {"home": {}},
    });
    let mut resolved = generated.clone();
    for section in ["services", "networks", "volumes"] {
        for (name, keys) in fields(&change[section]) {
            fields(keys).for_each(|(key, value)| resolved[section][name][key] = value.clone());
        }
    }
    let has_no_way_out = |service: &Value| {
        let keys = ["privileged", "cap_add", "devices", "pid", "ipc", "network_mode", "volumes_from"];
        keys.iter().all(|key| !is_set(&service[key]))
    };
    if services::loosenings(&resolved, "sandbox", &[], |_| true).iter().all(|name| name == "sandbox.networks=inner") {
        assert!(has_no_way_out(&resolved["services"]["sandbox"]));
    }
    let found = audit::loosenings(&generated, &resolved);
    assert!(audit::require_consent(&found, &Vec::from_iter(found.iter().cloned()), "").is_ok());
    assert_eq!(audit::require_consent(&found, &[], "").is_ok(), found.is_empty());
    if !found.is_empty() {
        return;
    }
    let sandbox = &resolved["services"]["sandbox"];
    assert!(sandbox["user"] == "1000" && sandbox["networks"].get("outer").is_none() && is_set(&sandbox["cap_drop"]));
    assert!(resolved["networks"]["inner"]["internal"] == true);
    for (_, service) in fields(&resolved["services"]) {
        assert!(has_no_way_out(service));
        assert!(all(&service["volumes"]).all(|mount| !mount["source"].as_str().is_some_and(|it| it.starts_with('/'))));
    }
    for target in all(&sandbox["volumes"]).filter_map(|mount| mount["target"].as_str()) {
        // An engine starts a relative target at the root.
        let steps = Path::new(target).components().filter(|step| matches!(step, Component::Normal(_)));
        let (target, policy) = (Path::new("/").join(steps.collect::<std::path::PathBuf>()), Path::new("/etc/palisade"));
        assert!(!target.starts_with(policy) && !policy.starts_with(&target), "{}", target.display());
    }
}

/// The input is what `inspect` prints. The order of a list is no drift, and a gained privilege always is.
pub(super) fn engine(input: &[u8]) {
    let Ok(Some(mut described)) = serde_json::from_slice::<Vec<Value>>(input).map(|mut all| all.pop()) else { return };
    if let Ok(image) = Image::described(String::new(), &described) {
        assert_eq!(described["Id"], image.id);
    }
    let digests_of = |container: &Value| of_containers(&[("sandbox".into(), container.clone())]);
    let before = digests_of(&described);
    for list in ["/Mounts", "/HostConfig/CapDrop", "/HostConfig/Binds"] {
        described.pointer_mut(list).and_then(Value::as_array_mut).into_iter().for_each(|items| items.reverse());
    }
    assert_eq!(digests_of(&described), before);
    let Some(limits) = described.get_mut("HostConfig").and_then(Value::as_object_mut) else { return };
    if limits.insert("Privileged".into(), true.into()) != Some(true.into()) {
        assert_ne!(digests_of(&described), before);
    }
}

/// A sandbox is ready only with a ready pod of each part that is not going away, and a policy that lets every pod
/// out is always reported.
pub(super) fn kubectl(input: &[u8]) {
    let Ok(objects) = kubectl::items(&String::from_utf8_lossy(input)) else { return };
    if rollout::of_both(&objects) == Progress::Done {
        let is_ready = |pod: &Value| {
            pod["metadata"]["deletionTimestamp"].is_null()
                && all(&pod["status"]["conditions"]).any(|it| it["type"] == "Ready" && it["status"] == "True")
        };
        assert!([SANDBOX, PROXY].iter().all(|part| objects.iter().any(|it| part_of(it) == *part && is_ready(it))));
    }
    let opens_all = |policy: &&Value| {
        let spec = &policy["spec"];
        spec["podSelector"] == json!({})
            && all(&spec["policyTypes"]).any(|it| it == "Egress")
            && all(&spec["egress"]).next().is_some()
    };
    for pod in &objects {
        let openings = |ours| other_policies::openings(&objects, ours, pod, &["Egress"]);
        assert!(openings(&[]).len() >= objects.iter().filter(opens_all).count() && openings(&objects).is_empty());
    }
}
