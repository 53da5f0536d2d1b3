//! The state of a sandbox, in the same words for every runtime.

use std::fmt;

use anyhow::Result;
use serde_json::Value;

use super::Name;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Status {
    Ready,
    Starting,
    Stopped,
    Failed,
    Absent,
    /// The engine does not answer.
    Unknown,
}

impl Status {
    pub(crate) fn of(container: Option<&Value>) -> Self {
        match container.map(|container| container["State"]["Status"].as_str().unwrap_or_default()) {
            None => Self::Absent,
            Some("running") => Self::Ready,
            Some("created" | "restarting" | "initialized") => Self::Starting,
            Some("paused" | "removing" | "exited" | "stopped" | "stopping") => Self::Stopped,
            Some(_) => Self::Failed,
        }
    }

    pub(crate) fn require_ready(self, name: &Name) -> Result<()> {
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
