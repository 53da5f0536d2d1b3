//! Remote machines: the providers that host them, the ledger that lists them, and the checks that run on them.

mod agentproto;
pub mod attach;
pub mod check;
pub mod console;
pub mod gc;
pub mod ledger;
pub mod machines;
pub mod matrix;
pub mod providers;
pub mod reconcile;
pub mod row_result;
mod runs;
pub mod streams;

use std::path::PathBuf;

use anyhow::Result;
use palisade_system::{disk, state, variables};

/// A mistake in the command line or its variables. The command exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

fn agentproto_home() -> Result<PathBuf> {
    variables::path("AGENTPROTO_HOME").map_or_else(|| Ok(variables::home()?.join(".agentproto")), Ok)
}

fn state_folder() -> Result<PathBuf> {
    disk::private_directory(state::StateHome::open()?.path().join("remote"))
}
