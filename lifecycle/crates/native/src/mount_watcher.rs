//! Puts a mask or a read-only mount back when the host replaces the file under it.
//!
//! The kernel drops a mount whose point is removed or renamed over from another namespace, which is how most editors
//! save. Init's parent does this work: it shares the mounts, has kept its capabilities and cannot be seen from inside.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use nix::sys::stat::{Mode, fstat};
use nix::unistd::fchdir;
use palisade_sandbox::spec::{Overmount, OvermountKind};
use palisade_system::beneath::{Beneath, Missing};
use palisade_system::display;
use palisade_system::operator::Operator;
use rustix::fs::{AtFlags, StatxAttributes, StatxFlags};
use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions, kill_process, pidfd_open, waitpid};

use super::channel::{Channel, InitConfig};
use super::root;
use super::step::{AtStep, Refusal, Step};
use crate::wait::{Ready, wait_for_either};

/// In init, once the mounts stand: returns when they are being watched.
pub(super) fn await_watching(watcher: &Channel) -> Result<(), Refusal> {
    watcher.send(&(), None).and_then(|()| watcher.receive()).at_step(Step::Watch)?.0
}

/// Returns when `init` has ended. If a mount cannot be put back, it ends the sandbox.
pub(super) fn watch_mounts(config: &InitConfig, init: Pid, channel: &Channel, operator: Operator) -> io::Result<()> {
    let mut watcher =
        MountWatcher { overmounts: &config.overmounts, folders: BTreeMap::new(), uncovered: BTreeSet::new() };
    let outcome = watcher.run(init, channel);
    if outcome.is_err() {
        kill_process(init, Signal::KILL)?;
    }
    waitpid(Some(init), WaitOptions::empty())?;
    if let Err(error) = outcome {
        operator.notify(format_args!("ended the sandbox, because its masks could not be kept in place: {error:#}"));
    }
    let names: Vec<String> =
        watcher.uncovered.iter().map(|path| display::shell_path(path, &config.directory.0)).collect();
    if !names.is_empty() {
        operator.notify(format_args!(
            "replaced during the run, and readable in the sandbox for the moment until masked again: {}",
            display::short_list(&names, 8)
        ));
    }
    Ok(())
}

struct MountWatcher<'a> {
    overmounts: &'a [Overmount],
    /// By mount and watch, each folder that has held that mount. The sandbox may have moved it since.
    folders: BTreeMap<(usize, WatchDescriptor), OwnedFd>,
    uncovered: BTreeSet<&'a Path>,
}

impl MountWatcher<'_> {
    fn run(&mut self, init: Pid, channel: &Channel) -> Result<()> {
        // Init has told the supervisor why it stopped short.
        let Ok(((), _)) = channel.receive() else { return Ok(()) };
        let mut begin = || -> Result<_> {
            palisade_system::limits::raise_descriptors();
            let events = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?;
            self.restore_all(&events)?;
            Ok((events, pidfd_open(init, PidfdFlags::empty())?))
        };
        let begun = begin().map_err(|error| format!("{error:#}")).at_step(Step::Watch);
        channel.send(&begun.as_ref().map(drop), None)?;
        let Ok((events, ended)) = begun else { return Ok(()) };
        // This process ends right after the sandbox.
        std::mem::forget(palisade_broker::LateClose::of(&events));
        let names: BTreeSet<&OsStr> = self.overmounts.iter().flat_map(|overmount| &overmount.target).collect();
        while let Ready::Signal = wait_for_either(&events, &ended)? {
            if any_may_have_appeared(&events, &names)? {
                self.restore_all(&events)?;
            }
        }
        Ok(())
    }

    fn restore_all(&mut self, events: &Inotify) -> Result<()> {
        let overmounts = self.overmounts;
        let shown = |overmount: &Overmount| display::path(&overmount.target);
        self.folders.retain(|_, folder| !fstat(folder).is_ok_and(|status| status.st_nlink == 0));
        let top = Beneath::open(Path::new("/"))?;
        for (index, overmount) in overmounts.iter().enumerate() {
            // From the top down, so that a folder that is made anew is not missed.
            for step in overmount.target.ancestors().collect::<Vec<_>>().into_iter().rev().skip(1) {
                let folder = match top.locate(step, Missing::Fail) {
                    Err(error) if is_gone(&error) => break,
                    found => found.with_context(|| format!("{} cannot be watched", shown(overmount)))?.0,
                };
                let watched = watch(events, &folder);
                if step == overmount.target && watched != Err(Errno::ENOENT) {
                    let number = watched.with_context(|| format!("{} cannot be watched", shown(overmount)))?;
                    self.folders.insert((index, number), folder);
                }
            }
        }
        for (&(index, _), folder) in &self.folders {
            let overmount = &overmounts[index];
            match restore(folder, overmount) {
                Ok(true) if overmount.kind == OvermountKind::Secret => drop(self.uncovered.insert(&overmount.target)),
                // If it comes back, there is another event.
                Err(error) if is_gone(&error) => {}
                other => drop(other.with_context(|| format!("{} was replaced and was not masked", shown(overmount)))?),
            }
        }
        Ok(())
    }
}

/// A folder that we may not enter is someone else's, and closed to the sandbox too.
fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied)
}

/// A watch is added by path, and this process has no entry in the sandbox's /proc.
fn watch(events: &Inotify, folder: &OwnedFd) -> nix::Result<WatchDescriptor> {
    fchdir(folder)?;
    events.add_watch(".", AddWatchFlags::IN_CREATE | AddWatchFlags::IN_MOVED_TO)
}

/// Reads what is waiting, and tells whether one of `names` may have appeared.
fn any_may_have_appeared(events: &Inotify, names: &BTreeSet<&OsStr>) -> io::Result<bool> {
    let waiting = match events.read_events() {
        Err(Errno::EAGAIN) => return Ok(false),
        read => read?,
    };
    Ok(waiting.iter().any(|event| {
        event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW)
            || event.name.as_deref().is_some_and(|name| names.contains(name))
    }))
}

/// Tells whether the mount was missing.
fn restore(folder: &OwnedFd, overmount: &Overmount) -> io::Result<bool> {
    let name = overmount.target.file_name().unwrap_or_default();
    let point = openat(folder, name, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())?;
    let status = rustix::fs::statx(&point, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE)?;
    let is_missing = !status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT);
    if is_missing {
        root::overmount(&point, overmount.kind)?;
    }
    Ok(is_missing)
}
