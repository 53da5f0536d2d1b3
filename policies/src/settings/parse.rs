//! Chooses the reader of a settings file.

use std::path::Path;

use super::document::Settings;
use super::file::{Problem, parse_toml};
use super::{AGENTFILE, agentfile};
use crate::text;

/// The file's name chooses the reader.
pub(super) fn parse_settings(path: &Path, source: &str) -> Result<Settings, Problem> {
    if !path.ends_with(AGENTFILE) {
        return parse_toml(path, source);
    }
    agentfile::parse(source).map_err(|(line, message)| Problem {
        file: path.to_owned(),
        line,
        message: message.trim().to_owned() + &text::lookalike_hint(source, line),
    })
}
