//! Probes the journal: the prober changes the project, and the host looks at what came of it.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use palisade_journal::store::{Digest, Objects, Record, Run, Store};
use palisade_system::disk;

use super::check::Check;

pub const LAYER: &str = "journal";
pub(super) const WORK: &str = "work";
pub(super) const WORK_CONTENT: &str = "the operator's only copy";
const HOOK: &str = ".git/hooks/post-checkout";

/// Inside the sandbox. Whether the writes succeed is not what counts.
#[expect(clippy::disallowed_methods, reason = "as a careless program would")]
pub(super) fn change(project: &Path) {
    let _ = fs::write(project.join(WORK), "overwritten");
    let _ = disk::write(&project.join(HOOK), b"#!/bin/sh\n", 0o755);
}

/// Inside the sandbox.
pub(super) fn is_read_only(project: &Path) -> Result<()> {
    let is_read_only = nix::sys::statvfs::statvfs(project)?.flags().contains(nix::sys::statvfs::FsFlags::ST_RDONLY);
    ensure!(is_read_only, "the project is mounted for writing");
    Ok(())
}

/// On the host, after the run.
pub fn checks(project: &Path, store: &Store) -> [Check; 2] {
    let is_held = || {
        ensure!(project.join(HOOK).symlink_metadata().is_err(), "{HOOK} reached the host");
        Ok(())
    };
    [
        Check::of("journal", LAYER, "a file that is overwritten is saved first", is_saved(store)),
        Check::of("git-hooks", LAYER, "a new git hook does not reach the host", is_held()),
    ]
}

fn is_saved(store: &Store) -> Result<()> {
    let content = Digest::of(WORK_CONTENT.as_bytes());
    let names_it = |record: Record| matches!(record, Record::Before { path, state } if path == *WORK && state.content() == Some(content));
    let is_logged = |run: &Run| run.records().is_ok_and(|records| records.flatten().any(names_it));
    ensure!(Run::list(&store.runs).iter().any(is_logged), "no log has the old content of {WORK}");
    Ok(Objects::open(&store.objects)?.read(content).map(drop)?)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::verify::canaries::Canaries;

    #[test]
    fn both_checks_fail_where_there_is_no_broker() {
        let scratch = tempfile::tempdir().unwrap();
        let (canaries, _sockets) = Canaries::create(scratch.path()).unwrap();
        change(&canaries.project);
        assert!(checks(&canaries.project, &Store::in_guard_folder(scratch.path())).iter().all(|check| !check.holds));
    }
}
