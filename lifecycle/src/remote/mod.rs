//! Machines that other people host: a ledger of them, and checks that run on them.

pub(crate) mod attach;
pub(crate) mod check;
pub(crate) mod gc;
pub(crate) mod ledger;
pub(crate) mod machines;
mod origins;
pub(crate) mod providers;
mod runs;
pub(crate) mod streams;

use std::path::PathBuf;

use anyhow::Result;

use crate::os::{disk, variables};
use crate::state;

/// A mistake in what was asked for, which exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Usage(pub(crate) String);

fn agentproto_home() -> Result<PathBuf> {
    variables::path("AGENTPROTO_HOME").map_or_else(|| Ok(variables::home()?.join(".agentproto")), Ok)
}

fn state_folder() -> Result<PathBuf> {
    disk::private_directory(state::StateHome::open()?.path().join("remote"))
}
