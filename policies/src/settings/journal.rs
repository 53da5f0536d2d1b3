//! The `[journal]` table.

use std::num::NonZeroU64;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Memory;
use crate::layer::{Layer, add_new, adds_to};
use crate::paths::PathPattern;

const DEFAULT_MAX_SIZE: u64 = 10 << 30;

/// The `[journal]` table: what is saved for `palisade undo`.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct JournalSettings {
    /// The size limit of the undo history, for all projects together; `0` means no limit. Only the system's settings
    /// and your user settings can set it. Default: `10G`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_size: Option<Memory>,
    /// Paths whose old content is not saved, so changes to them cannot be undone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skip: Vec<PathPattern>,
    /// Whether to refuse to start a sandbox on a machine where the journal cannot run. With `false` it starts there, and
    /// git hooks that it creates reach this machine. Default: `true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub required: Option<bool>,
}

impl JournalSettings {
    /// Whether a sandbox is refused where the journal cannot run.
    pub fn is_required(&self) -> bool {
        self.required != Some(false)
    }

    /// In bytes, or `None` for no limit.
    pub fn bound(&self) -> Option<u64> {
        self.max_size.map_or(Some(DEFAULT_MAX_SIZE), |size| size.limit().map(NonZeroU64::get))
    }

    /// Whether the old content at the absolute `path` goes unsaved.
    pub fn skips(&self, path: &Path, home: &Path, project: &Path) -> bool {
        // A bare name is not looked for above the project, where it would cover everything.
        let covers = |pattern: &PathPattern| pattern.covers_within(path, home, project);
        self.skip.iter().any(covers)
    }
}

impl Layer for JournalSettings {
    fn overlay(&mut self, later: Self) {
        self.max_size = later.max_size.or(self.max_size);
        self.required = later.required.or(self.required);
        add_new(&mut self.skip, later.skip);
    }

    fn tighten(&mut self, project: Self) -> Vec<String> {
        let Self { max_size, skip, required } = project;
        let asked = [
            ("journal.maxSize", max_size.is_some()),
            ("journal.skip", adds_to(&self.skip, &skip)),
            ("journal.required", required == Some(false) && self.is_required()),
        ];
        self.required = required.filter(|required| *required).or(self.required);
        asked.into_iter().filter(|(_, loosens)| *loosens).map(|(field, _)| field.into()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_above_the_project_skips_nothing() {
        let journal: JournalSettings = toml::from_str("skip = ['data', 'a/*.db']").unwrap();
        let skips = |path: &str| journal.skips(path.as_ref(), "/h".as_ref(), "/data/p".as_ref());
        assert!(skips("/data/p/x/data/y") && skips("/data/p/a/b.db") && !skips("/data/p/notes"));
    }
}
