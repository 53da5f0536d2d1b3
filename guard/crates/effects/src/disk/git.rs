//! Questions about a repository. Git itself is asked only when the answer could change a verdict.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use palisade_process::Git;
use palisade_shell::limits::{self, cost};

use super::view::Disk;
use crate::file_kind::FileKind;

/// The top of the work tree that holds `directory`.
pub fn top_level(disk: &mut Disk, directory: &Path) -> Option<PathBuf> {
    directory.ancestors().find(|directory| disk.kind(&directory.join(".git")).is_some()).map(PathBuf::from)
}

pub fn is_linked_worktree(disk: &mut Disk, top: &Path) -> bool {
    let marker = top.join(".git");
    let text = (disk.on_disk(&marker) == Some(FileKind::File)).then(|| disk.text(&marker, 4096)).flatten();
    text.is_some_and(|text| {
        text.strip_prefix("gitdir:").is_some_and(|directory| top.join(directory.trim()).join("commondir").is_file())
    })
}

/// The branch that the work tree at `top` is on, where its `HEAD` file says so.
pub fn current_branch(disk: &mut Disk, top: &Path) -> Option<String> {
    let marker = top.join(".git");
    let linked = disk.text(&marker, 4096).and_then(|text| Some(top.join(text.strip_prefix("gitdir:")?.trim())));
    let head = disk.text(&linked.unwrap_or(marker).join("HEAD"), 4096)?;
    head.trim().strip_prefix("ref: refs/heads/").filter(|name| *name != ".invalid").map(str::to_owned)
}

pub fn has_branch(disk: &mut Disk, top: &Path, name: &str) -> bool {
    let reference = format!("refs/heads/{name}");
    ask(disk, &top.join(".git"), &["show-ref", "--verify", "--quiet", &reference].map(OsStr::new)).is_some()
}

/// Whether the file is, byte for byte, what `HEAD` has.
pub fn is_committed(disk: &mut Disk, path: &Path) -> bool {
    let Some(name) = path.file_name().filter(|_| !disk.planned.contains_key(path)) else { return false };
    let mut object = OsStr::new("HEAD:./").to_owned();
    object.push(name);
    let without_returns = |mut bytes: Vec<u8>| {
        bytes.retain(|&byte| byte != b'\r');
        bytes
    };
    ask(disk, path, &["cat-file".as_ref(), "blob".as_ref(), &object]).is_some_and(|committed| {
        fs::metadata(path).is_ok_and(|metadata| metadata.len() <= 2 * committed.len() as u64)
            && fs::read(path).is_ok_and(|content| without_returns(content) == without_returns(committed))
    })
}

pub fn is_ignored(disk: &mut Disk, path: &Path) -> bool {
    ask(disk, path, &["check-ignore".as_ref(), "--quiet".as_ref(), "--".as_ref(), path.as_ref()]).is_some()
}

/// Runs a git command that starts no hook, filter, monitor or download. `None` unless it succeeds.
fn ask(disk: &mut Disk, about: &Path, arguments: &[&OsStr]) -> Option<Vec<u8>> {
    let directory = about.ancestors().skip(1).find(|directory| directory.is_dir())?;
    top_level(disk, directory)?;
    disk.budget.spend(cost::PROCESS).then_some(())?;
    let git = Git::for_guard(directory).args(arguments).envs([("HOME", &disk.context.home)]);
    let output = git.process().output_limit(4 * limits::SOURCE_BYTES).capture().ok()?;
    (output.status == 0).then_some(output.stdout)
}
