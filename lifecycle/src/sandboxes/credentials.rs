//! Credentials for containers. Their proxy reads the real values from a folder, so none shows in the engine.

use std::path::{Path, PathBuf};

use anyhow::Result;
use palisade_policies::settings::AccessSettings;

use super::{Layers, SandboxEntry, Turn};
use crate::credentials::{self, Credentials, Inputs, Origins};
use crate::egress::runs::Runs;
use crate::egress::station::Station;
use crate::secrets::{Key, Store};
use crate::state::StateHome;

/// A proxy's container, as far as credentials go.
pub(crate) struct Holder<'a> {
    pub(super) station: Station,
    /// Where its placeholders are remembered.
    records: PathBuf,
    entry: Option<&'a SandboxEntry>,
    pub(super) state: &'a StateHome,
}

impl<'a> Holder<'a> {
    pub(crate) fn sandbox(entry: &'a SandboxEntry, state: &'a StateHome, _: &Turn) -> Self {
        Self { station: entry.station(), records: entry.folder.clone(), entry: Some(entry), state }
    }

    /// With the entry's secrets, and nothing stored but in `scratch`.
    pub(crate) fn rehearsal(entry: &'a SandboxEntry, state: &'a StateHome, scratch: &Path) -> Self {
        Self { station: entry.station(), records: scratch.to_owned(), entry: Some(entry), state }
    }

    /// That of `compose overlay` in the project with these `records`.
    pub(crate) fn overlay(records: &Path, state: &'a StateHome) -> Self {
        Self { station: Runs::of(records).overlay(), records: records.to_owned(), entry: None, state }
    }

    fn stores(&self) -> Vec<Store> {
        self.entry.map(|entry| entry.folder.as_path()).into_iter().chain([self.state.path()]).map(Store::at).collect()
    }

    /// `writable` is what the container may write on the host.
    pub(crate) fn resolve(&self, access: &AccessSettings, writable: &[PathBuf]) -> Result<Option<Credentials>> {
        let set_flags = self.entry.filter(|entry| entry.exists()).map(|entry| format!(" --sandbox {}", entry.name));
        let ingredients = Inputs {
            access,
            model_keys: Vec::new(),
            sources: Origins { variables: None, stores: self.stores(), set_flags: set_flags.unwrap_or_default() },
            records: &self.records,
            authority: self.station.intercepted().authority()?,
            state: self.state,
            writable,
        };
        ingredients.resolve()
    }

    /// For a reload: takes on the stored values, and gives `access` with the hosts of the bindings and rules that are in
    /// force. A rule that is new in the settings holds only from the next start, and so must not open its host sooner.
    pub(super) fn reload(&self, mut access: AccessSettings) -> Result<AccessSettings> {
        self.rotate()?;
        access.credentials.clear();
        access.request_allow.clear();
        access.egress_allow.extend(self.station.intercepted().named_hosts()?);
        Ok(access)
    }

    pub(crate) fn rotate(&self) -> Result<()> {
        self.station.intercepted().refresh(&self.stores())
    }
}

/// The secrets that no shell is given: those that are bound now, and those that will be from the next start.
pub(crate) fn withheld(entry: &SandboxEntry) -> Result<Vec<Key>> {
    let access = Layers::of(entry)?.load_trusted()?.access;
    Ok([entry.station().intercepted().keys()?, credentials::named_keys(&access)?].concat())
}
