//! The variables that a sandbox's shells get.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use palisade_access::secrets::{Store, is_reserved};
use palisade_system::display;
use palisade_system::host::Host;

use super::{SandboxEntry, SettingsLayers, credentials};

/// The stored secret that logs in by SSH. No shell is given it.
pub const SSH_PASSWORD_SECRET: &str = "SANDBOX_PASSWORD";

pub type Variables = BTreeMap<String, String>;

/// Those that `access.env` names and that are not bound to a host, and the registries of presets allowed since the
/// sandbox's start. `passed` are the names as of then.
pub fn users_variables(entry: &SandboxEntry, passed: &[String], host: &Host) -> Result<Variables> {
    let (own, operators) = (stored(&entry.folder, host)?, stored(host.state.path(), host)?);
    let (withheld, added) = (credentials::withheld(entry)?, SettingsLayers::of(entry)?.load_operators()?.access.env);
    let mut variables = Variables::from_iter(entry.proxy_dirs().variables()?);
    let is_withheld = |name: &str| name == SSH_PASSWORD_SECRET || withheld.iter().any(|key| key.as_str() == name);
    for name in BTreeSet::from_iter(passed.iter().chain(&added)).into_iter().filter(|name| !is_withheld(name)) {
        let exported = host.variable(name).and_then(|value| value.to_str()).map(String::from);
        match own.get(name).filter(|_| !is_reserved(name)).cloned().or(exported).or(operators.get(name).cloned()) {
            Some(value) => drop(variables.insert(name.clone(), value)),
            None => host.operator.notify(format_args!("access.env: {name} is neither exported nor a stored secret")),
        }
    }
    Ok(variables)
}

/// Names the sandbox's own secrets that are neither bound nor among the `given` variables.
pub fn unused_secrets_notice(entry: &SandboxEntry, given: &Variables, host: &Host) -> Result<Option<String>> {
    let bound = credentials::withheld(entry)?;
    let is_used = |name: &String| {
        name == SSH_PASSWORD_SECRET || given.contains_key(name) || bound.iter().any(|key| key.as_str() == name)
    };
    let unused = Vec::from_iter(stored(&entry.folder, host)?.into_keys().filter(|name| !is_used(name)));
    let set = format!("--sandbox {}", entry.name);
    Ok(unused.first().map(|first| {
        format!(
            "the sandbox's secrets that are not bound stay outside: {}. To bind one: palisade secret get {first} \
             {set} | palisade secret set {first} {set} --host HOST. To pass it in, put --env in the place of --host \
             HOST",
            display::short_list(&unused, 8)
        )
    }))
}

fn stored(folder: &Path, host: &Host) -> Result<Variables> {
    let secrets = Store::at(folder, host.operator).read()?.secrets.into_iter();
    Ok(secrets.map(|(key, value)| (key.to_string(), value.expose().into())).collect())
}
