//! The long-lived sandboxes: one folder each under `sandboxes/` in the state home.

use std::fmt;
use std::fs::{self, File};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use palisade_policies::settings::FILE_NAME;

use crate::state::{self, StateHome};

/// Safe as a folder, a container and a Compose project.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Name(String);

impl FromStr for Name {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        if (2..=48).contains(&text.len()) && text.bytes().all(allowed) && !text.starts_with('-') {
            Ok(Self(text.to_owned()))
        } else {
            Err("a name has 2 to 48 lower-case letters, digits and dashes, and does not start with a dash")
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(crate) struct Registry(PathBuf);

pub(crate) struct Entry {
    pub(crate) name: Name,
    pub(crate) folder: PathBuf,
}

impl Registry {
    pub(crate) fn open(state: &StateHome) -> Result<Self> {
        state::private_directory(state.path().join("sandboxes")).map(Self)
    }

    /// The entry need not exist.
    pub(crate) fn entry(&self, name: Name) -> Entry {
        Entry { folder: self.0.join(&name.0), name }
    }

    fn names(&self) -> Result<Vec<Name>> {
        let folders = fs::read_dir(&self.0).with_context(|| format!("cannot list {}", self.0.display()))?;
        let mut names: Vec<Name> =
            folders.flatten().filter_map(|folder| folder.file_name().to_str()?.parse().ok()).collect();
        names.retain(|name| self.entry(name.clone()).exists());
        names.sort();
        Ok(names)
    }

    /// The named entry, or else the only one.
    pub(crate) fn find(&self, wanted: Option<Name>) -> Result<Entry> {
        let names = self.names()?;
        let known = names.iter().map(Name::to_string).collect::<Vec<_>>().join(", ");
        match (wanted, names.as_slice()) {
            (_, []) => bail!("there is no sandbox yet; make one: palisade sandbox install docker --image=REF"),
            (Some(name), _) if names.contains(&name) => Ok(self.entry(name)),
            (Some(name), _) => bail!("there is no sandbox named {name}; there are: {known}"),
            (None, [only]) => Ok(self.entry(only.clone())),
            (None, _) => bail!("name one of the sandboxes: {known}"),
        }
    }

    /// The first `sbx-N` that is no entry's, and that `is_taken` does not object to.
    pub(crate) fn unused_name(&self, is_taken: impl Fn(&Name) -> bool) -> Result<Name> {
        let mut names = (1..1000).map(|number| Name(format!("sbx-{number}")));
        names.find(|name| !self.entry(name.clone()).exists() && !is_taken(name)).context("choose a name with --name")
    }

    /// Held while a name is being chosen.
    pub(crate) fn lock(&self) -> Result<File> {
        state::lock(&self.0.join(".lock"))
    }
}

impl Entry {
    pub(crate) fn settings_file(&self) -> PathBuf {
        self.folder.join(FILE_NAME)
    }

    pub(crate) fn exists(&self) -> bool {
        self.settings_file().is_file()
    }

    /// The lock lies beside the folder, which `destroy` removes.
    pub(crate) fn lock(&self) -> Result<File> {
        state::lock(&self.folder.with_file_name(format!(".{}.lock", self.name)))
    }
}
