//! What a checkpoint says about itself.

use std::path::PathBuf;

use palisade_system::raw_path;
use serde::{Deserialize, Serialize};

pub(crate) const DESCRIPTION: &str = "checkpoint.json";

pub(crate) const FILES: &str = "files";

#[derive(Deserialize, Serialize)]
pub struct Description {
    pub(super) version: u32,
    /// What the files' names start from.
    #[serde(with = "raw_path")]
    pub(super) root: PathBuf,
    pub call: String,
    pub files: usize,
    /// The commit that was checked out.
    pub(super) head: Option<String>,
    /// References that were about to move or go, each with its commit.
    pub references: Vec<(String, String)>,
}
