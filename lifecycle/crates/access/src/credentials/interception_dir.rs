//! The folder in which a proxy of its own finds what it needs in order to intercept.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, anyhow, ensure};
use palisade_policies::hosts::{Binding, Entry};
use palisade_policies::text;
use palisade_proxy::{Authority, Interception};
use palisade_system::disk::{self, write_if_changed};

use super::interception::{InterceptionConfig, Substitution};
use super::rules::Rules;
use super::{Credentials, Grants, RulesInForce, rotation, trust};
use crate::secrets::Key;
use crate::secrets::Store;

const AUTHORITY: &str = "authority.pem";
const CERTIFICATE: &str = "certificate.pem";
const LOGINS: &str = "logins.json";
const REPOSITORIES: &str = "repositories.txt";
const REQUESTS: &str = "requests.txt";
const ROOTS: &str = "roots.pem";
const TOKENS_FOLDER: &str = "tokens";
const SIZE_LIMIT: u64 = 8 * 1024 * 1024;

/// What `proxy serve --intercept` reads.
pub struct InterceptionDir {
    path: PathBuf,
    upstream_ca: Vec<PathBuf>,
    had_rules: AtomicBool,
}

impl InterceptionDir {
    /// The file that holds the real values.
    pub const CREDENTIALS: &str = "credentials.json";
    /// The file in [`Self::tokens_folder`] that holds the logins' access tokens.
    pub const TOKENS: &str = "access.json";
    /// The digests of the tokens that the sandbox has as they are.
    const ACCEPTED: &str = "accepted.txt";

    /// Whether the file of this name follows the secrets while the proxy runs.
    pub fn is_rotated(name: &Path) -> bool {
        [Self::CREDENTIALS, Self::ACCEPTED].iter().any(|own| name.ends_with(own))
    }

    pub fn at(path: &Path, upstream_ca: Vec<PathBuf>) -> Self {
        Self { path: path.to_owned(), upstream_ca, had_rules: AtomicBool::new(false) }
    }

    /// Those whose change calls for a reload.
    pub fn files(&self) -> Vec<PathBuf> {
        let own = [AUTHORITY, Self::CREDENTIALS, Self::ACCEPTED, LOGINS, REPOSITORIES, REQUESTS, ROOTS]
            .map(|name| self.path.join(name));
        own.into_iter().chain([self.tokens_folder().join(Self::TOKENS)]).chain(self.upstream_ca.clone()).collect()
    }

    /// The one part that whoever refreshes the logins writes.
    pub fn tokens_folder(&self) -> PathBuf {
        self.path.join(TOKENS_FOLDER)
    }

    pub fn roots_file(&self) -> PathBuf {
        self.path.join(ROOTS)
    }

    /// Makes an authority unless there is one, and then gives the file that clients have to trust.
    pub fn ensure_authority(&self) -> Result<Option<PathBuf>> {
        if self.authority()?.is_some() {
            return Ok(None);
        }
        let authority = Authority::generate()?;
        disk::write(&self.path.join(CERTIFICATE), authority.certificate_pem().as_bytes(), 0o644)?;
        disk::write(&self.path.join(AUTHORITY), authority.to_secret_pem().as_bytes(), 0o600)?;
        Ok(Some(self.path.join(CERTIFICATE)))
    }

    pub fn authority(&self) -> Result<Option<Arc<Authority>>> {
        self.parse(AUTHORITY, |text| Ok(Arc::new(Authority::from_secret_pem(text)?)))
    }

    /// The interception, and a few words that sum it up.
    pub fn load(&self) -> Result<(Interception, String)> {
        let config = InterceptionConfig {
            authority: self.authority()?.with_context(|| format!("{} has no {AUTHORITY}", self.path.display()))?,
            roots: match self.parse(ROOTS, |text| Ok(text.to_owned()))? {
                Some(roots) => roots + "\n" + &trust::only(&self.upstream_ca)?,
                None => trust::roots(&self.upstream_ca, &[])?,
            },
            substitutions: self.substitutions()?,
            rules: self.rules()?,
            logins: self.parse(LOGINS, |text| Ok(serde_json::from_str(text)?))?.unwrap_or_default(),
            access_tokens: self
                .parse(&format!("{TOKENS_FOLDER}/{}", Self::TOKENS), |text| {
                    Ok(serde_json::from_str(text).unwrap_or_default())
                })?
                .unwrap_or_default(),
            grants: self.grants()?,
        };
        let summary = format!("credentials: {}; request rules: {}", config.substitutions.len(), config.rules.len());
        Ok((config.interception().with_context(|| self.path.display().to_string())?, summary))
    }

    pub fn exists(&self) -> bool {
        self.path.join(AUTHORITY).exists()
    }

    /// Whether it was written for a proxy that holds the default list to its scopes. Earlier releases did not.
    pub fn serves_scopes(&self) -> bool {
        self.path.join(REPOSITORIES).exists()
    }

    /// A container's user is not the operator, so the files are readable by all. The folders above keep others out.
    pub fn write(&self, credentials: Option<&Credentials>) -> Result<()> {
        let Some(config) = credentials.map(Credentials::config) else {
            let mut present = self.files().into_iter().filter(|file| file.exists());
            return present.try_for_each(fs::remove_file).context("cannot remove credentials that are no longer bound");
        };
        write_if_changed(&self.path.join(AUTHORITY), &config.authority.to_secret_pem())?;
        write_if_changed(&self.path.join(ROOTS), &config.roots)?;
        write_if_changed(&self.path.join(REQUESTS), &config.rules.to_string())?;
        write_if_changed(&self.path.join(LOGINS), &serde_json::to_string_pretty(&config.logins)?)?;
        let tokens = self.tokens_folder().join(Self::TOKENS);
        if config.logins.tokens.is_empty() && tokens.exists() {
            fs_err::remove_file(tokens)?;
        }
        self.write_lines(REPOSITORIES, &config.grants.repositories)?;
        self.write_lines(Self::ACCEPTED, &config.grants.accepted)?;
        self.write_substitutions(&config.substitutions)
    }

    /// Changes the bindings and rules of a proxy that runs. Its authority, roots and logins stay.
    pub fn rebind(&self, credentials: &Credentials) -> Result<()> {
        let (folder, config) = (File::open(&self.path)?, credentials.config());
        folder.lock()?;
        write_if_changed(&self.path.join(REQUESTS), &config.rules.to_string())?;
        self.write_lines(REPOSITORIES, &config.grants.repositories)?;
        // Programs that run still have what they were given.
        self.write_lines(Self::ACCEPTED, &(&self.grants()?.accepted | &config.grants.accepted))?;
        self.write_substitutions(&config.substitutions)
    }

    /// Takes on the values that are stored now.
    pub fn refresh(&self, stores: &[Store]) -> Result<()> {
        if !self.exists() {
            return Ok(());
        }
        let folder = File::open(&self.path)?;
        folder.lock()?;
        let mut substitutions = self.substitutions()?;
        rotation::refresh(&mut substitutions, stores)?;
        self.write_substitutions(&substitutions)
    }

    /// Counts `values` among the tokens that the sandbox was given as they are. Returns whether any is new.
    pub fn accept<'a>(&self, values: impl IntoIterator<Item = &'a str>) -> Result<bool> {
        if !self.serves_scopes() {
            return Ok(false);
        }
        let folder = File::open(&self.path)?;
        folder.lock()?;
        let mut grants = self.grants()?;
        let known = grants.accepted.len();
        grants.accept(values);
        self.write_lines(Self::ACCEPTED, &grants.accepted).map(|()| grants.accepted.len() > known)
    }

    /// The names of the secrets that are bound.
    pub fn keys(&self) -> Result<Vec<Key>> {
        self.substitutions()?.iter().flat_map(|substitution| &substitution.secrets).map(|name| name.parse()).collect()
    }

    /// The hosts that the request rules allow.
    pub fn ruled_hosts(&self) -> Result<Vec<Entry>> {
        Ok(self.rules()?.allowed_hosts())
    }

    /// Bindings that list the same hosts as those that were written.
    pub fn bindings(&self) -> Result<Vec<Binding>> {
        let rule = |entry| if let Entry::Rule(rule) = entry { Some(rule) } else { None };
        let binding = |it: Substitution| Binding::Named(it.name, it.hosts.into_iter().filter_map(rule).collect());
        Ok(self.substitutions()?.into_iter().map(binding).collect())
    }

    /// For `egress check`, where the proxy is in this process and reads no folder.
    pub fn write_rules_only(&self, credentials: &Credentials) -> Result<()> {
        self.write_lines(REPOSITORIES, &credentials.grants.repositories)?;
        write_if_changed(&self.path.join(REQUESTS), &credentials.rules.to_string())
    }

    pub fn request_rules(&self) -> Result<RulesInForce> {
        Ok(RulesInForce { requests: self.rules()?.compile()?, own: self.grants()?.repositories.iter().collect() })
    }

    fn grants(&self) -> Result<Grants> {
        let lines =
            |name| self.parse(name, |text| Ok(text.lines().map(String::from).collect())).map(Option::unwrap_or_default);
        Ok(Grants { repositories: lines(REPOSITORIES)?, accepted: lines(Self::ACCEPTED)?, ..Grants::default() })
    }

    fn write_lines(&self, name: &str, lines: &BTreeSet<String>) -> Result<()> {
        write_if_changed(&self.path.join(name), &String::from_iter(lines.iter().map(|line| format!("{line}\n"))))
    }

    fn write_substitutions(&self, substitutions: &[Substitution]) -> Result<()> {
        write_if_changed(&self.path.join(Self::CREDENTIALS), &serde_json::to_string_pretty(substitutions)?)
    }

    fn substitutions(&self) -> Result<Vec<Substitution>> {
        // The parser's own message could quote a value.
        let parse = |text: &str| {
            serde_json::from_str(text).map_err(|error| {
                anyhow!("line {} is not part of a list of name, placeholder, value, hosts and headers", error.line())
            })
        };
        Ok(self.parse(Self::CREDENTIALS, parse)?.unwrap_or_default())
    }

    fn rules(&self) -> Result<Rules> {
        let rules = self.parse(REQUESTS, Rules::parse)?;
        // Or a lost file would leave the credentials with no limits.
        let had_rules = self.had_rules.fetch_or(rules.is_some(), Ordering::Relaxed);
        ensure!(
            rules.is_some() || !had_rules,
            "{REQUESTS} is missing; to have no request rules, keep it as an empty file"
        );
        Ok(rules.unwrap_or_default())
    }

    fn parse<T>(&self, name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        let path = self.path.join(name);
        match text::read(&path, SIZE_LIMIT) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => (|| parse(&read?))().map(Some).with_context(|| format!("cannot read {}", path.display())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_that_vanish_are_an_error() {
        let top = tempfile::tempdir().unwrap();
        let (folder, file) = (InterceptionDir::at(top.path(), Vec::new()), top.path().join(REQUESTS));
        assert!(folder.rules().unwrap().is_empty());
        fs::write(&file, "read-only a.test").unwrap();
        assert_eq!(folder.rules().unwrap().len(), 1);
        fs::remove_file(&file).unwrap();
        assert!(folder.rules().is_err());
    }
}
