//! What a proxy needs in order to intercept, and the folder in which a proxy of its own finds that.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use palisade_policies::hosts::Entry;
use palisade_policies::text;
use palisade_proxy::{Authority, Credential, Interception};
use serde::{Deserialize, Serialize};

use super::rules::Rules;
use super::trust;
use crate::state;

const AUTHORITY: &str = "authority.pem";
const CERTIFICATE: &str = "certificate.pem";
const CREDENTIALS: &str = "credentials.json";
const REQUESTS: &str = "requests.txt";
const ROOTS: &str = "roots.pem";
const SIZE_LIMIT: u64 = 8 * 1024 * 1024;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Swap {
    pub(super) name: String,
    pub(super) placeholder: String,
    pub(super) value: String,
    pub(super) hosts: Vec<Entry>,
    #[serde(default)]
    pub(super) headers: Vec<String>,
}

impl Swap {
    fn credential(&self) -> Result<Credential> {
        let host = |entry: &Entry| match entry {
            Entry::Rule(rule) => Ok(rule.clone()),
            Entry::Preset(preset) => bail!("{preset} is a preset; name each host"),
        };
        let made = || {
            let hosts = self.hosts.iter().map(host).collect::<Result<Vec<_>>>()?;
            let headers: Vec<&str> = self.headers.iter().map(String::as_str).collect();
            anyhow::Ok(Credential::new(&self.placeholder, &self.value, &hosts, &headers)?)
        };
        made().with_context(|| format!("{} cannot be a credential", text::printable(&self.name)))
    }
}

pub(super) struct Material {
    pub(super) authority: Arc<Authority>,
    pub(super) roots: String,
    pub(super) swaps: Vec<Swap>,
    pub(super) rules: Rules,
}

impl Material {
    pub(super) fn check(&self) -> Result<()> {
        self.swaps.iter().try_for_each(|swap| swap.credential().map(drop))
    }

    pub(super) fn interception(&self) -> Result<Interception> {
        let credentials = self.swaps.iter().map(Swap::credential).collect::<Result<_>>()?;
        Ok(Interception::new(Arc::clone(&self.authority), &self.roots, credentials, self.rules.compile()?)?)
    }
}

/// What `proxy serve --intercept` reads.
pub(crate) struct Folder {
    path: PathBuf,
    upstream_ca: Vec<PathBuf>,
}

impl Folder {
    pub(crate) fn at(path: &Path, upstream_ca: Vec<PathBuf>) -> Self {
        Self { path: path.to_owned(), upstream_ca }
    }

    /// Those whose change calls for a reload.
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        let own = [AUTHORITY, CREDENTIALS, REQUESTS, ROOTS].map(|name| self.path.join(name));
        own.into_iter().chain(self.upstream_ca.clone()).collect()
    }

    /// Makes an authority unless there is one, and then gives the file that clients have to trust.
    pub(crate) fn ensure_authority(&self) -> Result<Option<PathBuf>> {
        if self.authority()?.is_some() {
            return Ok(None);
        }
        let authority = Authority::generate()?;
        state::write(&self.path.join(CERTIFICATE), authority.certificate_pem().as_bytes(), 0o644)?;
        state::write(&self.path.join(AUTHORITY), authority.to_secret_pem().as_bytes(), 0o600)?;
        Ok(Some(self.path.join(CERTIFICATE)))
    }

    pub(crate) fn authority(&self) -> Result<Option<Arc<Authority>>> {
        self.parse(AUTHORITY, |text| Ok(Arc::new(Authority::from_secret_pem(text)?)))
    }

    /// The interception, and a few words that sum it up.
    pub(crate) fn load(&self) -> Result<(Interception, String)> {
        // The parser's own message could quote a value.
        let swaps = |text: &str| {
            serde_json::from_str::<Vec<Swap>>(text).map_err(|error| {
                anyhow!("line {} is not part of a list of name, placeholder, value, hosts and headers", error.line())
            })
        };
        let material = Material {
            authority: self.authority()?.with_context(|| format!("{} has no {AUTHORITY}", self.path.display()))?,
            roots: match self.parse(ROOTS, |text| Ok(text.to_owned()))? {
                Some(roots) => roots + "\n" + &trust::only(&self.upstream_ca)?,
                None => trust::roots(&self.upstream_ca)?,
            },
            swaps: self.parse(CREDENTIALS, swaps)?.unwrap_or_default(),
            rules: self.parse(REQUESTS, Rules::parse)?.unwrap_or_default(),
        };
        let summary = format!("credentials: {}; request rules: {}", material.swaps.len(), material.rules.len());
        Ok((material.interception().with_context(|| self.path.display().to_string())?, summary))
    }

    fn parse<T>(&self, name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        let path = self.path.join(name);
        match text::read(&path, SIZE_LIMIT) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => (|| parse(&read?))().map(Some).with_context(|| format!("cannot read {}", path.display())),
        }
    }
}
