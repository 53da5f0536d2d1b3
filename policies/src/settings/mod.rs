//! `palisade.toml`: what it holds, where it is found, and how its layers combine.

mod file;
mod sources;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

pub use self::file::Problem;
pub use self::sources::{FILE_NAME, Loaded, SYSTEM_DIRECTORY, Sources, state_home};
use crate::guard::GuardSettings;

/// Settings that combine with those of another file.
pub trait Layer: Default {
    /// Applies a trusted layer: its values win, and its lists are added.
    fn overlay(&mut self, later: Self);

    /// Applies only what makes things stricter, and names the fields that it left out.
    fn tighten(&mut self, project: Self) -> Vec<String>;
}

/// The format's version. Only 1 exists; a file without one is read as 1.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(into = "u32", try_from = "u32")]
struct Version;

impl From<Version> for u32 {
    fn from(_: Version) -> Self {
        1
    }
}

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(number: u32) -> Result<Self, String> {
        if number == 1 { Ok(Self) } else { Err(format!("this palisade reads version 1, not {number}; upgrade it")) }
    }
}

/// The hook's view of a file. It skips the other tables, so a mistake in one of them cannot cost a guard setting.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[expect(dead_code, reason = "naming every key is what turns a misspelt `[guard]` into an error")]
struct GuardView {
    version: Version,
    guard: GuardSettings,
    name: IgnoredAny,
    runtime: IgnoredAny,
    checkout: IgnoredAny,
    image: IgnoredAny,
    access: IgnoredAny,
}

impl Sources {
    /// Reads and combines the `[guard]` tables.
    pub fn load_guard(&self) -> Loaded<GuardSettings> {
        self.load_with(GuardSettings::default(), |view: GuardView| view.guard)
    }
}
