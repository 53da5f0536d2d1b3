//! Reads one settings file.

use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::{AGENTFILE, FILE_NAME};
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
pub(super) fn misspelt_file(path: &Path) -> Option<Problem> {
    let name = [FILE_NAME, AGENTFILE].into_iter().find(|name| path.ends_with(name))?;
    let message = format!("only {name} is read; rename this file to that, or to something clearly different");
    Some(Problem { file: spelling::lookalike(path)?, line: None, message })
}

/// Reads TOML. An error is the number of the line that is at fault, and what is wrong there.
#[doc(hidden)]
pub fn from_toml<T: DeserializeOwned>(source: &str) -> Result<T, (usize, String)> {
    toml::from_str(source).map_err(|error| {
        let start = faulty_item::<T>(source, &error).unwrap_or(error.span().unwrap_or_default().start);
        let line = text::line_at(source.as_bytes(), start);
        (line, error.message().trim().to_owned() + &text::lookalike_hint(source, Some(line)))
    })
}

/// Where an item's own type refuses it, the parser points at the whole list. This finds the item, by cutting the list.
fn faulty_item<T: DeserializeOwned>(source: &str, error: &toml::de::Error) -> Option<usize> {
    let span = error.span()?;
    let list = toml::de::DeValue::parse(source.get(span.clone())?).ok()?;
    let items = list.get_ref().as_array()?;
    let is_same = |other: toml::de::Error| {
        other.message() == error.message() && other.span().is_some_and(|other| other.start == span.start)
    };
    let passed = items.partition_point(|last| {
        let cut = format!("{}]{}", &source[..span.start + last.span().end], &source[span.end..]);
        !toml::from_str::<T>(&cut).is_err_and(is_same)
    });
    Some(span.start + items.get(passed)?.span().start)
}

pub(super) fn parse_toml<T: DeserializeOwned>(path: &Path, source: &str) -> Result<T, Problem> {
    from_toml(source).map_err(|(line, message)| Problem { file: path.to_owned(), line: Some(line), message })
}
