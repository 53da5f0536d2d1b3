//! Reads one settings file.

use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::{AGENTFILE, Settings, agentfile};
use crate::text;

pub(super) const SIZE_LIMIT: u64 = 1024 * 1024;

/// Why a settings file could not be used.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Problem {
    /// The file.
    pub file: PathBuf,
    /// The line, from 1, unless the whole file is at fault.
    pub line: Option<usize>,
    /// What is wrong.
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", text::printable(&self.file.to_string_lossy()))?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        write!(f, ": {}", text::printable(&self.message))
    }
}

impl std::error::Error for Problem {}

/// The file's text, or `None` if there is no such file.
pub(super) fn read(path: &Path) -> Result<Option<String>, Problem> {
    match text::read(path, SIZE_LIMIT) {
        Ok(source) => Ok(Some(source)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(Problem { file: path.to_owned(), line: None, message: format!("cannot be read: {error}") }),
    }
}

pub(super) fn parse_toml<T: DeserializeOwned>(path: &Path, source: &str) -> Result<T, Problem> {
    toml::from_str(source).map_err(|error| Problem {
        file: path.to_owned(),
        line: error.span().map(|span| text::line_at(source.as_bytes(), span.start)),
        message: error.message().trim().to_owned(),
    })
}

/// The file's name chooses the reader.
pub(super) fn parse_settings(path: &Path, source: &str) -> Result<Settings, Problem> {
    if !path.ends_with(AGENTFILE) {
        return parse_toml(path, source);
    }
    agentfile::parse(source).map_err(|(line, message)| Problem { file: path.to_owned(), line, message })
}
