//! The variables that a sandbox's shells get.

use std::collections::BTreeMap;

use anyhow::Result;
use palisade_access::secrets::{Store, is_reserved};
use palisade_system::host::Host;

use super::{SandboxEntry, credentials};

/// The stored secret that logs in by SSH. No shell is given it.
pub const SSH_PASSWORD_SECRET: &str = "SANDBOX_PASSWORD";

pub type Variables = BTreeMap<String, String>;

/// The sandbox's own secrets that are not bound to a host, those that `access.env` names, and the registries of
/// presets allowed since its start.
pub fn users_variables(entry: &SandboxEntry, passed: &[String], host: &Host) -> Result<Variables> {
    let read = |folder| {
        let secrets = Store::at(folder, host.operator).read()?.secrets.into_iter();
        anyhow::Ok(Variables::from_iter(secrets.map(|(key, value)| (key.to_string(), value.expose().into()))))
    };
    let (mut variables, operators) = (read(&entry.folder)?, read(host.state.path())?);
    variables.remove(SSH_PASSWORD_SECRET);
    for (name, _) in variables.extract_if(.., |name, _| is_reserved(name)) {
        host.operator
            .notify(format_args!("the secret {name} is left out, since the sandbox needs that variable as it is"));
    }
    let withheld = credentials::withheld(entry)?;
    let is_withheld = |name: &str| withheld.iter().any(|key| key.as_str() == name);
    variables.retain(|name, _| !is_withheld(name));
    for name in passed.iter().filter(|name| !is_withheld(name)) {
        let exported = host.variable(name).and_then(|value| value.to_str()).map(String::from);
        match variables.remove(name).or(exported).or(operators.get(name).cloned()) {
            Some(value) => drop(variables.insert(name.clone(), value)),
            None => host.operator.notify(format_args!("access.env: {name} is neither exported nor a stored secret")),
        }
    }
    Ok(entry.proxy_dirs().variables()?.into_iter().chain(variables).collect())
}
