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

use crate::clone::{Extent, Origin};

pub const USUAL_NAME: &str = "harness";
pub const USUAL_REPOSITORY: &str = "https://github.com/mifunedev/agro.git";
/// How the name starts of a folder in which a clone is made. Its maker holds a lock on it.
const STAGE: &str = ".palisade-clone-";
/// In a stage: a finished clone, on its way into the folder around the stage.
const WHOLE: &str = "whole";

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
pub fn create(host: &Host, root: &Path, origin: &Origin) -> Result<Action> {
    let shown = display::path(root);
    ensure!(!host.state.keeps_private(root), "{shown} is Palisade's own state; give a name in place of --path");
    // No folder on the way is made before the clone has succeeded.
    let nearest = root.ancestors().find(|folder| folder.is_dir()).unwrap_or(root);
    let cannot_write = || format!("cannot write in {}", display::path(nearest));
    // The nearest folder was another one if a killed command made those on the way.
    for above in nearest.ancestors().skip(1) {
        if let Some(_lock) = File::open(above).ok().filter(|folder| folder.try_lock().is_ok()) {
            let _ = take_over_stages(above);
        }
    }
    let turn = locked(nearest).with_context(cannot_write)?;
    take_over_stages(nearest).with_context(cannot_write)?;
    if is_checkout(root) {
        return Ok(Action::Reused);
    }
    let is_free = !root.exists() || fs::read_dir(root).is_ok_and(|mut inside| inside.next().is_none());
    ensure!(is_free, "{shown} is in use, and is not a checkout; move it away, or choose another place");
    let stage = tempfile::Builder::new().prefix(STAGE).tempdir_in(nearest).with_context(cannot_write)?;
    let _ours = locked(stage.path()).with_context(cannot_write)?;
    drop(turn);
    let clone = stage.path().join("clone");
    origin.clone_into(&clone, Extent::Whole, host.operator)?;
    // A folder that exists is filled and not replaced, since a shell may stand in it.
    let moved = if nearest == root {
        let whole = stage.path().join(WHOLE);
        fs::rename(&clone, &whole).and_then(|()| fill(root, &whole))
    } else {
        root.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::rename(&clone, root))
    };
    moved.with_context(|| format!("cannot create {shown}")).map(|()| Action::Cloned)
}

fn locked(folder: &Path) -> io::Result<File> {
    File::open(folder).and_then(|folder| folder.lock().map(|()| folder))
}

/// Finishes the move that a killed command had begun in `folder`, and removes what else it left.
fn take_over_stages(folder: &Path) -> io::Result<()> {
    for item in fs::read_dir(folder)? {
        let stage = item?;
        let is_stage = stage.file_name().as_encoded_bytes().starts_with(STAGE.as_bytes())
            && stage.metadata().is_ok_and(|it| it.is_dir() && it.uid() == nix::unistd::geteuid().as_raw());
        if is_stage && File::open(stage.path()).is_ok_and(|stage| stage.try_lock().is_ok()) {
            let whole = stage.path().join(WHOLE);
            if whole.symlink_metadata().is_ok_and(|it| it.is_dir()) && !is_checkout(folder) {
                fill(folder, &whole)?;
            }
            fs::remove_dir_all(stage.path())?;
        }
    }
    Ok(())
}

/// It replaces nothing, and `.git` goes last.
fn fill(root: &Path, clone: &Path) -> io::Result<()> {
    let mut names = fs::read_dir(clone)?.map(|item| Ok(item?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| root.join(name).symlink_metadata().is_err());
    names.sort_by_key(|name| name == ".git");
    names.iter().try_for_each(|name| fs::rename(clone.join(name), root.join(name)))
}

/// By name.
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
