//! A temporary folder for one input.

use std::fs;
use std::path::PathBuf;

/// A folder of one input's own.
pub(super) struct Scratch(tempfile::TempDir);

impl Scratch {
    pub(super) fn new() -> Self {
        Self(tempfile::tempdir().expect("a scratch folder"))
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(super) fn file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        #[expect(clippy::disallowed_methods, reason = "a scratch file")]
        fs::write(self.path(name), content).expect("a scratch file");
        self.path(name)
    }
}
