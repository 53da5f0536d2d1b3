//! The program that goes into containers and onto remote machines. A build for macOS can carry one within itself.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use palisade_system::disk;
use palisade_system::state::StateHome;

/// What `PALISADE_LINUX_PROGRAM` named when this was built. Empty if it was not set.
static CARRIED: &[u8] = include_bytes!(env!("CARRIED_PROGRAM"));

/// `given` is the value of `--linux-binary`.
pub(crate) fn choose(given: Option<PathBuf>) -> Result<PathBuf> {
    given.map_or_else(own, Ok)
}

pub(crate) fn own() -> Result<PathBuf> {
    if !CARRIED.is_empty() {
        return unpack(CARRIED, &StateHome::open()?);
    }
    ensure!(
        cfg!(target_os = "linux"),
        "this needs a Linux build of palisade, and this program holds none. \
         Install a release for macOS, which does, or give one with --linux-binary PATH"
    );
    std::env::current_exe().context("cannot find this program's file")
}

/// An unchanged file keeps its time, by which sandboxes tell whether their copy is current.
fn unpack(program: &[u8], state: &StateHome) -> Result<PathBuf> {
    let file = disk::private_directory(state.path().join("bin"))?.join("palisade-linux");
    if !std::fs::read(&file).is_ok_and(|present| present == program) {
        disk::write(&file, program, 0o755)?;
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn the_carried_program_is_written_only_when_it_has_changed() {
        let home = tempfile::tempdir().unwrap();
        let state = StateHome::at(home.path()).unwrap();
        let file = unpack(b"old", &state).unwrap();
        let first = file.metadata().unwrap();
        assert_eq!(first.mode() & 0o777, 0o755);
        assert_eq!(unpack(b"old", &state).unwrap().metadata().unwrap().ino(), first.ino());
        assert_eq!(std::fs::read(unpack(b"new", &state).unwrap()).unwrap(), b"new");
    }
}
