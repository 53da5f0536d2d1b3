//! Whether an entry is installed.

use std::path::PathBuf;
use std::thread;

use palisade_system::operator::Operator;
use palisade_system::paths;
use serde::{Deserialize, Serialize};

use super::owned_path::OwnedPath;
use super::{Item, Prefix};

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum InstallState {
    Installed,
    /// It works, and there is no receipt for it.
    External,
    /// An install or an uninstall was cut short.
    Incomplete,
    /// It is there, or should be, and fails its check.
    Broken,
    Absent,
    #[default]
    Unknown,
}

impl InstallState {
    pub fn is_installed(self) -> Option<bool> {
        (self != Self::Unknown).then_some(matches!(self, Self::Installed | Self::External))
    }
}

#[derive(Default, Deserialize)]
pub struct InstallStatus {
    pub state: InstallState,
    pub version: Option<String>,
    pub path: Option<PathBuf>,
}

pub fn probe(item: &Item, prefix: &Prefix, operator: Operator) -> InstallStatus {
    let only = |state| InstallStatus { state, ..InstallStatus::default() };
    let own = OwnedPath::of_program(item.binary()).under(prefix.path());
    let (working, path) = match prefix.receipt(item.catalog_kind, &item.id) {
        Ok(Some(receipt)) if receipt.installed_at.is_none() => return only(InstallState::Incomplete),
        Ok(Some(_)) if !paths::is_executable(&own) => return only(InstallState::Broken),
        Ok(Some(_)) => (InstallState::Installed, own),
        Ok(None) => match prefix.search_path().find(item.binary().as_str()) {
            Some(path) => (InstallState::External, path),
            None => return only(InstallState::Absent),
        },
        Err(error) => {
            operator.notify(format_args!("{error:#}"));
            return only(InstallState::Unknown);
        }
    };
    let version = prefix.check(&item.check()).ok();
    InstallStatus { state: if version.is_some() { working } else { InstallState::Broken }, version, path: Some(path) }
}

/// Probes four entries in parallel, since agents are slow to start.
pub fn probe_all(items: &[&Item], prefix: &Prefix, operator: Operator) -> Vec<InstallStatus> {
    let batch = |items: &[&Item]| -> Vec<InstallStatus> {
        thread::scope(|scope| {
            let asking = Vec::from_iter(items.iter().map(|item| scope.spawn(|| probe(item, prefix, operator))));
            asking.into_iter().map(|thread| thread.join().unwrap_or_default()).collect()
        })
    };
    items.chunks(4).flat_map(batch).collect()
}
