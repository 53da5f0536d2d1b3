//! The checked words of a catalog or a receipt.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Holds the receipts, the lock and what is being staged.
pub(super) const RECORDS: &str = "share/palisade";

/// The name of an entry or of a program. Safe as a file's name and as an argument.
#[derive(Clone, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(try_from = "String")]
pub struct Id(String);

impl Id {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Id {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+".contains(c));
        if is_plain && text.len() <= 64 && text.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            Ok(Self(text))
        } else {
            Err("a name has up to 64 letters, digits and any of -_.+, and starts with a letter or a digit")
        }
    }
}

impl FromStr for Id {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A path below a prefix that one entry can own whole, and so one that is safe to remove.
#[derive(Clone, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(try_from = "PathBuf")]
pub(super) struct Place(PathBuf);

impl Place {
    pub(super) fn of_program(name: &Id) -> Self {
        Self(Path::new("bin").join(name.as_str()))
    }

    pub(super) fn below(&self, folder: &Path) -> PathBuf {
        folder.join(&self.0)
    }
}

impl TryFrom<PathBuf> for Place {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, Self::Error> {
        if !path.components().all(|part| matches!(part, Component::Normal(_))) {
            Err(format!("{} is not a plain path below the prefix", path.display()))
        } else if is_shared(&path) || path.starts_with(RECORDS) {
            Err(format!("{} is shared with other programs; name a folder of its own", path.display()))
        } else {
            Ok(Self(path.components().collect()))
        }
    }
}

/// Whether many programs keep their files in this folder of a prefix.
pub(super) fn is_shared(path: &Path) -> bool {
    match Vec::from_iter(path.iter().map(|part| part.to_str().unwrap_or_default())).as_slice() {
        [] | [_] | ["lib", "node_modules"] | ["share", "man"] | ["share", "man", _] => true,
        ["lib", "node_modules", scope] => scope.starts_with('@'),
        _ => false,
    }
}
