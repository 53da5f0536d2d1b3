//! Where one proxy finds its lists and keeps its log. No sandbox sees either.

use std::path::{Path, PathBuf};

use anyhow::Result;
use palisade_system::disk::{self, write_if_changed};

use super::Egress;
use super::list_file::{read_list, read_ranges};
use crate::credentials::InterceptionDir;

pub const LIST_FILE: &str = "allow.txt";
pub const ADDRESSES_FILE: &str = "addresses.txt";
pub const LOG_FILE: &str = "access.jsonl";
pub const INTERCEPTED_FOLDER: &str = "intercepted";
const VARIABLES_FILE: &str = "variables.json";

/// Folders, because a mounted file keeps its old content when it is replaced.
pub struct ProxyDirs {
    pub lists: PathBuf,
    pub log: PathBuf,
}

impl ProxyDirs {
    pub const ROTATE_AT: u64 = 8 * 1024 * 1024;

    pub fn in_folder(folder: &Path) -> Self {
        Self { lists: folder.join("lists"), log: folder.join("log") }
    }

    /// The credentials and request rules of a proxy in a container.
    pub fn intercepted(&self) -> InterceptionDir {
        InterceptionDir::at(&self.lists.join(INTERCEPTED_FOLDER), Vec::new())
    }

    pub fn exists(&self) -> bool {
        self.lists.join(LIST_FILE).exists()
    }

    pub fn write(&self, egress: &Egress) -> Result<()> {
        disk::shared_directory(&self.log)?;
        write_if_changed(&self.lists.join(VARIABLES_FILE), &serde_json::to_string(&egress.environment)?)?;
        write_if_changed(
            &self.lists.join(ADDRESSES_FILE),
            &String::from_iter(egress.addresses.iter().map(|range| format!("{range}\n"))),
        )?;
        write_if_changed(&self.lists.join(LIST_FILE), &egress.list.to_string())
    }

    /// What was written last.
    pub fn read(&self) -> Result<Egress> {
        Ok(Egress {
            list: read_list(&self.lists.join(LIST_FILE))?,
            addresses: read_ranges(&self.lists.join(ADDRESSES_FILE))?,
            environment: self.variables()?,
        })
    }

    /// Those that pass the registries' addresses into a sandbox.
    pub fn variables(&self) -> Result<Vec<(String, String)>> {
        Ok(disk::read_json(&self.lists.join(VARIABLES_FILE))?.unwrap_or_default())
    }
}
