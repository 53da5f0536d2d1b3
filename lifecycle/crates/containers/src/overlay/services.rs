//! The overlay that puts one service of the operator's own Compose project behind guard and proxy.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use palisade_sandbox::hardening::Hardening;
use palisade_sandbox::relay::Address;
use palisade_sandbox::spec::{Ports, SandboxSpec};
use serde_json::Value;

use crate::compose::audit::{describe, fields, items, mount};
use crate::compose::model::{Mount, Network, Project, Service};
use crate::compose::services::{HelperServices, NO_RESOLVER, ProxyConfig, closed_network};
use crate::limits::PROCESS_LIMIT;

pub(crate) const PROXY: &str = "palisade-proxy";
pub(super) const INNER: &str = "palisade-inner";
pub(super) const OUTER: &str = "palisade-outer";
/// The service is the operator's own, so unlike a sandbox's overrides it is searched only for what is known to be a way out.
const WAYS_OUT: &str = "cap_add cgroup device_cgroup_rules devices ipc network_mode pid privileged use_api_socket \
    userns_mode uts volumes_from";

pub struct Overlay<'a> {
    pub(crate) helpers: HelperServices<'a>,
    pub spec: &'a SandboxSpec,
    pub config: ProxyConfig,
    /// The resolved project, without the overlay.
    pub project: &'a Value,
    pub service: &'a str,
    pub environment: BTreeMap<String, String>,
    pub(crate) mounts: Vec<Mount>,
}

/// The services that `service` depends on, which it has to go on reaching.
pub(crate) fn neighbours<'a>(project: &'a Value, service: &str) -> Vec<&'a String> {
    let names = fields(&project["services"][service]["depends_on"]).map(|(name, _)| name);
    names.filter(|name| project["services"][name].get("network_mode").is_none()).collect()
}

pub(super) fn may_be_root(service: &Value) -> bool {
    service["user"]
        .as_str()
        .and_then(|user| user.split(':').next())
        .is_none_or(|user| ["", "0", "root"].contains(&user))
}

/// Each of the service's TCP ports on the host, with the port inside.
fn published(service: &Value) -> BTreeMap<u16, u16> {
    let number = |value: &Value| value.to_string().trim_matches('"').parse::<u16>().ok();
    let pair = |port: &Value| match port.as_str() {
        Some(text) => {
            let mut parts = text.trim_end_matches("/tcp").rsplit(':').map(str::parse);
            parts.next()?.ok().zip(parts.next()?.ok()).map(|(inside, outside)| (outside, inside))
        }
        None => number(&port["published"]).zip(number(&port["target"])).filter(|_| port["protocol"] != "udp"),
    };
    items(&service["ports"]).unwrap_or_default().iter().filter_map(pair).collect()
}

impl Overlay<'_> {
    pub fn render(self) -> Result<String> {
        let theirs = &self.project["services"][self.service];
        let ports = Ports { published: published(theirs), ..Ports::default() };

        let mut proxy =
            self.helpers.bridging_proxy(self.config, &ports, |port, _| Address::Named(self.service.into(), port));
        proxy.networks = vec![INNER.into(), OUTER.into()];
        // Compose refuses a list that names something twice.
        let is_new = |key: &str, item: &str| !items(&theirs[key]).unwrap_or_default().contains(&item.into());
        let service = Service {
            environment: self.environment,
            volumes: self.mounts,
            security_opt: Hardening::WRITABLE
                .security_options()
                .into_iter()
                .filter(|item| is_new("security_opt", item))
                .collect(),
            // Root may need the others. With that one, it could forge packets for the networks that the proxy is on.
            cap_drop: Vec::from_iter(
                Some(if may_be_root(theirs) { "NET_RAW" } else { Hardening::DROPPED_CAPABILITIES })
                    .filter(|item| is_new("cap_drop", item)),
            ),
            dns: Vec::from_iter(Some(NO_RESOLVER).filter(|item| is_new("dns", item))),
            pids_limit: Some(PROCESS_LIMIT).filter(|_| theirs["pids_limit"].is_null() && theirs["deploy"].is_null()),
            networks: vec![INNER.into()],
            depends_on: vec![PROXY.into()],
            ..Service::default()
        }
        .within(&self.spec.settings.limits, crate::EngineKind::Docker);
        let mut project = Project::default();
        project.networks.extend([(INNER.into(), closed_network()), (OUTER.into(), Network::default())]);
        for name in neighbours(self.project, self.service) {
            // Naming one network takes a service off the default one.
            let is_on_default =
                fields(&self.project["services"][name]["networks"]).all(|(network, _)| network == "default");
            let networks = is_on_default.then_some("default").into_iter().chain([INNER]).map(String::from).collect();
            project.services.insert(name.clone(), Service { networks, ..Service::default() });
        }
        project.services.extend([(PROXY.into(), proxy), (self.service.into(), service)]);
        project.render()
    }
}

/// What would let `service` past the proxy, in the project resolved with the overlay. `is_unsafe_to_share` judges a folder of the host.
pub fn loosenings(
    project: &Value,
    service: &str,
    ours: &[Mount],
    is_unsafe_to_share: impl Fn(&Path) -> bool,
) -> BTreeSet<String> {
    let keys = &project["services"][service];
    let mut found = BTreeSet::new();
    for key in WAYS_OUT.split_whitespace().chain(["dns", "networks", "security_opt", "volumes"]) {
        let is_harmless = |item: &Value| match key {
            "dns" => item == NO_RESOLVER,
            "networks" => item == INNER,
            "security_opt" => {
                item.as_str().is_some_and(|it| it.starts_with("no-new-privileges") && !it.ends_with("false"))
            }
            "volumes" => mount(item).is_some_and(|(source, _)| {
                let path = Path::new(project["volumes"][source]["driver_opts"]["device"].as_str().unwrap_or(source));
                let holds_sockets = ["/run", "/var/run", "/var/lib"].iter().any(|folder| path.starts_with(folder));
                let is_ours =
                    mount(item).is_some_and(|(_, target)| ours.iter().any(|mount| mount.target == Path::new(target)));
                is_ours
                    || !path.is_absolute()
                    || path.is_file()
                    || !(holds_sockets || source.ends_with(".sock") || is_unsafe_to_share(path))
            }),
            _ => false,
        };
        match items(&keys[key]) {
            Some(items) => found.extend(
                items
                    .iter()
                    .filter(|item| !is_harmless(item))
                    .map(|item| format!("{service}.{key}={}", describe(item))),
            ),
            None if keys[key].is_null() || keys[key] == false => {}
            None => drop(found.insert(format!("{service}.{key}"))),
        }
    }
    found
}
