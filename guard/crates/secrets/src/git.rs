//! What a scan asks of git.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use palisade_policies::text::printable;
use palisade_process::{Error, Git};

/// An object's id, and a name that it has.
pub type Blob = (String, PathBuf);

/// The file `name` of `folder`, as `HEAD` has it.
pub(crate) fn committed(folder: &Path, name: &Path) -> Option<Vec<u8>> {
    let object: OsString = ["HEAD:./".as_ref(), name.as_os_str()].into_iter().collect();
    output(folder, &["cat-file".as_ref(), "blob".as_ref(), object.as_os_str()]).ok()
}

/// The versions of files that the index adds to `HEAD`.
pub fn staged(top: &Path) -> io::Result<Vec<Blob>> {
    let listed = output(
        top,
        &[
            "diff",
            "--cached",
            "--raw",
            "-z",
            "--no-abbrev",
            "--diff-filter=ACMRT",
            "--no-relative",
            "--find-renames=100%",
        ],
    )?;
    let (mut records, mut blobs) = (records(&listed), Vec::new());
    while let (Some(change), Some(name)) = (records.next(), records.next()) {
        let change = String::from_utf8_lossy(change);
        match change.split(' ').collect::<Vec<_>>()[..] {
            // Moved as it was, with its new name to follow.
            [.., status] if status.starts_with(['R', 'C']) => drop(records.next()),
            [_, _, _, id, _] => blobs.push((id.to_owned(), OsStr::from_bytes(name).into())),
            _ => return Err(io::Error::other("git listed the index in an unknown form")),
        }
    }
    Ok(blobs)
}

/// The records of output that was asked for with `-z`.
pub fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|record| !record.is_empty())
}

/// The output of a read-only git command. The error says why there is none.
pub fn output<A: AsRef<OsStr>>(directory: &Path, arguments: &[A]) -> io::Result<Vec<u8>> {
    let output = Git::for_guard(directory).args(arguments).process().capture().map_err(explained)?;
    if output.status == 0 {
        return Ok(output.stdout);
    }
    Err(io::Error::other(format!("git: {}", printable(output.stderr_text().lines().next().unwrap_or_default()))))
}

pub(crate) fn explained(error: Error) -> io::Error {
    match error {
        Error::TimedOut(_) => io::Error::other("git did not answer in time; see whether a file under .git is a FIFO"),
        error => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use palisade_process::Process;

    use super::*;

    #[test]
    fn git_is_not_held_by_a_fifo() {
        let project = tempfile::tempdir().unwrap();
        let index = project.path().join(".git/index");
        output(project.path(), &["init", "-q"]).unwrap();
        assert!(Process::new(Command::new("mkfifo").arg(&index)).run().unwrap().success());
        let git = Git::for_guard(project.path()).envs([("GIT_INDEX_FILE", index)]).args(["ls-files"]);
        assert!(explained(git.process().timeout_secs(1).capture().unwrap_err()).to_string().contains("is a FIFO"));
    }
}
