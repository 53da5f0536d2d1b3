//! Asks git about repositories that try to run code or to hold it up.
#![allow(clippy::disallowed_methods, reason = "tests set their scenes with plain calls")]
#![cfg(test)]

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::SystemTime;

use nix::sys::stat::Mode;
use palisade_process::{Error, Git};
use tempfile::TempDir;

fn operators(folder: &Path, line: &str) -> String {
    let mut git = Command::new(Git::system_program());
    git.env_clear().env("GIT_DIR", "/another/repository").current_dir(folder);
    let git = Git::for_operator(git, false).args(["-c", "user.name=a", "-c", "user.email=a@example.test"]);
    git.args(line.split(' ')).process().read().unwrap()
}

fn read_only(folder: &Path, line: &str) -> Git {
    Git::read_only(Git::system_program(), folder).args(line.split(' '))
}

fn create(path: &Path, content: &str) -> File {
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o755).open(path).unwrap();
    file.write_all(content.as_bytes()).unwrap();
    file
}

fn repository() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    create(&folder.path().join("file"), "real");
    for line in ["init -q", "add file", "commit -qm first"] {
        operators(folder.path(), line);
    }
    folder
}

#[test]
fn a_question_runs_no_monitor_and_no_hook() {
    let folder = repository();
    let top = folder.path();
    fs::create_dir_all(top.join(".git/hooks")).unwrap();
    create(&top.join(".git/hooks/post-index-change"), "#!/bin/sh\n: >hook-ran\n");
    create(&top.join(".git/monitor"), "#!/bin/sh\n: >monitor-ran\n");
    operators(top, "config core.fsmonitor .git/monitor");
    let ran = || ["hook-ran", "monitor-ran"].map(|mark| top.join(mark).exists());

    create(&top.join("file"), "real").set_modified(SystemTime::UNIX_EPOCH).unwrap();
    for line in ["status", "diff", "update-index --force-write-index"] {
        read_only(top, line).process().read().unwrap();
    }
    assert_eq!(ran(), [false, false]);
    operators(top, "status");
    operators(top, "update-index --force-write-index");
    assert_eq!(ran(), [true, true]);
}

#[test]
fn a_question_sees_objects_as_they_are_stored() {
    let folder = repository();
    let top = folder.path();
    create(&top.join("other"), "fake");
    operators(top, &format!("replace HEAD:file {}", operators(top, "hash-object -w other")));
    assert_eq!(operators(top, "cat-file blob HEAD:file"), "fake");
    assert_eq!(read_only(top, "cat-file blob HEAD:file").process().read().unwrap(), "real");
}

#[test]
fn pathspecs_are_literal_on_request() {
    let folder = repository();
    assert_eq!(read_only(folder.path(), "ls-files f*").process().read().unwrap(), "file");
    assert_eq!(read_only(folder.path(), "ls-files f*").literal_pathspecs().process().read().unwrap(), "");
}

#[test]
fn a_fifo_does_not_hold_git_even_if_nobody_waits() {
    let folder = repository();
    let index = folder.path().join(".git/index");
    fs::remove_file(&index).unwrap();
    nix::unistd::mkfifo(&index, Mode::S_IRWXU).unwrap();
    let question = || read_only(folder.path(), "ls-files").process().timeout_secs(1);
    let mut unwatched = question().spawn().unwrap();
    assert!(matches!(question().capture(), Err(Error::TimedOut(_))));
    assert_eq!(unwatched.wait().unwrap().signal(), Some(libc::SIGALRM));
}
