//! The files that a sandbox made, where that matters later: one with a secret's name is no secret of the host's.
//!
//! A file is known by its inode and content. So it may be moved, and it stops counting when the operator edits it.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use palisade_system::beneath::Beneath;
use palisade_system::raw_path;
use serde::{Deserialize, Serialize};

use crate::store::Digest;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct MadeFiles {
    #[serde(with = "raw_path")]
    pub folder: PathBuf,
}

impl MadeFiles {
    /// `records` is the project's folder in the state home.
    pub fn of(records: &Path) -> Self {
        Self { folder: records.join("made") }
    }

    pub fn add(&self, inode: u64, content: Digest) -> io::Result<()> {
        File::create(self.mark(inode, content)).map(drop)
    }

    pub fn has(&self, inode: u64, content: Digest) -> bool {
        self.mark(inode, content).exists()
    }

    /// `path` is absolute and free of links.
    pub fn has_file(&self, path: &Path) -> bool {
        let look = || {
            let file = Beneath::open(Path::new("/"))?.open_file(path)?;
            io::Result::Ok(self.has(file.metadata()?.ino(), Digest::of_file(&file)?))
        };
        self.folder.read_dir().is_ok_and(|mut marks| marks.next().is_some()) && look().unwrap_or(false)
    }

    fn mark(&self, inode: u64, content: Digest) -> PathBuf {
        self.folder.join(format!("{inode}-{content}"))
    }
}
