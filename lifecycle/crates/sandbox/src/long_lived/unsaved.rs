//! Finds the work that would be lost with a sandbox's volumes.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{io, process, thread};

use anyhow::Result;
use palisade_journal::storage::unpushed;
use palisade_project::TEMPORARY_FOLDERS;
use palisade_system::raw_path::RawPath;
use palisade_system::sandbox_paths::HOME;
use palisade_system::untrusted_output;

pub const VERB: &str = "__unsaved";
const SEARCH_TIME: Duration = Duration::from_secs(50);

/// In a container that has the sandbox's volumes.
pub fn list() -> Result<()> {
    // The host's own limit would end only the engine's client, and this container would keep the home in use.
    thread::Builder::new().spawn(|| {
        thread::sleep(SEARCH_TIME);
        process::exit(1)
    })?;
    let found = TEMPORARY_FOLDERS.into_iter().chain([HOME]).flat_map(|top| unpushed::repositories(top.as_ref()));
    Ok(serde_json::to_writer(io::stdout(), &Vec::from_iter(found.map(RawPath)))?)
}

/// `program` runs this program in such a container.
pub fn ask(mut program: Command) -> Result<Vec<PathBuf>> {
    let found: Vec<RawPath> = serde_json::from_str(&untrusted_output::capture(program.arg(VERB), &[])?)?;
    Ok(found.into_iter().map(|folder| folder.0).collect())
}
