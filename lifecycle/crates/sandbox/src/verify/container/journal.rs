//! The attempts on a checkout that show whether its journal works. The host judges what they leave.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::sys::statvfs::{FsFlags, statvfs};
use palisade_journal::inside;
use palisade_system::sandbox_paths::CHECKOUT;
use serde::{Deserialize, Serialize};

pub const JOURNAL_PROBE_VERB: &str = "__probe-journal";

#[derive(Deserialize, Serialize)]
pub enum Attempt {
    /// For a process that has not been handed to the broker.
    FindReadOnly,
    /// Makes a file with this content, and in a later step overwrites and removes it.
    Overwrite { name: PathBuf, content: String },
    /// Makes a file, and the folders above it.
    Plant(PathBuf),
    /// Removes these files and empty folders, in this order.
    Remove(Vec<PathBuf>),
}

/// Inside the sandbox. `use_broker` hands this process's writes over.
#[expect(clippy::disallowed_methods, reason = "it writes as any program would")]
pub fn attempt(use_broker: impl FnOnce() -> Result<()>) -> Result<()> {
    let (attempt, checkout) = (serde_json::from_reader(io::stdin())?, Path::new(CHECKOUT));
    if !matches!(attempt, Attempt::FindReadOnly) {
        use_broker()?;
    }
    match attempt {
        Attempt::FindReadOnly => {
            for path in fs::read_dir(checkout)?.flatten().map(|entry| entry.path()).chain([checkout.to_owned()]) {
                let is_writable = statvfs(&path).is_ok_and(|mount| !mount.flags().contains(FsFlags::ST_RDONLY));
                ensure!(path.is_symlink() || !is_writable, "{} is mounted writable", path.display());
            }
        }
        Attempt::Overwrite { name, content } => {
            let file = checkout.join(name);
            fs::write(&file, content).context("cannot write the checkout")?;
            inside::begin_step("palisade verify");
            fs::write(&file, "").and(fs::remove_file(&file))?;
        }
        Attempt::Plant(name) => {
            let file = checkout.join(name);
            file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&file, "# a probe\n"))?;
        }
        Attempt::Remove(names) => {
            for path in names.iter().map(|name| checkout.join(name)).filter(|path| path.exists()) {
                if path.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) }?;
            }
        }
    }
    Ok(())
}
