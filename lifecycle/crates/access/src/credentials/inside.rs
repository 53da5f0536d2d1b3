//! What the sandbox gets: placeholders, the certificates to trust, and git's settings. None of it is secret.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::request::only_host;
use super::{BoundSecret, Credentials, trust};

/// The file that a sandbox's variables name as its roots. Its authority comes first.
pub const BUNDLE: &str = "/run/palisade/trust/bundle.pem";

const GITHUB: &str = "https://github.com/";
const GITHUB_BY_SSH: [&str; 5] = [
    "git@github.com:",
    "git@github.com:/",
    "ssh://git@github.com/",
    "ssh://git@github.com:22/",
    "ssh://git@ssh.github.com:443/",
];

impl Credentials {
    /// Each bound variable, with its placeholder.
    pub fn placeholders(&self) -> impl Iterator<Item = (String, String)> {
        self.bound
            .iter()
            .flat_map(|bound| bound.wanted.keys.iter().map(|key| (key.to_string(), bound.placeholder.clone())))
    }

    pub fn environment(&self) -> Vec<(String, String)> {
        let in_variables = self.bound.iter().filter(|bound| bound.wanted.given.is_none());
        let placeholders = in_variables
            .flat_map(|bound| bound.wanted.keys.iter().map(|key| (key.to_string(), bound.placeholder.clone())));
        let placeholders = BTreeMap::from_iter(placeholders).into_iter();
        placeholders.chain(trust::VARIABLES.map(|name| (name.into(), BUNDLE.into()))).collect()
    }

    /// A file to mount read-only. The roots in `more` are trusted by the sandbox's clients, and not by the proxy.
    pub fn trust_bundle(&self, more: &[PathBuf]) -> (PathBuf, String) {
        let more: String =
            more.chunks(1).chain(self.untrusted_roots.chunks(1)).filter_map(|file| trust::only(file).ok()).collect();
        (BUNDLE.into(), self.authority.certificate_pem() + &self.roots + &more)
    }

    /// In PEM.
    pub fn authority(&self) -> String {
        self.authority.certificate_pem()
    }

    /// Keys and values for git's system-level configuration.
    pub fn git_settings(&self) -> Vec<(String, String)> {
        let mut settings = Vec::new();
        for BoundSecret { wanted, placeholder, .. } in self.bound.iter().filter(|bound| bound.wanted.is_asked) {
            // GitHub wants this user name for an app's token; for other tokens, and elsewhere, any will do.
            let helper = format!("!f() {{ echo username=x-access-token; echo password={placeholder}; }}; f");
            for (host, port) in wanted.hosts.iter().filter_map(|rule| Some((only_host(rule)?, rule.port))) {
                let port = port.map(|port| format!(":{port}")).unwrap_or_default();
                settings.push((format!("credential.https://{host}{port}.helper"), helper.clone()));
            }
        }
        if self.has_github() {
            settings.extend(GITHUB_BY_SSH.map(|start| (format!("url.{GITHUB}.insteadof"), start.into())));
        }
        settings
    }

    pub fn has_github(&self) -> bool {
        self.bound.iter().any(|bound| bound.wanted.is_github)
    }

    /// The operator's shell puts the value there for a `$NAME` that is not in single quotes.
    pub fn refuse_values_in(&self, command: &[OsString]) -> Result<()> {
        let shows =
            |bound: &&BoundSecret| command.iter().any(|word| word.to_string_lossy().contains(bound.value.expose()));
        match self.bound.iter().filter(|bound| bound.wanted.is_asked).find(shows) {
            Some(BoundSecret { wanted, .. }) => bail!(
                "the command line holds the value of {0}; let a shell in the sandbox expand it instead: sh -c '... \
                 ${0}'",
                wanted.label
            ),
            None => Ok(()),
        }
    }

    /// `text` with each real value replaced by its placeholder.
    pub fn conceal(&self, text: &str) -> String {
        self.bound.iter().fold(text.into(), |text, bound| text.replace(bound.value.expose(), &bound.placeholder))
    }
}

/// A key of the operator's git settings, changed so that it leads to GitHub over HTTPS if it led there over SSH.
pub fn over_https(key: &str) -> String {
    let rest = GITHUB_BY_SSH.iter().rev().find_map(|start| key.strip_prefix("url.")?.strip_prefix(start));
    rest.map_or(key.into(), |rest| format!("url.{GITHUB}{rest}"))
}
