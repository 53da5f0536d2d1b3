//! What the journal keeps on disk: a log for each run, and the contents that the logs name.
//!
//! ```text
//! STATE/journal/objects/ab/cdef…      contents, shared by every project
//! STATE/projects/NAME/runs/ID/run.json
//! STATE/projects/NAME/runs/ID/log     one record a line
//! ```

mod log;
mod objects;
mod run;
mod state;

use std::path::{Path, PathBuf};

use palisade_system::raw_path;
use palisade_system::state::StateHome;
use serde::{Deserialize, Serialize};

pub(crate) use self::log::records;
pub use self::log::{LogWriter, Record};
pub use self::objects::{Digest, Objects};
pub(crate) use self::run::{INFO, LOG};
pub use self::run::{Origin, Run, RunInfo};
pub use self::state::{Attributes, Identity, State};

/// The folders of one project's journal.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Store {
    #[serde(with = "raw_path")]
    pub objects: PathBuf,
    #[serde(with = "raw_path")]
    pub runs: PathBuf,
}

impl Store {
    /// `records` is the project's folder in the state home.
    pub fn of(state: &StateHome, records: &Path) -> Self {
        Self { objects: state.path().join("journal/objects"), runs: records.join("runs") }
    }

    /// What the hook keeps in a sandbox that has no broker.
    pub fn in_guard_folder(folder: &Path) -> Self {
        Self { objects: folder.join("objects"), runs: folder.join("runs") }
    }
}
