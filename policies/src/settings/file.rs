//! Reads one settings file.

use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::{AGENTFILE, FILE_NAME, Settings, agentfile};
use crate::{spelling, text};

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
    match text::read_lines(path, SIZE_LIMIT) {
        Ok(source) => Ok(Some(source)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(Problem { file: path.to_owned(), line: None, message: format!("cannot be read: {error}") }),
    }
}

/// A file that was meant to be `path`, and whose settings would go unread.
pub(super) fn misnamed(path: &Path) -> Option<Problem> {
    let name = [FILE_NAME, AGENTFILE].into_iter().find(|name| path.ends_with(name))?;
    let message = format!("only {name} is read; give it that name, or one that is less like it");
    Some(Problem { file: spelling::lookalike(path)?, line: None, message })
}

fn syntax_problem(path: &Path, source: &str, line: Option<usize>, message: &str) -> Problem {
    Problem { file: path.to_owned(), line, message: message.trim().to_owned() + &text::lookalike_hint(source, line) }
}

pub(super) fn parse_toml<T: DeserializeOwned>(path: &Path, source: &str) -> Result<T, Problem> {
    toml::from_str(source).map_err(|error| {
        let line = error.span().map(|span| text::line_at(source.as_bytes(), span.start));
        syntax_problem(path, source, line, error.message())
    })
}

/// The file's name chooses the reader.
pub(super) fn parse_settings(path: &Path, source: &str) -> Result<Settings, Problem> {
    if !path.ends_with(AGENTFILE) {
        return parse_toml(path, source);
    }
    agentfile::parse(source).map_err(|(line, message)| syntax_problem(path, source, line, &message))
}
