//! Where a credential's real value comes from.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use palisade_policies::text;
use palisade_process::Process;
use palisade_secrets::environment_file::{self, SIZE_LIMIT};
use palisade_system::beneath::Beneath;
use palisade_system::operator::Operator;
use palisade_system::programs::Programs;

use super::request::CredentialRequest;
use crate::secrets::{Key, Secret, Store};

/// They are asked in this order, and then the project's `.env`, or for GitHub the operator's `gh`.
pub struct SecretSources<'a> {
    /// `None` for a sandbox that outlasts the shell that started it.
    pub variables: Option<&'a BTreeMap<OsString, OsString>>,
    pub stores: Vec<Store>,
    /// What follows `palisade secret set KEY` in advice.
    pub set_flags: String,
}

/// Where a value was found, which is where its next one is looked for.
#[derive(Clone, Default)]
pub(super) struct Source {
    /// By its place among the stores.
    pub(super) store: Option<usize>,
    /// The root of the project whose environment file has it.
    pub(super) project: Option<PathBuf>,
}

/// The value that the app at `root` would read. No link is followed, since a sandbox can make one.
pub(super) fn in_project(root: &Path, keys: &[Key]) -> Option<Secret> {
    let in_file = |name: &str| {
        let bytes = Beneath::open(root).and_then(|root| root.read(name.as_ref(), SIZE_LIMIT)).ok()?;
        let text = text::decode(&bytes).text;
        let mut values = keys.iter().filter_map(|key| environment_file::value(&text, key.as_str()));
        Secret::new(values.find(|value| !palisade_secrets::has_placeholder(value.as_bytes()))?).ok()
    };
    [".env.local", ".env"].into_iter().find_map(in_file)
}

impl SecretSources<'_> {
    /// `None` only for a model's key that is not set.
    pub(super) fn value(
        &self,
        wanted: &CredentialRequest,
        project: Option<&Path>,
        writable: &[PathBuf],
        operator: Operator,
    ) -> Result<Option<(Secret, Source)>> {
        if let Some(given) = &wanted.given {
            return Ok(Some((given.clone(), Source::default())));
        }
        let stores = if wanted.reads_stores { &self.stores[..] } else { &[] };
        for key in &wanted.keys {
            let exported = self.variables.and_then(|all| all.get(OsStr::new(key.as_str())));
            if let Some(text) = exported.map(|value| value.to_string_lossy()).filter(|text| !text.trim().is_empty()) {
                let value = Secret::new(text.trim()).with_context(|| format!("cannot use the variable {key}"))?;
                let differs = |store: &Store| store.get(key).ok().flatten().is_some_and(|stored| stored != value);
                if stores.iter().any(differs) {
                    operator.notify(format_args!(
                        "{key} is taken from your environment, not from the secret store, which has a different value"
                    ));
                }
                return Ok(Some((value, Source::default())));
            }
        }
        for (at, store) in stores.iter().enumerate() {
            if let Some(value) = store.read()?.first_of(&wanted.keys) {
                return Ok(Some((value.clone(), Source { store: Some(at), project: None })));
            }
        }
        let project = project.filter(|_| wanted.is_asked && !wanted.is_github);
        if let Some((root, value)) = project.and_then(|root| Some((root, in_project(root, &wanted.keys)?))) {
            return Ok(Some((value, Source { store: None, project: Some(root.into()) })));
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
        Ok(login.map(|login| (login, Source::default())))
    }
}

fn github_login(writable: &[PathBuf]) -> Option<Secret> {
    let mut gh = Programs::outside(writable).command("gh").ok()?;
    gh.args(["auth", "token", "--hostname", "github.com"]).current_dir("/");
    Secret::new(Process::new(&mut gh).timeout_secs(15).capture().ok()?.success().ok()?.trim()).ok()
}
