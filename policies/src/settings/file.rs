//! Reads one settings file.

use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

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

/// The file's content, or `None` if there is no such file.
pub(super) fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Problem> {
    let problem = |line, message| Problem { file: path.to_owned(), line, message };
    let source = match text::read(path, SIZE_LIMIT) {
        Ok(source) => source,
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
        Err(error) => return Err(problem(None, format!("cannot be read: {error}"))),
    };
    toml::from_str(&source).map(Some).map_err(|error| {
        let line = error.span().map(|span| text::line_at(source.as_bytes(), span.start));
        problem(line, error.message().trim().to_owned())
    })
}
