//! The result of one probe.

use anyhow::Result;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
pub struct Check {
    pub id: String,
    /// The layer that the claim rests on.
    pub layer: String,
    pub claim: String,
    pub holds: bool,
    /// What was seen, if it does not hold.
    pub detail: Option<String>,
}

impl Check {
    pub fn of(id: &str, layer: &str, claim: &str, outcome: Result<()>) -> Self {
        let detail = outcome.err().map(|error| format!("{error:#}"));
        Self { id: id.into(), layer: layer.into(), claim: claim.into(), holds: detail.is_none(), detail }
    }

    /// `changes` has a line for each kind of thing that is no longer as it was started.
    pub fn drift(changes: &[String]) -> Self {
        let steady = if changes.is_empty() { Ok(()) } else { Err(anyhow::anyhow!("{}", changes.join("; "))) };
        Self::of("drift", "sandbox", "it is as its settings say", steady)
    }
}
