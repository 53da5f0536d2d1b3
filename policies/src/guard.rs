//! The `[guard]` table of `palisade.toml`.

use serde::{Deserialize, Serialize};

use crate::settings::Layer;

/// How much the guard denies of what it cannot work out.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Judges what it can work out.
    #[default]
    Standard,
    /// Also denies unparseable input, computed commands and delete targets that it cannot resolve.
    Strict,
    /// Also denies recursive deletes in the project and inline interpreter code.
    Paranoid,
}

/// The guard's settings.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct GuardSettings {
    /// Unset means standard.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub level: Option<Level>,
}

impl Layer for GuardSettings {
    fn overlay(&mut self, later: Self) {
        self.level = later.level.or(self.level);
    }

    fn tighten(&mut self, project: Self) -> Vec<String> {
        match project.level {
            Some(level) if level < self.level.unwrap_or_default() => vec!["guard.level".into()],
            level => {
                self.level = level.or(self.level);
                Vec::new()
            }
        }
    }
}
