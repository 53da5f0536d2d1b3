//! The record of a sandbox's last good start, and how the present differs from it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use palisade_access::credentials::InterceptionDir;
use palisade_journal::held::protected::Protected;
use palisade_policies::settings::Settings;
use palisade_project::mask_plan::MaskPlan;
use palisade_sandbox::long_lived::digests::{self, Digests, differences, digest, of_settings, renew};
use palisade_sandbox::long_lived::{SandboxEntry, SettingsLayers};
use palisade_sandbox::relay::Address;
use palisade_sandbox::spec::Ports;
use palisade_sandbox::user::User;
use palisade_system::disk;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::live::Bound;
use super::ports::PortPlan;
use crate::EngineKind;

const FILE: &str = "applied.json";

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Applied {
    pub(super) version: u32,
    pub engine: EngineKind,
    pub container: String,
    pub image: String,
    pub(super) image_id: String,
    pub(crate) helper_image: String,
    pub user: User,
    /// Where the sandbox finds the proxy. `None` where egress is open.
    pub proxy: Option<Address>,
    /// By their numbers on the host.
    pub(crate) published: BTreeSet<u16>,
    /// Those of them that have another number inside.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) remapped: BTreeMap<u16, u16>,
    /// `None` where the engine shares no sockets with us, and all of its ports are fixed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) ports: Option<PortPlan>,
    /// `None` if its proxy opens no TLS, and so cannot take on a credential or a rule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) bound: Option<Bound>,
    pub ssh_port: Option<u16>,
    pub(super) takes_password: bool,
    /// False where egress is open, and if a release that left logins inside started the sandbox.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) keeps_logins_outside: bool,
    /// False if a release with no gateway and no helper for keys started the sandbox.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_helpers: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) runs_entry_point: bool,
    pub(super) passed_variables: Vec<String>,
    pub(super) overrides: Vec<PathBuf>,
    pub checkout: Option<CheckoutRecord>,
    /// The folders of the host that it writes.
    pub(super) writable: Vec<PathBuf>,
    /// Where the settings' paths led.
    pub(super) places: BTreeMap<PathBuf, PathBuf>,
    pub(super) additions: palisade_access::egress::CheckoutAdditions,
    #[serde(flatten)]
    pub(super) at_start: StartDigests,
}

#[derive(Deserialize, Serialize)]
pub struct CheckoutRecord {
    pub root: PathBuf,
    /// What is mounted from it.
    pub(super) sources: Vec<PathBuf>,
    pub(super) protected: Vec<PathBuf>,
    /// What `--write` opened in it.
    pub(super) exempt: Vec<PathBuf>,
    pub(super) masks: Vec<palisade_project::masks::MaskedInode>,
    /// `None` if a release from before the journal started the sandbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) writes: Option<CheckoutWrites>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum CheckoutWrites {
    Brokered {
        masks: Box<MaskPlan>,
        protected: Protected,
    },
    /// No broker can run on this machine.
    Direct,
}

#[derive(Default, Deserialize, Serialize)]
pub(super) struct StartDigests {
    pub(super) settings: Digests,
    files: Digests,
    containers: Digests,
}

impl Applied {
    pub fn read(entry: &SandboxEntry) -> Result<Option<Self>> {
        let applied: Option<Self> = disk::read_json(&entry.generated().join(FILE))?;
        ensure!(
            applied.as_ref().is_none_or(|applied| applied.version == 1),
            "a newer palisade started {}; upgrade this one: palisade self-upgrade",
            entry.name
        );
        Ok(applied)
    }

    pub(super) fn writes(&self) -> Option<&CheckoutWrites> {
        self.checkout.as_ref()?.writes.as_ref()
    }

    pub(super) fn has_broker(&self) -> bool {
        matches!(self.writes(), Some(CheckoutWrites::Brokered { .. }))
    }

    /// Whether it has a checkout, and was started by a release that had no journal.
    pub(super) fn predates_journal(&self) -> bool {
        self.checkout.is_some() && self.writes().is_none()
    }

    pub(super) fn set_ports(&mut self, all: &Ports, plan: Option<PortPlan>) {
        self.published = all.published.keys().copied().collect();
        self.remapped = all.published.clone().into_iter().filter(|(on_host, inside)| on_host != inside).collect();
        self.ports = plan;
    }

    /// Whether its files or containers were changed by other means.
    pub(super) fn has_drifted(&self, entry: &SandboxEntry, services: &[(String, Value)]) -> Result<bool> {
        Ok(self.was_tampered_with(services) || self.at_start.files != self.of_files(entry)?)
    }

    /// Notes the files and containers as they are now, and stores the record.
    pub(super) fn store(&mut self, entry: &SandboxEntry, services: &[(String, Value)]) -> Result<()> {
        self.at_start.containers = of_containers(services);
        self.at_start.files = self.of_files(entry)?;
        disk::write_json(&entry.generated().join(FILE), self)
    }

    /// Notes that the proxy's lists now follow `settings`. Any other drift stays visible.
    pub(super) fn store_reloaded(&mut self, entry: &SandboxEntry, settings: &Settings) -> Result<()> {
        self.store_taken_on(entry, settings, digests::is_reloaded, |file| file.starts_with("lists/"))
    }

    /// The same for any fields and generated files.
    pub(super) fn store_taken_on(
        &mut self,
        entry: &SandboxEntry,
        settings: &Settings,
        is_field: fn(&str) -> bool,
        is_file: fn(&str) -> bool,
    ) -> Result<()> {
        renew(&mut self.at_start.settings, of_settings(settings)?, is_field);
        let files = self.of_files(entry)?;
        renew(&mut self.at_start.files, files, is_file);
        disk::write_json(&entry.generated().join(FILE), self)
    }

    fn of_files(&self, entry: &SandboxEntry) -> Result<Digests> {
        let of_override = |file: &PathBuf| (file.to_string_lossy().into(), digest(fs::read(file).unwrap_or_default()));
        Ok(of_generated(entry)?.into_iter().chain(self.overrides.iter().map(of_override)).collect())
    }

    /// The settings that have changed since.
    pub(crate) fn pending(&self, entry: &SandboxEntry) -> Result<Vec<String>> {
        self.changes_in(&SettingsLayers::of(entry)?.load_trusted()?)
    }

    pub(super) fn changes_in(&self, settings: &Settings) -> Result<Vec<String>> {
        Ok(differences(&self.at_start.settings, &of_settings(settings)?))
    }

    /// Whether a container that Compose would leave as it is was changed by other means.
    pub(super) fn was_tampered_with(&self, services: &[(String, Value)]) -> bool {
        let is_present = |name: &String| services.iter().any(|(service, _)| name.starts_with(&format!("{service} ")));
        differences(&self.at_start.containers, &of_containers(services)).iter().any(is_present)
    }

    /// A line for each kind of thing that is no longer as it was started.
    pub(crate) fn drift(&self, entry: &SandboxEntry, services: &[(String, Value)]) -> Result<Vec<String>> {
        let kinds = [
            ("settings not applied", self.pending(entry)?),
            ("files changed", differences(&self.at_start.files, &self.of_files(entry)?)),
            ("containers changed", differences(&self.at_start.containers, &of_containers(services))),
        ];
        let changed = kinds.into_iter().filter(|(_, names)| !names.is_empty());
        Ok(changed
            .map(|(kind, names)| format!("{kind}: {}", palisade_system::display::short_list(&names, 5)))
            .collect())
    }
}

fn of_generated(entry: &SandboxEntry) -> Result<Digests> {
    let top = entry.generated();
    // Rotating a credential is no drift.
    let is_recorded = |name: &PathBuf| name != FILE && !InterceptionDir::is_rotated(name);
    let names = disk::list_files(&top)?
        .into_iter()
        .filter(|name| is_recorded(name) && !name.to_string_lossy().contains(".palisade-"));
    names.map(|name| Ok((name.to_string_lossy().into(), digest(fs::read(top.join(&name))?)))).collect()
}

/// Of what stays the same while a container is stopped and started.
pub fn of_containers(services: &[(String, Value)]) -> Digests {
    let mut digests = Digests::new();
    for (service, it) in services {
        let networks: Value =
            it["NetworkSettings"]["Networks"].as_object().into_iter().flat_map(|all| all.keys().cloned()).collect();
        let mounts = it["Mounts"].as_array().into_iter().flatten();
        let mounts: Value =
            mounts.map(|mount| format!("{} {} {}", mount["Destination"], mount["Source"], mount["RW"])).collect();
        let facts =
            [("Image", &it["Image"]), ("User", &it["Config"]["User"]), ("Entrypoint", &it["Config"]["Entrypoint"])];
        let limits = it["HostConfig"].as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value));
        let all = facts.into_iter().chain([("Networks", &networks), ("Mounts", &mounts)]).chain(limits);
        digests.extend(all.filter_map(|(key, value)| Some((format!("{service} {key}"), digest(canonical(value)?)))));
    }
    digests
}

/// Engines spell "nothing" in several ways, and keep no order in their lists.
fn canonical(value: &Value) -> Option<String> {
    let parts: BTreeSet<String> = match value {
        Value::Array(items) => items.iter().filter_map(canonical).collect(),
        Value::Object(fields) => {
            fields.iter().filter_map(|(key, value)| Some(format!("{key}={}", canonical(value)?))).collect()
        }
        _ if value.is_null() || *value == false || *value == 0 || *value == "" => return None,
        _ => return Some(value.to_string()),
    };
    (!parts.is_empty()).then(|| format!("{parts:?}"))
}
