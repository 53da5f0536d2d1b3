//! Puts the guard's hook into an agent's settings, in a form that fails closed.

pub(crate) mod claude;
pub(crate) mod codex;

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use crate::report::quoted;

/// Seconds that an agent gives the hook. Past them it would run the tool, unless told otherwise.
const TIMEOUT: i64 = 30;

pub(crate) struct Hook<'a> {
    pub(crate) program: &'a Path,
    /// A managed hook takes no loosening from the user's files or environment.
    pub(crate) managed: bool,
}

impl Hook<'_> {
    fn arguments(&self) -> Vec<&'static str> {
        ["guard", "hook"].into_iter().chain(self.managed.then_some("--managed")).collect()
    }

    /// For agents that run the tool when a hook crashes or is missing: any failure becomes their blocking status.
    fn shell_command(&self) -> String {
        let (program, arguments) = (quoted(&self.program.to_string_lossy()), self.arguments().join(" "));
        format!(
            "{program} {arguments} || {{ echo 'The Palisade guard refused or failed; see palisade doctor.' >&2; exit 2; }}"
        )
    }
}

/// Whether `command`, with its arguments, is a hook of ours.
fn is_ours(command: &str) -> bool {
    command.replace('\'', "").contains("palisade guard hook")
}

/// An empty file is an empty object.
pub(crate) fn parse_object(text: &str) -> serde_json::Result<Map<String, Value>> {
    if text.trim().is_empty() { Ok(Map::new()) } else { serde_json::from_str(text) }
}

pub(crate) fn object_at<'a>(parent: &'a mut Map<String, Value>, key: &str) -> Result<&'a mut Map<String, Value>> {
    parent
        .entry(key)
        .or_insert_with(|| Map::new().into())
        .as_object_mut()
        .with_context(|| format!("`{key}` is not an object"))
}
