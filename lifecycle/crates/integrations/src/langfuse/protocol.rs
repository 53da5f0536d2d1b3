//! The request that the host sends to a sandbox, and its report. The two sides may be different releases.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::tracing_settings::Tracing;

/// The hidden verb under `langfuse` that does a [`Job`] in a sandbox.
pub const INSIDE_VERB: &str = "inside";

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub enum Task {
    Inspect,
    Write,
    WriteWithPlugins,
}

/// What is sent to a sandbox, on standard input.
#[derive(Deserialize, Serialize)]
pub struct Job {
    pub(super) task: Task,
    pub(super) tracing: Tracing,
    pub(super) keys: Vec<(String, String)>,
}

#[derive(Deserialize, Serialize)]
pub struct Report {
    pub files: Vec<Row>,
    pub plugins: Vec<Row>,
}

#[derive(Deserialize, Serialize)]
pub struct Row {
    pub name: String,
    pub state: State,
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Current,
    Drifted,
    Missing,
    Wrote,
    Unchanged,
    Removed,
    Installed,
    Failed,
}

impl Row {
    pub(super) fn of(name: String, outcome: Result<State>) -> Self {
        let problem = outcome.as_ref().err().map(|error| format!("{error:#}"));
        Self { name, state: outcome.unwrap_or(State::Failed), problem }
    }
}
