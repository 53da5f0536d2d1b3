//! Machines that other people host: a ledger of them, and checks that run on them.

pub mod attach;
pub mod check;
pub mod console;
pub mod gc;
pub mod ledger;
pub mod machines;
pub mod matrix;
mod origins;
pub mod providers;
pub mod reconcile;
pub mod row_result;
mod runs;
pub mod streams;

use std::path::PathBuf;

use anyhow::Result;
use palisade_system::{disk, state, variables};

/// A mistake in what was asked for, which exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

fn agentproto_home() -> Result<PathBuf> {
    variables::path("AGENTPROTO_HOME").map_or_else(|| Ok(variables::home()?.join(".agentproto")), Ok)
}

fn state_folder() -> Result<PathBuf> {
    disk::private_directory(state::StateHome::open()?.path().join("remote"))
}
