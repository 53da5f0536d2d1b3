//! Keeps secrets outside a sandbox: resolves the settings into what the sandbox gets, and what its proxy gets.

mod folder;
mod inside;
mod material;
mod placeholder;
mod rotation;
mod rules;
mod sources;
mod trust;
mod wanted;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use palisade_policies::hosts::{Entry, Rule};
use palisade_policies::settings::{self, AccessSettings, Settings};
use palisade_proxy::{Authority, Credential, Interception};

pub(crate) use self::folder::Folder;
pub(crate) use self::inside::over_https;
use self::material::{Material, Swap};
use self::placeholder::Placeholders;
use self::rules::Rules;
pub(crate) use self::sources::Sources;
pub(crate) use self::wanted::ModelKey;
use self::wanted::Wanted;
use crate::report;
use crate::secrets::{Key, Secret};
use crate::state::StateHome;

/// The hosts that credentials and request rules name. Naming one there allows it.
pub(crate) fn named_hosts(access: &AccessSettings) -> Vec<Entry> {
    let bound = access.credentials.iter().flat_map(wanted::hosts_of).map(Entry::Rule);
    bound.chain(access.request_allow.iter().map(|rule| rule.hosts().clone())).collect()
}

/// The secrets that credentials name.
pub(crate) fn named_keys(access: &AccessSettings) -> Result<Vec<Key>> {
    Ok(wanted::all(access, Vec::new())?.into_iter().flat_map(|wanted| wanted.keys).collect())
}

/// Refuses a value that the bindings in the settings `file`, with `additions`, could not use.
pub(crate) fn check_new_value(key: &Key, value: &Secret, additions: &Settings, file: &Path) -> Result<()> {
    let mut loaded = settings::Sources::only(file).load(additions.clone());
    if let Some(problem) = loaded.problems.pop().filter(|_| !additions.access.credentials.is_empty()) {
        return Err(problem.into());
    }
    for wanted in wanted::all(&loaded.settings.access, Vec::new())?.iter().filter(|wanted| wanted.keys.contains(key)) {
        let placeholder = placeholder::shaped_like(value.expose())?;
        Credential::new(&placeholder, value.expose(), &wanted.hosts, wanted.headers)
            .context("it cannot be a credential")?;
    }
    Ok(())
}

/// What credentials are resolved from.
pub(crate) struct Ingredients<'a> {
    pub(crate) access: &'a AccessSettings,
    /// Bound without being asked for.
    pub(crate) model_keys: Vec<ModelKey>,
    pub(crate) sources: Sources<'a>,
    /// A folder out of the sandbox's sight, where its placeholders are remembered.
    pub(crate) records: &'a Path,
    /// The authority that the sandbox already trusts, if it does.
    pub(crate) authority: Option<Arc<Authority>>,
    pub(crate) state: &'a StateHome,
    /// What the sandbox may write on the host.
    pub(crate) writable: &'a [PathBuf],
}

/// One secret, with its value found.
#[derive(Clone)]
struct Bound {
    wanted: Wanted,
    placeholder: String,
    value: Secret,
    /// From another program's login.
    is_adopted: bool,
}

/// Everything about one sandbox's credentials and request rules, whatever its runtime.
#[derive(Clone)]
pub(crate) struct Credentials {
    bound: Vec<Bound>,
    authority: Arc<Authority>,
    /// What the host trusts, in PEM.
    roots: String,
    rules: Rules,
}

impl Ingredients<'_> {
    /// `None` if no host's TLS has to be opened.
    pub(crate) fn resolve(self) -> Result<Option<Credentials>> {
        let rules = Rules::resolve(self.access, self.state, self.writable)?;
        let mut found = Vec::new();
        for wanted in wanted::all(self.access, self.model_keys)? {
            found.extend(
                self.sources.value(&wanted, self.writable)?.map(|(value, is_adopted)| (wanted, value, is_adopted)),
            );
        }
        found.retain(|(wanted, value, _)| wanted.can_hide(value));
        if found.is_empty() && rules.is_empty() {
            return Ok(None);
        }
        if let Some(file) = self.access.upstream_ca.iter().find(|file| file.is_relative() && !file.starts_with("~")) {
            anyhow::bail!("access.upstreamCa: write {} as a full path, or from ~", report::path(file));
        }
        let mut placeholders = Placeholders::open(self.records)?;
        let bind = |(wanted, value, is_adopted): (Wanted, Secret, bool)| {
            anyhow::Ok(Bound { placeholder: placeholders.get(&wanted.label, &value)?, wanted, value, is_adopted })
        };
        let credentials = Credentials {
            bound: found.into_iter().map(bind).collect::<Result<_>>()?,
            authority: self.authority.map_or_else(|| Authority::generate().map(Arc::new), Ok)?,
            roots: trust::roots(&self.access.upstream_ca)?,
            rules,
        };
        credentials.material().check()?;
        Ok(Some(credentials))
    }
}

impl Credentials {
    fn material(&self) -> Material {
        let swap = |Bound { wanted, placeholder, value, is_adopted }: &Bound| Swap {
            name: wanted.label.clone(),
            placeholder: placeholder.clone(),
            value: Some(value.expose().into()),
            secrets: wanted.keys.iter().map(Key::to_string).collect(),
            adopted: *is_adopted,
            hosts: wanted.hosts.iter().cloned().map(Entry::Rule).collect(),
            headers: wanted.headers.iter().map(|&name| name.into()).collect(),
        };
        Material {
            authority: Arc::clone(&self.authority),
            roots: self.roots.clone(),
            swaps: self.bound.iter().map(swap).collect(),
            rules: self.rules.clone(),
        }
    }

    fn interception(&self) -> Result<Interception> {
        self.material().interception().context("cannot set up interception")
    }

    /// Tells the operator what stays outside, and where a request rule does not reach.
    pub(crate) fn announce(&self, allowed: &[Entry]) {
        let describe = |Bound { wanted, .. }: &Bound| {
            format!("{} for {}", wanted.label, wanted.hosts.iter().map(Rule::to_string).collect::<Vec<_>>().join(", "))
        };
        if !self.bound.is_empty() {
            let each: Vec<String> = self.bound.iter().map(describe).collect();
            report::say(format_args!("kept outside, and added by the proxy: {}", each.join("; ")));
        }
        self.rules.gaps(allowed, self.bound.iter().map(|bound| &bound.wanted)).into_iter().for_each(report::say);
    }
}
