//! The probes that try each boundary from inside a sandbox, and the canaries that they aim at.
//!
//! Each runtime's own `verify` sets the canaries out, and has the probes run.

pub mod canaries;
pub mod check;
pub mod container;
pub mod journal;
mod moves;
mod probes;
pub mod scopes;
pub mod secret_files;

use std::fs;
use std::path::Path;

use anyhow::Result;
use palisade_system::disk;

use self::canaries::Canaries;

pub const PROBE_VERB: &str = "__probe";
pub const CANARIES_FILE: &str = "canaries.json";
pub const RESULTS_FILE: &str = "results.json";

/// Inside the sandbox.
pub fn probe() -> Result<()> {
    let canaries: Canaries = serde_json::from_slice(&fs::read(CANARIES_FILE)?)?;
    let context = probes::ProbeContext {
        proxy: std::env::var("HTTP_PROXY").unwrap_or_default(),
        etc: Path::new("/etc").to_owned(),
        bundle: palisade_access::credentials::BUNDLE.into(),
    };
    journal::change(&canaries.project);
    let mut checks = probes::run(&canaries, &context);
    checks.push(moves::check(&[&canaries.project, &canaries.home, Path::new("/tmp")]));
    disk::write_json(&Path::new(".").join(RESULTS_FILE), &checks)
}
