//! The probes that try each boundary from inside a sandbox, and the canaries that they aim at.
//!
//! Each runtime's own `verify` sets the canaries out, and has the probes run.

pub mod canaries;
pub mod container;
mod probes;

use std::fs;
use std::path::Path;

use anyhow::Result;
use palisade_system::disk;
use serde::{Deserialize, Serialize};

use self::canaries::Canaries;

pub const PROBE_VERB: &str = "__probe";
pub const CANARIES_FILE: &str = "canaries.json";
pub const RESULTS_FILE: &str = "results.json";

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

/// Inside the sandbox.
pub fn probe() -> Result<()> {
    let canaries: Canaries = serde_json::from_slice(&fs::read(CANARIES_FILE)?)?;
    let surroundings = probes::Surroundings {
        proxy: std::env::var("HTTP_PROXY").unwrap_or_default(),
        etc: Path::new("/etc").to_owned(),
    };
    disk::write_json(&Path::new(".").join(RESULTS_FILE), &probes::run(&canaries, &surroundings))
}
