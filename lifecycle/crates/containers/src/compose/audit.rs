//! Compares a resolved Compose project with the one that Palisade generated, and names what could loosen its boundary.
//!
//! Compose has some ninety keys and gains more, so only those that are known to be harmless pass.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail};
use palisade_system::display;
use serde_json::Value;

use super::services::{INNER, PROXY, SANDBOX};

/// On any service.
const HARMLESS: &str = "blkio_config cpu_count cpu_percent cpu_period cpu_quota cpu_shares cpus cpuset depends_on \
    dns_opt dns_search domainname expose extra_hosts hostname mem_limit mem_reservation mem_swappiness memswap_limit \
    shm_size stdin_open stop_grace_period stop_signal tty ulimits";
/// On the sandbox, and on the operator's own services.
const HARMLESS_IN_A_WORKLOAD: &str = "environment healthcheck platform working_dir";
/// On the operator's own services.
const HARMLESS_BESIDE: &str =
    "cap_drop command container_name entrypoint image init pids_limit pull_policy restart user";
/// Where a mount could take the place of the guard, its policy or its wiring.
const GUARDED: [&str; 6] = [
    "/etc/claude-code",
    "/etc/codex",
    "/etc/palisade",
    "/run/palisade",
    "/usr/local/bin/palisade",
    "/var/run/palisade",
];

/// Fails unless each of `loosenings` is acknowledged. `command` is what takes the flags that would do that.
pub fn require_consent(loosenings: &BTreeSet<String>, acknowledged: &[String], command: &str) -> Result<()> {
    let is_covered = |name: &&String| {
        acknowledged.iter().any(|given| given == *name || name.split_once('=').is_some_and(|(key, _)| key == given))
    };
    let open: Vec<&String> = loosenings.iter().filter(|name| !is_covered(name)).collect();
    if !open.is_empty() {
        let names: String = open.iter().map(|name| format!("\n  {name}")).collect();
        let flags: String = open.iter().map(|name| format!(" --acknowledge {}", display::quoted(name))).collect();
        bail!(
            "the Compose project loosens the sandbox's boundary:{names}\nTake that out, or if you mean it: {command}{flags}"
        );
    }
    Ok(())
}

pub fn notices(acknowledged: &BTreeSet<String>) -> impl Iterator<Item = String> {
    acknowledged.iter().map(|name| format!("the boundary is loosened, as acknowledged: {name}"))
}

/// Each as `SERVICE.KEY`, or as `SERVICE.KEY=ITEM` where the key holds several things.
pub fn loosenings(generated: &Value, resolved: &Value) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for section in ["networks", "volumes"] {
        for (name, now) in fields(&resolved[section]) {
            let is_plain = || fields(now).all(|(key, value)| is_plain_declaration(key, value, name, resolved));
            if generated[section].get(name).map_or_else(|| !is_plain(), |before| before != now) {
                found.insert(format!("{section}.{name}"));
            }
        }
    }
    for (name, now) in fields(&resolved["services"]) {
        let service = AuditedService { name, before: generated["services"].get(name), now, generated, resolved };
        let keys: BTreeSet<&String> =
            fields(now).chain(service.before.into_iter().flat_map(fields)).map(|(key, _)| key).collect();
        found.extend(keys.into_iter().flat_map(|key| service.judge(key)));
    }
    let removed = fields(&generated["services"]).filter(|(name, _)| resolved["services"].get(name).is_none());
    found.extend(removed.map(|(name, _)| format!("services.{name}")));
    found
}

/// One that cannot stand for a folder of the host, or for another project's volume or network.
fn is_plain_declaration(key: &str, value: &Value, name: &str, project: &Value) -> bool {
    match key {
        "name" => project["name"].as_str().is_some_and(|project| *value == format!("{project}_{name}")),
        _ => ["labels", "internal"].contains(&key),
    }
}

struct AuditedService<'a> {
    name: &'a str,
    /// `None` for a service of the operator's own.
    before: Option<&'a Value>,
    now: &'a Value,
    generated: &'a Value,
    resolved: &'a Value,
}

impl AuditedService<'_> {
    fn judge(&self, key: &str) -> Vec<String> {
        let (before, now) = (self.before.map_or(&Value::Null, |before| &before[key]), &self.now[key]);
        let is_among = |keys: &str| keys.split_whitespace().any(|harmless| harmless == key);
        let is_workload = self.before.is_none() || self.name == SANDBOX;
        if before == now
            || key.starts_with("x-")
            || is_among(HARMLESS)
            || (is_workload && is_among(HARMLESS_IN_A_WORKLOAD))
            || (is_workload && key == "read_only" && *before != true)
            || (self.before.is_none() && is_among(HARMLESS_BESIDE))
            || (before.is_null() && (*now == false || items(now).is_some_and(|items| items.is_empty())))
            || (key == "deploy" && now.as_object().is_some_and(only_limits))
            || (key == "labels" && fields(before).all(|(label, value)| now[label] == *value) && self.keeps_owner(now))
            || (key == "logging" && ["json-file", "local", "none"].iter().any(|kept_here| now["driver"] == *kept_here))
            || (key == "pids_limit" && now.as_i64().is_some_and(|limit| limit > 0))
        {
            return Vec::new();
        }
        let whole = format!("{}.{key}", self.name);
        let Some(present) = items(now) else { return vec![whole] };
        let earlier = items(before).unwrap_or_default();
        let added = present.iter().filter(|item| !earlier.contains(item));
        let added = added.filter(|item| !(is_workload && self.is_harmless_item(key, item, &present)));
        let mut names: Vec<String> = added.map(|item| format!("{whole}={}", describe(item))).collect();
        if earlier.iter().any(|item| !present.contains(item)) {
            names.push(whole);
        }
        names
    }

    fn is_harmless_item(&self, key: &str, item: &Value, all: &[Value]) -> bool {
        let is_beside = self.before.is_none();
        match key {
            "tmpfs" => item.as_str().and_then(|text| text.split(':').next()).is_some_and(|target| self.is_free(target)),
            "volumes" => mount(item).is_some_and(|(source, target)| {
                !source.contains('/')
                    && self.generated["volumes"].get(source).is_none()
                    && self.is_free(target)
                    && !self.passes_out_through(source)
            }),
            // A service that is both beside the sandbox and on another network is a way out.
            "networks" if is_beside => {
                let is_ours =
                    |name: &Value| name.as_str().is_some_and(|name| self.generated["networks"].get(name).is_some());
                let is_closed = self.generated["networks"].get(INNER).is_some();
                !is_closed || all == [Value::from(INNER)] || !all.iter().any(is_ours)
            }
            "ports" if is_beside => {
                item["host_ip"] == "127.0.0.1" || item.as_str().is_some_and(|it| it.starts_with("127.0.0.1:"))
            }
            "security_opt" => {
                item.as_str().is_some_and(|it| it.starts_with("no-new-privileges") && !it.ends_with("false"))
            }
            _ => false,
        }
    }

    /// Whether this service has a network that is not the sandbox's, and `volume` in common with it.
    fn passes_out_through(&self, volume: &str) -> bool {
        let mounts = items(&self.resolved["services"][SANDBOX]["volumes"]).unwrap_or_default();
        self.before.is_none()
            && self.generated["services"].get(PROXY).is_some()
            && items(&self.now["networks"]).unwrap_or_default() != [Value::from(INNER)]
            && mounts.iter().filter_map(mount).any(|(source, _)| !source.is_empty() && source == volume)
    }

    /// That label is how Palisade knows its own containers.
    fn keeps_owner(&self, labels: &Value) -> bool {
        self.before.is_some() || labels.get(crate::OWNER_LABEL).is_none()
    }

    /// Whether a mount there covers nothing of ours.
    fn is_free(&self, target: &str) -> bool {
        let Some(before) = self.before else { return true };
        let mounts = items(&before["volumes"]).unwrap_or_default();
        let target = Path::new(target);
        target.is_absolute()
            && !target.iter().any(|step| step == "..")
            && !GUARDED.iter().any(|guarded| target.starts_with(guarded) || Path::new(guarded).starts_with(target))
            && !mounts.iter().filter_map(mount).any(|(_, ours)| Path::new(ours).starts_with(target))
    }
}

fn only_limits(deploy: &serde_json::Map<String, Value>) -> bool {
    let is_empty = |value: &Value| value.as_object().is_some_and(serde_json::Map::is_empty);
    deploy
        .iter()
        .all(|(key, value)| is_empty(value) || key == "resources" && fields(value).all(|(key, _)| key == "limits"))
}

pub(crate) fn fields(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_object().into_iter().flatten()
}

/// A list's items, or a table's keys with what is set for them.
pub(crate) fn items(value: &Value) -> Option<Vec<Value>> {
    let entry = |(key, value): (&String, &Value)| {
        let is_bare = value.is_null() || value.as_object().is_some_and(|it| it.keys().all(|key| key == "aliases"));
        if is_bare { Value::from(key.as_str()) } else { format!("{key}:{value}").into() }
    };
    value.as_array().cloned().or_else(|| Some(value.as_object()?.iter().map(entry).collect()))
}

/// Source and target, from the short form that Compose 1.29 prints or the long one.
pub(crate) fn mount(item: &Value) -> Option<(&str, &str)> {
    let Some(text) = item.as_str() else {
        return Some((item["source"].as_str().unwrap_or_default(), item["target"].as_str()?));
    };
    let mut parts = text.split(':');
    let first = parts.next()?;
    Some(parts.next().map_or(("", first), |target| (first, target)))
}

/// The same under every version of Compose.
pub(crate) fn describe(item: &Value) -> String {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    if let Some(published) = item.get("published") {
        return text(published);
    }
    match mount(item).filter(|_| item.is_object() || text(item).starts_with('/') || text(item).contains(":/")) {
        Some((source, target)) if !source.is_empty() && target.starts_with('/') => {
            let is_read_only = item["read_only"] == true || text(item).ends_with(":ro");
            format!("{source}:{target}{}", if is_read_only { ":ro" } else { "" })
        }
        _ => text(item),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn audit(change: &Value) -> String {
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
        for (section, members) in fields(change) {
            for (name, keys) in fields(members) {
                fields(keys).for_each(|(key, value)| resolved[section][name][key] = value.clone());
            }
        }
        Vec::from_iter(loosenings(&generated, &resolved)).join(" ")
    }

    #[test]
    fn each_loosening_has_a_name() {
        let home = json!({"source": "home", "target": "/home/sandbox"});
        for (service, keys, named) in [
            (
                "sandbox",
                json!({"privileged": true, "pid": "host", "cgroup": "host"}),
                "sandbox.cgroup sandbox.pid sandbox.privileged",
            ),
            (
                "sandbox",
                json!({"cap_add": ["NET_ADMIN"], "cap_drop": []}),
                "sandbox.cap_add=NET_ADMIN sandbox.cap_drop",
            ),
            ("sandbox", json!({"devices": ["/dev/kvm:/dev/kvm:rwm"]}), "sandbox.devices=/dev/kvm:/dev/kvm"),
            ("sandbox", json!({"networks": {"inner": null, "outer": {}}}), "sandbox.networks=outer"),
            ("sandbox", json!({"user": "0", "next_years_key": 1}), "sandbox.next_years_key sandbox.user"),
            ("sandbox", json!({"volumes": [home, "/:/host:rw"]}), "sandbox.volumes=/:/host"),
            ("sandbox", json!({"volumes": [home, {"source": "x", "target": "/etc"}]}), "sandbox.volumes=x:/etc"),
            (
                "sandbox",
                json!({"tmpfs": ["/etc/codex/x"], "pids_limit": -1}),
                "sandbox.pids_limit sandbox.tmpfs=/etc/codex/x",
            ),
            (
                "sandbox",
                json!({"deploy": {"resources": {"reservations": {}}}}),
                r#"sandbox.deploy=resources:{"reservations":{}}"#,
            ),
            ("proxy", json!({"command": "x", "environment": {"A": null}}), "proxy.command proxy.environment=A"),
            ("db", json!({"networks": {"inner": null, "default": null}}), "db.networks=default db.networks=inner"),
            (
                "db",
                json!({"volumes": [home], "network_mode": "service:proxy"}),
                "db.network_mode db.volumes=home:/home/sandbox",
            ),
            ("db", json!({"ports": [{"published": 5432, "target": 5432}]}), "db.ports=5432"),
            ("db", json!({"image": "x", "networks": {"inner": {"aliases": ["a"]}}, "volumes": ["data:/data:rw"]}), ""),
            (
                "sandbox",
                json!({"environment": {"A": "b"}, "privileged": false, "tmpfs": ["/tmp"], "shm_size": "1g"}),
                "",
            ),
        ] {
            assert_eq!(audit(&json!({"services": {service: keys}})), named);
        }
        let sharing = json!({"sandbox": {"volumes": [home, "box:/box"]}, "db": {"volumes": ["box:/in:ro"]}});
        assert_eq!(audit(&json!({"services": sharing})), "db.volumes=box:/in:ro");
        let remote = json!({"db": {"logging": {"driver": "syslog"}, "labels": {"a": "b"}}});
        assert_eq!(audit(&json!({"services": remote})), r#"db.logging=driver:"syslog""#);
        assert_eq!(audit(&json!({"networks": {"inner": {"internal": false}}})), "networks.inner");
        let volumes = json!({"a": {"name": "p_a"}, "b": {"name": "theirs"}, "c": {"driver_opts": {"device": "/"}}});
        assert_eq!(audit(&json!({"volumes": volumes})), "volumes.b volumes.c");
    }

    #[test]
    fn consent_covers_only_what_it_names() {
        let found = BTreeSet::from(["sandbox.cap_add=NET_ADMIN".to_owned()]);
        for (given, passes) in [
            ("sandbox.cap_add=NET_ADMIN", true),
            ("sandbox.cap_add", true),
            ("sandbox.cap_add=NET", false),
            ("sandbox", false),
        ] {
            assert_eq!(require_consent(&found, &[given.into()], "x").is_ok(), passes, "{given}");
        }
    }
}
