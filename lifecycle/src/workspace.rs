//! Workspaces: checkouts under `workspaces/` in the state home.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::clone::{Extent, Origin};
use crate::host::Host;
use crate::report;
use crate::sandboxes::Name;

pub(crate) const USUAL_NAME: &str = "harness";
pub(crate) const USUAL_REPOSITORY: &str = "https://github.com/mifunedev/agro.git";

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Action {
    Cloned,
    Reused,
}

fn is_checkout(folder: &Path) -> bool {
    folder.join(".git").exists()
}

/// `root` is free of links. It becomes a checkout only once the clone is whole.
pub(crate) fn create(host: &Host, root: &Path, origin: &Origin) -> Result<Action> {
    let shown = report::path(root);
    ensure!(!host.state.keeps_private(root), "{shown} is Palisade's own state; give a name in place of --path");
    if is_checkout(root) {
        return Ok(Action::Reused);
    }
    let is_free = !root.exists() || fs::read_dir(root).is_ok_and(|mut inside| inside.next().is_none());
    ensure!(is_free, "{shown} is in use, and is not a checkout; move it away, or choose another place");
    // No folder on the way is made before the clone has succeeded.
    let nearest = root.ancestors().find(|folder| folder.exists()).unwrap_or(root);
    let stage = tempfile::Builder::new().prefix(".palisade-clone-").tempdir_in(nearest);
    let stage = stage.with_context(|| format!("cannot write in {}", report::path(nearest)))?;
    let clone = stage.path().join("clone");
    origin.clone_into(&clone, Extent::Whole)?;
    move_into_place(&clone, root, nearest == root).with_context(|| format!("cannot create {shown}"))?;
    Ok(Action::Cloned)
}

/// A folder that exists is filled and not replaced, since a shell may stand in it.
fn move_into_place(clone: &Path, root: &Path, exists: bool) -> std::io::Result<()> {
    if !exists {
        return root.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::rename(clone, root));
    }
    let mut names = fs::read_dir(clone)?.map(|item| Ok(item?.file_name())).collect::<std::io::Result<Vec<_>>>()?;
    names.sort_by_key(|name| name == ".git");
    names.iter().try_for_each(|name| fs::rename(clone.join(name), root.join(name)))
}

/// By name.
pub(crate) fn list(host: &Host) -> Result<Vec<(Name, PathBuf)>> {
    let folder = host.state.workspaces();
    let items = match fs::read_dir(&folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        items => items.with_context(|| format!("cannot list {}", folder.display()))?,
    };
    let named = items.flatten().filter_map(|item| Some((item.file_name().to_str()?.parse().ok()?, item.path())));
    let mut found: Vec<_> = named.filter(|(_, root)| is_checkout(root)).collect();
    found.sort();
    Ok(found)
}
