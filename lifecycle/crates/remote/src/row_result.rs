//! A `RESULT` line.

use std::fmt;

use serde::Serialize;

/// Bounds the work that one long line can cause.
const MAX_MATCHES_PER_LINE: usize = 16;

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Status {
    Pass,
    Fail,
    Skipped,
}

impl Status {
    pub fn of(passed: bool) -> Self {
        if passed { Self::Pass } else { Self::Fail }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pass => "PASS",
            Self::Fail => "FAIL",
            Self::Skipped => "SKIPPED",
        })
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct RowResult {
    pub id: String,
    pub status: Status,
    pub detail: String,
}

impl RowResult {
    pub fn new(id: &str, status: Status, detail: impl Into<String>) -> Self {
        Self { id: id.into(), status, detail: detail.into() }
    }

    /// A status that is neither a pass nor a skip is a failure.
    pub fn read(line: &str) -> Option<Self> {
        let mut words = line.split_whitespace();
        let id = words.next().filter(|first| *first == "RESULT").and(words.next())?;
        let status = match words.next().unwrap_or_default().to_ascii_uppercase().as_str() {
            "PASS" => Status::Pass,
            "SKIPPED" | "SKIP" => Status::Skipped,
            _ => Status::Fail,
        };
        Some(Self::new(id, status, words.collect::<Vec<_>>().join(" ")))
    }

    /// Finds a result in a machine's output line. A failure counts even in the middle of the line.
    pub fn find(line: &str) -> Option<Self> {
        let failure_at =
            |(at, _)| Self::read(&line[at..]).filter(|it| line.contains(&format!("RESULT {} FAIL", it.id)));
        Self::read(line).or_else(|| line.match_indices("RESULT ").take(MAX_MATCHES_PER_LINE).find_map(failure_at))
    }
}

impl fmt::Display for RowResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RESULT {} {} {}", self.id, self.status, self.detail)
    }
}
