//! Where a credential's real value comes from.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, bail};

use super::wanted::Wanted;
use crate::programs::Programs;
use crate::secrets::{Secret, Store};

/// They are asked in this order, and for GitHub then the operator's `gh`.
pub(crate) struct Sources<'a> {
    /// `None` for a sandbox that outlasts the shell that started it.
    pub(crate) variables: Option<&'a BTreeMap<OsString, OsString>>,
    pub(crate) stores: Vec<Store>,
    /// What follows `palisade secret set KEY` in advice.
    pub(crate) set_flags: String,
}

impl Sources<'_> {
    /// With whether it is adopted from `gh`. `None` only for a model's key that is not set.
    pub(super) fn value(&self, wanted: &Wanted, writable: &[PathBuf]) -> Result<Option<(Secret, bool)>> {
        if let Some(given) = &wanted.given {
            return Ok(Some((given.clone(), false)));
        }
        for key in &wanted.keys {
            let exported = self.variables.and_then(|all| all.get(OsStr::new(key.as_str())));
            if let Some(text) = exported.map(|value| value.to_string_lossy()).filter(|text| !text.trim().is_empty()) {
                return Secret::new(text.trim())
                    .map(|value| Some((value, false)))
                    .with_context(|| format!("cannot use the variable {key}"));
            }
        }
        for store in &self.stores {
            if let Some(value) = store.read()?.first_of(&wanted.keys) {
                return Ok(Some((value.clone(), false)));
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
            bail!("the credential {name} has no value; {otherwise}store it: palisade secret set {name}{flags}");
        }
        Ok(login.map(|login| (login, true)))
    }
}

fn github_login(writable: &[PathBuf]) -> Option<Secret> {
    let mut gh = Programs::outside(writable).command("gh").ok()?;
    gh.args(["auth", "token", "--hostname", "github.com"]).current_dir("/").stdin(Stdio::null());
    let answer = gh.output().ok().filter(|answer| answer.status.success())?;
    Secret::new(str::from_utf8(&answer.stdout).ok()?.trim()).ok()
}
