//! The locks that the agents themselves take on their logins.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use palisade_system::{disk, display};

use super::{Agent, Source};

/// Claude Code's holder touches its lock every 5 seconds. One that has not been touched for this long was left behind.
const STALE: Duration = Duration::from_secs(60);
const TOUCH: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(50);

/// Held for a whole refresh.
pub(super) struct RefreshLock {
    _folders: Vec<FolderLock>,
    _file: File,
}

impl Source {
    pub(super) fn lock_for_refresh(&self) -> Result<RefreshLock> {
        if self.agent == Agent::Codex {
            return Ok(RefreshLock { _folders: Vec::new(), _file: disk::lock(&self.folder.join("auth.lock"))? });
        }
        // Among ourselves, so that two of us cannot both break a stale lock.
        let file = File::open(&self.folder)?;
        file.lock()?;
        let mut folders = vec![FolderLock::take(self.folder.join(".oauth_refresh.lock"))?];
        // Older versions know only the one beside the folder, where we may be unable to write.
        let mut older = self.folder.canonicalize()?.into_os_string();
        older.push(".lock");
        let can_write = |above: &Path| nix::unistd::access(above, nix::unistd::AccessFlags::W_OK).is_ok();
        if Path::new(&older).parent().is_some_and(can_write) {
            folders.push(FolderLock::take(older.into())?);
        }
        Ok(RefreshLock { _folders: folders, _file: file })
    }

    /// Claude Code also writes other secrets to the file, under a lock of its own. New tokens are stored even without it.
    pub(super) fn lock_for_writing(&self) -> Option<FolderLock> {
        (self.agent == Agent::Claude).then(|| FolderLock::take(self.folder.join(".storage-write.lock")).ok())?
    }
}

/// A lock that is held by making a folder, and kept by touching it.
pub(super) struct FolderLock {
    path: PathBuf,
    toucher: Option<(Sender<()>, JoinHandle<()>)>,
}

impl FolderLock {
    fn take(path: PathBuf) -> Result<Self> {
        let (start, shown) = (Instant::now(), display::path(&path));
        let touched = || fs::metadata(&path).and_then(|found| found.modified()).ok();
        let mut seen = touched();
        while let Err(error) = fs::create_dir(&path) {
            if error.kind() != ErrorKind::AlreadyExists {
                return Err(error).with_context(|| format!("cannot make {shown}"));
            }
            ensure!(start.elapsed() < 2 * STALE, "another program is still holding the lock {shown}");
            let is_stale = seen.is_some_and(|time| time.elapsed().is_ok_and(|age| age > STALE));
            // After the machine has slept every lock looks stale, so its holder is given time to touch it.
            thread::sleep(if is_stale { 3 * TOUCH } else { RETRY });
            if is_stale && touched() == seen {
                let _ = fs::remove_dir(&path);
            }
            seen = touched();
        }
        let mut lock = Self { path, toucher: None };
        let (folder, (held, released)) = (File::open(&lock.path)?, mpsc::channel());
        let touch = move || {
            while released.recv_timeout(TOUCH) == Err(RecvTimeoutError::Timeout) {
                let _ = folder.set_modified(SystemTime::now());
            }
        };
        lock.toucher = Some((held, thread::Builder::new().spawn(touch)?));
        Ok(lock)
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        if let Some((held, toucher)) = self.toucher.take() {
            drop(held);
            let _ = toucher.join();
        }
        let _ = fs::remove_dir(&self.path);
    }
}
