//! Workspaces: checkouts under `workspaces/` in the state home.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use palisade_sandbox::long_lived::Name;
use palisade_system::display;
use palisade_system::host::Host;
use serde::Serialize;

use crate::clone::{CloneDepth, CloneSource};

pub const DEFAULT_NAME: &str = "harness";
pub const DEFAULT_REPOSITORY: &str = "https://github.com/mifunedev/agro.git";
/// The prefix of the staging folder in which a clone is made. The process that made it holds it locked.
const STAGING_PREFIX: &str = ".palisade-clone-";
/// The name of a finished clone in a staging folder, until its contents have moved to the parent folder.
const FINISHED_CLONE: &str = "whole";

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Cloned,
    Reused,
}

fn is_checkout(folder: &Path) -> bool {
    folder.join(".git").exists()
}

/// `root` is free of links. It becomes a checkout only once the clone is whole.
pub fn create(host: &Host, root: &Path, origin: &CloneSource) -> Result<Action> {
    let shown = display::path(root);
    ensure!(!host.state.is_private(root), "{shown} is Palisade's own state; give a name in place of --path");
    // No folder on the way is made before the clone has succeeded.
    let nearest = root.ancestors().find(|folder| folder.is_dir()).unwrap_or(root);
    let cannot_write = || format!("cannot write in {}", display::path(nearest));
    // The nearest folder was another one if a killed command made those on the way.
    for above in nearest.ancestors().skip(1) {
        if let Some(_lock) = File::open(above).ok().filter(|folder| folder.try_lock().is_ok()) {
            let _ = recover_staging_folders(above);
        }
    }
    let folder_lock = locked(nearest).with_context(cannot_write)?;
    recover_staging_folders(nearest).with_context(cannot_write)?;
    if is_checkout(root) {
        return Ok(Action::Reused);
    }
    let is_free = !root.exists() || fs::read_dir(root).is_ok_and(|mut inside| inside.next().is_none());
    ensure!(is_free, "{shown} is in use, and is not a checkout; move it away, or choose another place");
    let staging = tempfile::Builder::new().prefix(STAGING_PREFIX).tempdir_in(nearest).with_context(cannot_write)?;
    let _ours = locked(staging.path()).with_context(cannot_write)?;
    drop(folder_lock);
    let clone = staging.path().join("clone");
    origin.clone_into(&clone, CloneDepth::Full, host.operator)?;
    // A folder that exists is filled and not replaced, since a shell may stand in it.
    let moved = if nearest == root {
        let finished = staging.path().join(FINISHED_CLONE);
        fs::rename(&clone, &finished).and_then(|()| move_contents(root, &finished))
    } else {
        root.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::rename(&clone, root))
    };
    moved.with_context(|| format!("cannot create {shown}")).map(|()| Action::Cloned)
}

fn locked(folder: &Path) -> io::Result<File> {
    File::open(folder).and_then(|folder| folder.lock().map(|()| folder))
}

/// Finishes the move that a killed command had begun in `folder`, and removes what else it left.
fn recover_staging_folders(folder: &Path) -> io::Result<()> {
    for item in fs::read_dir(folder)? {
        let staging = item?;
        let is_staging = staging.file_name().as_encoded_bytes().starts_with(STAGING_PREFIX.as_bytes())
            && staging.metadata().is_ok_and(|it| it.is_dir() && it.uid() == nix::unistd::geteuid().as_raw());
        if is_staging && File::open(staging.path()).is_ok_and(|staging| staging.try_lock().is_ok()) {
            let finished = staging.path().join(FINISHED_CLONE);
            if finished.symlink_metadata().is_ok_and(|it| it.is_dir()) && !is_checkout(folder) {
                move_contents(folder, &finished)?;
            }
            fs::remove_dir_all(staging.path())?;
        }
    }
    Ok(())
}

/// Moves the clone's contents into `root`, with `.git` last. It replaces nothing.
fn move_contents(root: &Path, clone: &Path) -> io::Result<()> {
    let mut names = fs::read_dir(clone)?.map(|item| Ok(item?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| root.join(name).symlink_metadata().is_err());
    names.sort_by_key(|name| name == ".git");
    names.iter().try_for_each(|name| fs::rename(clone.join(name), root.join(name)))
}

/// The workspaces, sorted by name.
pub fn list(host: &Host) -> Result<Vec<(Name, PathBuf)>> {
    let folder = host.state.workspaces();
    let items = match fs_err::read_dir(&folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        items => items?,
    };
    let named = items.flatten().filter_map(|item| Some((item.file_name().to_str()?.parse().ok()?, item.path())));
    let mut found: Vec<_> = named.filter(|(_, root)| is_checkout(root)).collect();
    found.sort();
    Ok(found)
}
