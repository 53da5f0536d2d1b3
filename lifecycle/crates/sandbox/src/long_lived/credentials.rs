//! Credentials for containers. Their proxy reads the real values from a folder, so none shows in the engine.

use std::path::{Path, PathBuf};

use anyhow::Result;
use palisade_access::credentials::{self, CredentialInputs, Credentials, ModelKey, SecretSources};
use palisade_access::egress::project_proxies::ProjectProxies;
use palisade_access::egress::proxy_dirs::ProxyDirs;
use palisade_access::secrets::Key;
use palisade_access::secrets::Store;
use palisade_agents::login::Loans;
use palisade_policies::settings::AccessSettings;
use palisade_system::operator::Operator;
use palisade_system::state::StateHome;

use super::{SandboxEntry, SandboxLock, SettingsLayers};

/// A proxy's container, as far as credentials go.
pub struct ProxyCredentials<'a> {
    pub(super) proxy_dirs: ProxyDirs,
    /// Where its placeholders are remembered.
    records: PathBuf,
    entry: Option<&'a SandboxEntry>,
    pub(super) state: &'a StateHome,
    pub(super) operator: Operator,
}

impl<'a> ProxyCredentials<'a> {
    pub fn sandbox(entry: &'a SandboxEntry, state: &'a StateHome, operator: Operator, _: &SandboxLock) -> Self {
        Self { proxy_dirs: entry.proxy_dirs(), records: entry.folder.clone(), entry: Some(entry), state, operator }
    }

    /// With the entry's secrets, and nothing stored but in `scratch`.
    pub fn dry_run(entry: &'a SandboxEntry, state: &'a StateHome, operator: Operator, scratch: &Path) -> Self {
        Self { proxy_dirs: entry.proxy_dirs(), records: scratch.to_owned(), entry: Some(entry), state, operator }
    }

    /// That of `compose overlay` in the project with these `records`.
    pub fn overlay(records: &Path, state: &'a StateHome, operator: Operator) -> Self {
        Self {
            proxy_dirs: ProjectProxies::of(records).overlay(),
            records: records.to_owned(),
            entry: None,
            state,
            operator,
        }
    }

    fn stores(&self) -> Vec<Store> {
        self.entry
            .map(|entry| entry.folder.as_path())
            .into_iter()
            .chain([self.state.path()])
            .map(|folder| Store::at(folder, self.operator))
            .collect()
    }

    /// The secrets that its shells get as they are, as far as that is known before one opens.
    fn passed(&self, access: &AccessSettings) -> Result<Vec<String>> {
        let mut values = Vec::from_iter(access.env.iter().flat_map(std::env::var));
        for (at, store) in self.stores().iter().enumerate() {
            let is_passed =
                |key: &Key| at == 0 && self.entry.is_some() || access.env.iter().any(|it| it == key.as_str());
            let passed = store.read()?.secrets.into_iter().filter(|(key, _)| is_passed(key));
            values.extend(passed.map(|(_, value)| value.expose().to_owned()));
        }
        Ok(values)
    }

    /// `writable` is what the container may write on the host.
    pub fn resolve(
        &self,
        access: &AccessSettings,
        checkout: Option<&Path>,
        writable: &[PathBuf],
    ) -> Result<Option<Credentials>> {
        self.resolve_with_logins(access, checkout, writable, &Loans::default(), Vec::new())
    }

    /// `model_keys` are the keys that are part of the logins.
    pub fn resolve_with_logins(
        &self,
        access: &AccessSettings,
        checkout: Option<&Path>,
        writable: &[PathBuf],
        loans: &Loans,
        model_keys: Vec<ModelKey>,
    ) -> Result<Option<Credentials>> {
        let set_flags = self.entry.filter(|entry| entry.exists()).map(|entry| format!(" --sandbox {}", entry.name));
        let inputs = CredentialInputs {
            access,
            model_keys,
            logins: loans.for_proxy()?,
            sources: SecretSources { variables: None, stores: self.stores(), set_flags: set_flags.unwrap_or_default() },
            records: &self.records,
            authority: self.proxy_dirs.intercepted().authority()?,
            state: self.state,
            writable,
            checkout,
            passed: self.passed(access)?,
        };
        inputs.resolve(self.operator)
    }

    /// For a reload: takes on the stored values, and gives `access` with the hosts of the bindings and rules that are in
    /// force. A rule that is new in the settings holds only from the next start, and so must not open its host sooner.
    pub(super) fn reload(&self, mut access: AccessSettings) -> Result<AccessSettings> {
        self.rotate()?;
        access.credentials = self.proxy_dirs.intercepted().bindings()?;
        access.request_allow.clear();
        access.egress_allow.extend(self.proxy_dirs.intercepted().ruled_hosts()?);
        Ok(access)
    }

    pub(super) fn how_to_restart(&self) -> String {
        match self.entry {
            Some(entry) => format!("restart it: palisade restart {}", entry.name),
            None => "make the overlay again with `palisade compose overlay`".into(),
        }
    }

    pub fn rotate(&self) -> Result<()> {
        let folder = self.proxy_dirs.intercepted();
        folder.refresh(&self.stores())?;
        folder.accept(self.passed(&AccessSettings::default())?.iter().map(String::as_str)).map(drop)
    }
}

/// The secrets that no shell is given: those that are bound now, and those that will be from the next start.
pub fn withheld(entry: &SandboxEntry) -> Result<Vec<Key>> {
    let access = SettingsLayers::of(entry)?.load_trusted()?.access;
    Ok([entry.proxy_dirs().intercepted().keys()?, credentials::named_keys(&access)?].concat())
}
