//! The probes of a long-lived sandbox, and the way to them from the host.

pub mod canary;
pub mod journal;
pub mod probes;

use std::io;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use palisade_system::sandbox_paths::PROGRAM;
use palisade_system::untrusted_output;

pub use self::canary::canary;
use self::probes::Targets;
use super::check::Check;

pub const PROBE_VERB: &str = "__probe-container";
pub const CANARY_VERB: &str = "__canary";

/// `exec` runs what follows it in the sandbox.
pub fn probe_through(mut exec: Command, targets: &Targets) -> Result<Vec<Check>> {
    exec.args([PROGRAM, PROBE_VERB]);
    let answer =
        untrusted_output::capture(&mut exec, &serde_json::to_vec(targets)?).context("the probes did not run")?;
    let checks: Vec<Check> = serde_json::from_str(&answer).context("the probes' answer cannot be read")?;
    ensure!(
        checks.iter().map(|check| &check.id).eq(probes::chosen(targets).map(|probe| probe.0)),
        "the probes' answer is incomplete; if this program is newer than the sandbox's: palisade sandbox upgrade"
    );
    Ok(checks)
}

/// Inside the sandbox.
pub fn probe() -> Result<()> {
    Ok(serde_json::to_writer(io::stdout(), &probes::run(&serde_json::from_reader(io::stdin())?))?)
}
