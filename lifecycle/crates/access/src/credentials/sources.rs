//! Where a credential's real value comes from.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use palisade_process::Process;
use palisade_system::operator::Operator;
use palisade_system::programs::Programs;

use super::request::CredentialRequest;
use crate::secrets::Secret;
use crate::secrets::Store;

/// They are asked in this order, and for GitHub then the operator's `gh`.
pub struct SecretSources<'a> {
    /// `None` for a sandbox that outlasts the shell that started it.
    pub variables: Option<&'a BTreeMap<OsString, OsString>>,
    pub stores: Vec<Store>,
    /// What follows `palisade secret set KEY` in advice.
    pub set_flags: String,
}

impl SecretSources<'_> {
    /// With the place among the stores of the one that it is from. `None` only for a model's key that is not set.
    pub(super) fn value(
        &self,
        wanted: &CredentialRequest,
        writable: &[PathBuf],
        operator: Operator,
    ) -> Result<Option<(Secret, Option<usize>)>> {
        if let Some(given) = &wanted.given {
            return Ok(Some((given.clone(), None)));
        }
        let stores = if wanted.reads_stores { &self.stores[..] } else { &[] };
        for key in &wanted.keys {
            let exported = self.variables.and_then(|all| all.get(OsStr::new(key.as_str())));
            if let Some(text) = exported.map(|value| value.to_string_lossy()).filter(|text| !text.trim().is_empty()) {
                let value = Secret::new(text.trim()).with_context(|| format!("cannot use the variable {key}"))?;
                let differs = |store: &Store| store.get(key).ok().flatten().is_some_and(|stored| stored != value);
                if stores.iter().any(differs) {
                    operator.notify(format_args!(
                        "{key} is taken from your environment, and not the other value in the store"
                    ));
                }
                return Ok(Some((value, None)));
            }
        }
        for (at, store) in stores.iter().enumerate() {
            if let Some(value) = store.read()?.first_of(&wanted.keys) {
                return Ok(Some((value.clone(), Some(at))));
            }
        }
        let login = wanted.is_github.then(|| github_login(writable)).flatten();
        if login.is_none() && wanted.is_asked {
            let (name, flags) = (&wanted.label, &self.set_flags);
            let otherwise = match (wanted.is_github, self.variables) {
                (true, _) => "log in with `gh auth login`, or ",
                (false, Some(_)) => "export it, or ",
                (false, None) => "",
            };
            bail!(
                "the credential {name} has no value; {otherwise}store it: palisade secret set {name}{flags}. To unbind it, \
                 leave it out of --credential and access.credentials; palisade secret unset {name}{flags} undoes a `secret set --host`"
            );
        }
        Ok(login.map(|login| (login, None)))
    }
}

fn github_login(writable: &[PathBuf]) -> Option<Secret> {
    let mut gh = Programs::outside(writable).command("gh").ok()?;
    gh.args(["auth", "token", "--hostname", "github.com"]).current_dir("/");
    Secret::new(Process::new(&mut gh).timeout_secs(15).capture().ok()?.success().ok()?.trim()).ok()
}
