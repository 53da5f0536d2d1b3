//! Questions about a repository. Git itself is asked only when the answer could change a verdict.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use palisade_shell::limits::{self, cost};

use super::view::Disk;
use crate::file_kind::FileKind;

/// `PATH` is the agent's to set, so git is taken from where only root can put it.
const PROGRAMS: &str = "/usr/bin/git /usr/local/bin/git /opt/homebrew/bin/git /run/current-system/sw/bin/git";

/// Longer than the hook waits, so that there a slow git refuses the call and never changes an answer.
const DEADLINE_SECONDS: u32 = 30;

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
    let mut git =
        command(directory).args(arguments).env("HOME", &disk.context.home).stdout(Stdio::piped()).spawn().ok()?;
    let mut output = Vec::new();
    let read = git.stdout.take().map(|pipe| pipe.take(4 * limits::SOURCE_BYTES as u64).read_to_end(&mut output));
    (git.wait().ok()?.success() && matches!(read, Some(Ok(_)))).then_some(output)
}

/// Git, with no monitor and no downloads. A pre-commit hook is told which index is about to be committed.
pub fn command(directory: &Path) -> Command {
    command_within(directory, DEADLINE_SECONDS)
}

/// A FIFO in the place of one of its files would hold git for ever, so it ends after `seconds`.
pub fn command_within(directory: &Path, seconds: u32) -> Command {
    let mut git = Command::new(PROGRAMS.split(' ').find(|program| Path::new(program).exists()).unwrap_or("git"));
    let kept = ["HOME", "XDG_CONFIG_HOME", "PATH", "GIT_CONFIG_SYSTEM", "GIT_INDEX_FILE"];
    git.args(["-c", "core.fsmonitor=false", "-c", "safe.directory=*", "--no-replace-objects", "-C"])
        .arg(directory)
        .env_clear()
        .envs([("GIT_NO_LAZY_FETCH", "1"), ("GIT_ALLOW_PROTOCOL", "none"), ("GIT_OPTIONAL_LOCKS", "0")])
        .envs(kept.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
        .stdin(Stdio::null())
        .stderr(Stdio::null());
    end_after(&mut git, seconds);
    git
}

/// Has the kernel end the program after `seconds`, even if nobody is left to wait for it.
#[expect(unsafe_code, reason = "an alarm can only be set between fork and exec")]
fn end_after(command: &mut std::process::Command, seconds: u32) {
    use std::os::unix::process::CommandExt;
    // SAFETY: between fork and exec this calls only `signal` and `alarm`, which are async-signal-safe.
    unsafe {
        command.pre_exec(move || {
            libc::signal(libc::SIGALRM, libc::SIG_DFL);
            libc::alarm(seconds);
            Ok(())
        });
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn git_is_not_held_by_a_fifo() {
        let project = tempfile::tempdir().unwrap();
        assert!(command(project.path()).args(["init", "-q"]).status().unwrap().success());
        assert!(Command::new("mkfifo").arg(project.path().join(".git/index")).status().unwrap().success());
        let mut git = command_within(project.path(), 1);
        assert_eq!(git.env_remove("GIT_INDEX_FILE").arg("ls-files").status().unwrap().signal(), Some(libc::SIGALRM));
    }
}
