//! One entry of the catalog.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use palisade_hook::install::Harness;
use palisade_http::Url;
use palisade_policies::hosts::Entry;
use palisade_system::crypto;
use serde::{Deserialize, Serialize};

use super::CatalogKind;
use super::id::Id;
use super::owned_path::OwnedPath;

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum InstallKind {
    #[default]
    Installable,
    /// Fetched each time that it is run.
    OnDemand,
    /// Comes with an image, or with the system.
    BakedIn,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Item {
    #[serde(skip)]
    pub id: Id,
    #[serde(skip)]
    pub catalog_kind: CatalogKind,
    pub title: Option<String>,
    pub docs: Option<String>,
    pub note: Option<String>,
    pub kind: InstallKind,
    pub(super) aliases: Vec<Id>,
    binary: Option<Id>,
    check: Option<Vec<String>>,
    guard: Option<String>,
    pub hosts: Vec<Entry>,
    pub(super) install_hosts: Vec<Entry>,
    pub(super) npm: Option<Npm>,
    pub download: Vec<Download>,
    pub(super) script: Option<Script>,
    pub(super) after: Vec<Vec<String>>,
    pub(super) root_steps: Vec<String>,
    /// The `ID` of `/etc/os-release` that the root steps are written for.
    pub(super) system: Option<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Npm {
    pub(super) package: String,
    #[serde(default)]
    pub(super) flags: Vec<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Download {
    url: String,
    sha256: Option<Checksums>,
    /// What the maker calls each processor.
    #[serde(default)]
    arch: BTreeMap<String, String>,
    #[serde(default)]
    pub(super) format: Format,
    /// The name of a download that is one program.
    pub(super) name: Option<Id>,
    /// Each program of an archive, with its path there.
    #[serde(default)]
    pub(super) programs: BTreeMap<Id, String>,
    /// Keeps the whole archive there, and makes the programs links.
    pub(super) into: Option<OwnedPath>,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    #[default]
    Plain,
    Gz,
    #[serde(rename = "tar.gz")]
    TarGz,
    #[serde(rename = "tar.bz2")]
    TarBz2,
}

#[derive(Deserialize, Serialize)]
#[serde(untagged, expecting = "a SHA-256, or a table of them by CPU architecture")]
enum Checksums {
    One(String),
    ByProcessor(BTreeMap<String, String>),
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Script {
    url: String,
    sha256: Option<String>,
    pub(super) shell: Option<Id>,
    #[serde(default)]
    pub(super) args: Vec<String>,
    #[serde(default)]
    pub(super) env: BTreeMap<String, String>,
    /// What it writes beside the entry's program.
    #[serde(default)]
    pub(super) owns: Vec<OwnedPath>,
}

/// A URL that has a pinned SHA-256, or else is https or loopback.
pub(super) struct Source<'a> {
    pub(super) url: Url,
    pub(super) pin: Option<&'a str>,
}

impl<'a> Source<'a> {
    fn new(text: &str, pin: Option<&'a String>) -> Result<Self> {
        if let Some(unknown) = text.find('{').and_then(|start| text[start..].split_inclusive('}').next()) {
            return Err(anyhow!("url: {unknown} is not a known placeholder"));
        }
        let url: Url = text.parse().context("url")?;
        let is_digest = |pin: &String| pin.len() == 64 && pin.bytes().all(|byte| byte.is_ascii_hexdigit());
        ensure!(pin.is_none_or(is_digest), "sha256: write 64 hexadecimal digits");
        ensure!(pin.is_some() || url.is_confidential(), "{url} is plain http, so it needs a sha256");
        Ok(Self { url, pin: pin.map(String::as_str) })
    }
}

impl Download {
    /// `text` with the maker's names for `processor` and for this C library.
    pub(super) fn expand_placeholders(&self, text: &str, processor: &str) -> Result<String> {
        let arch = self.arch.get(processor).map(String::as_str).or(self.arch.is_empty().then_some(processor));
        let musl = if Path::new("/etc/alpine-release").exists() { "-musl" } else { "" };
        let arch = arch.with_context(|| format!("the catalog entry has no build for {processor}"))?;
        Ok(text.replace("{arch}", arch).replace("{musl}", musl))
    }

    pub(super) fn source(&self, processor: &str) -> Result<Source<'_>> {
        let pin = match &self.sha256 {
            None => None,
            Some(Checksums::One(pin)) => Some(pin),
            Some(Checksums::ByProcessor(pins)) => {
                Some(pins.get(processor).with_context(|| format!("the catalog entry has no sha256 for {processor}"))?)
            }
        };
        Source::new(&self.expand_placeholders(&self.url, processor)?, pin)
    }

    /// One for each processor that it names.
    pub(super) fn sources(&self) -> Result<Vec<Source<'_>>> {
        let mut processors = Vec::from_iter(self.arch.keys().map(String::as_str));
        if let Some(Checksums::ByProcessor(pins)) = &self.sha256 {
            processors.extend(pins.keys().map(String::as_str));
        }
        processors.extend(processors.is_empty().then_some(std::env::consts::ARCH));
        processors.into_iter().map(|processor| self.source(processor)).collect()
    }

    fn validate(&self) -> Result<()> {
        if matches!(self.format, Format::TarGz | Format::TarBz2) {
            ensure!(!self.programs.is_empty() && self.name.is_none(), "an archive needs `programs`, and has no `name`");
        } else {
            ensure!(
                self.programs.is_empty() && self.into.is_none(),
                "`programs` and `into` need an archive's `format`"
            );
        }
        self.sources().map(drop)
    }
}

impl Script {
    pub(super) fn source(&self) -> Result<Source<'_>> {
        Source::new(&self.url, self.sha256.as_ref())
    }
}

impl Item {
    pub fn binary(&self) -> &Id {
        self.binary.as_ref().unwrap_or(&self.id)
    }

    /// The hosts for installing and running it. They come from the operator's catalog, and never from the sandbox.
    pub fn needed_hosts(&self) -> Result<Vec<Entry>> {
        let mut sources = Vec::from_iter(self.script.as_ref().map(|script| script.source()).transpose()?);
        for download in &self.download {
            sources.extend(download.sources()?);
        }
        let mut entries = Vec::from_iter(self.npm.as_ref().and_then(|_| palisade_access::presets::preset("npm")));
        for source in sources.iter().filter(|source| !source.url.is_loopback()) {
            entries.push(source.url.origin().rsplit('/').next().unwrap_or_default().parse()?);
        }
        entries.extend(self.install_hosts.iter().chain(&self.hosts).cloned());
        entries.sort();
        entries.dedup();
        Ok(entries)
    }

    pub fn needs_root(&self) -> bool {
        !self.root_steps.is_empty()
    }

    /// Succeeds where the entry works, and prints its version first.
    pub(super) fn check(&self) -> Vec<String> {
        self.check.clone().unwrap_or_else(|| vec![self.binary().to_string(), "--version".into()])
    }

    /// The agent whose hooks it has.
    pub fn harness(&self) -> Result<Option<Harness>> {
        let parse = |name: &String| name.parse::<Harness>().context("guard");
        self.guard.as_ref().map(parse).transpose()
    }

    /// A digest of everything that an install would fetch or run.
    pub fn recipe_digest(&self) -> Result<String> {
        Ok(crypto::digest(&serde_json::to_vec(&(self.binary(), &self.npm, &self.download, &self.script, &self.after))?))
    }

    pub(super) fn validate(&self) -> Result<()> {
        let has_files = self.npm.is_some() || !self.download.is_empty() || self.script.is_some();
        ensure!(
            !self.needs_root() || (!has_files && self.after.is_empty()),
            "rootSteps cannot be mixed with npm, download, script or after"
        );
        ensure!(
            self.kind != InstallKind::Installable || has_files || self.needs_root(),
            "it needs one of npm, download, script and rootSteps"
        );
        ensure!(self.after.iter().chain(&self.check).all(|words| !words.is_empty()), "a command is empty");
        if let Some(Npm { package, .. }) = &self.npm {
            ensure!(!package.is_empty() && !package.starts_with('-'), "`{package}` is not a package");
        }
        self.script.as_ref().map(Script::source).transpose().context("script")?;
        self.download.iter().try_for_each(Download::validate).context("download")?;
        self.harness().map(drop)
    }
}
