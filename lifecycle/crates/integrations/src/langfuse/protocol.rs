//! The request that the host sends to a sandbox, and its report. The two sides may be different releases.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::tracing_settings::TracingSettings;

/// The hidden verb under `langfuse` that runs a [`TracingRequest`] in a sandbox.
pub const INSIDE_VERB: &str = "inside";

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub enum Task {
    Inspect,
    Write,
    WriteWithPlugins,
}

/// What is sent to a sandbox, on standard input.
#[derive(Deserialize, Serialize)]
pub struct TracingRequest {
    pub(super) task: Task,
    pub(super) tracing: TracingSettings,
    pub(super) keys: Vec<(String, String)>,
}

#[derive(Deserialize, Serialize)]
pub struct Report {
    pub files: Vec<ItemStatus>,
    pub plugins: Vec<ItemStatus>,
}

#[derive(Deserialize, Serialize)]
pub struct ItemStatus {
    pub name: String,
    pub state: ItemState,
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ItemState {
    Current,
    Drifted,
    Missing,
    Wrote,
    Unchanged,
    Removed,
    Installed,
    Failed,
}

impl ItemStatus {
    pub(super) fn of(name: String, outcome: Result<ItemState>) -> Self {
        let problem = outcome.as_ref().err().map(|error| format!("{error:#}"));
        Self { name, state: outcome.unwrap_or(ItemState::Failed), problem }
    }
}
