//! The state of a sandbox, in the same words for every runtime.

use std::fmt;

use anyhow::Result;

use super::Name;

#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Ready,
    Starting,
    Stopped,
    Failed,
    Absent,
    /// The engine does not answer.
    Unknown,
}

impl Status {
    pub fn require_ready(self, name: &Name) -> Result<()> {
        anyhow::ensure!(
            self == Self::Ready,
            "{name} is {self}, so there is nothing to probe; start it: palisade start {name}"
        );
        Ok(())
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ready => "ready",
            Self::Starting => "starting",
            Self::Stopped => "stopped",
            Self::Failed => "failed",
            Self::Absent => "absent",
            Self::Unknown => "unknown",
        })
    }
}
