//! `palisade.toml`: what it holds, where it is found, and how its layers combine.

mod access;
mod file;
mod sources;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

pub use self::access::AccessSettings;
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

/// Adds what `list` does not hold yet.
pub(crate) fn add_new<T: PartialEq>(list: &mut Vec<T>, more: Vec<T>) {
    for item in more {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

/// The content of a `palisade.toml`, or of several combined.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    version: Version,
    /// The name of a long-lived sandbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// What the sandbox is made with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<Runtime>,
    /// The image of a container sandbox.
    #[serde(skip_serializing_if = "is_default")]
    pub image: ImageSettings,
    /// How tool calls are judged.
    #[serde(skip_serializing_if = "is_default")]
    pub guard: GuardSettings,
    /// What the sandbox may reach.
    #[serde(skip_serializing_if = "is_default")]
    pub access: AccessSettings,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What a sandbox is made with.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Runtime {
    /// Linux namespaces, Landlock and seccomp.
    Native,
    /// Docker Compose.
    Docker,
}

/// The `[image]` table.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ImageSettings {
    /// The image's reference, as the engine takes it.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
}

impl Layer for Settings {
    fn overlay(&mut self, later: Self) {
        self.name = later.name.or(self.name.take());
        self.runtime = later.runtime.or(self.runtime);
        self.image.reference = later.image.reference.or(self.image.reference.take());
        self.guard.overlay(later.guard);
        self.access.overlay(later.access);
    }

    fn tighten(&mut self, project: Self) -> Vec<String> {
        let Self { version: Version, name, runtime, image, guard, access } = project;
        let chosen =
            [("name", name.is_some()), ("runtime", runtime.is_some()), ("image.ref", image.reference.is_some())];
        let mut left_out: Vec<_> = chosen.iter().filter(|(_, set)| *set).map(|(field, _)| (*field).into()).collect();
        left_out.extend(self.guard.tighten(guard));
        left_out.extend(self.access.tighten(access));
        left_out
    }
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

/// The hook's view of a file. It skips the other tables, so a mistake in one of them cannot cost a guard setting,
/// but it names them, so a misspelt `[guard]` is still an error.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct GuardView {
    version: Version,
    guard: GuardSettings,
    name: IgnoredAny,
    runtime: IgnoredAny,
    image: IgnoredAny,
    access: IgnoredAny,
}

impl Sources {
    /// Reads and combines whole files, on top of `built_in`.
    pub fn load(&self, built_in: Settings) -> Loaded<Settings> {
        self.load_with(built_in, |settings: Settings| settings)
    }

    /// Reads and combines the `[guard]` tables.
    pub fn load_guard(&self) -> Loaded<GuardSettings> {
        self.load_with(GuardSettings::default(), |view: GuardView| view.guard)
    }
}

#[cfg(test)]
mod tests;
