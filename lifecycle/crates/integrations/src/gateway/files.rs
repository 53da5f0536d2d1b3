//! A gateway's state, heartbeat and log, in AGRO's format.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::Result;
use palisade_policies::text;
use palisade_system::disk;
use palisade_system::host::Host;
use serde::{Deserialize, Serialize};

use super::Backend;

/// Seconds. Three heartbeats are missed before a bridge counts as in trouble.
const MAX_HEARTBEAT_AGE: u64 = 60;
const LOG_LIMIT: u64 = 5 << 20;

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct GatewayFiles {
    pub(super) folder: PathBuf,
    pub(super) backend: Backend,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Stopped,
    /// The session is there, and no supervisor of ours has written about it.
    Running,
    Disconnected,
    Healthy,
    Recovering,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GatewayStatus {
    pub backend: Backend,
    pub status: Health,
    pub restarts: Option<u64>,
    /// In seconds.
    pub heartbeat_age: Option<u64>,
}

impl GatewayStatus {
    pub fn stopped(backend: Backend) -> Self {
        Self { backend, status: Health::Stopped, restarts: None, heartbeat_age: None }
    }
}

pub(super) fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl GatewayFiles {
    pub(super) fn of(host: &Host, backend: Backend) -> Self {
        let moved = host.variable("GATEWAY_STATE_DIR").map(|folder| host.directory.join(folder));
        Self { folder: moved.unwrap_or_else(|| host.home.join(".pi/gateway")), backend }
    }

    pub(super) fn file(&self, extension: &str) -> PathBuf {
        self.folder.join(format!("{}.{extension}", self.backend))
    }

    /// The lock that serialises starts and stops.
    pub(super) fn lock_for_change(&self) -> Result<File> {
        disk::private_directory(self.folder.clone())?;
        disk::lock(&self.file("turn"))
    }

    /// Takes the lock that a supervisor holds while it runs. Returns `None` if one is running.
    pub(super) fn try_lock_supervisor(&self) -> Result<Option<File>> {
        Ok(Some(disk::lock_file(&self.file("lock"))?).filter(|file| file.try_lock().is_ok()))
    }

    pub(super) fn write(&self, extension: &str, content: impl ToString) -> Result<()> {
        disk::write(&self.file(extension), (content.to_string() + "\n").as_bytes(), 0o600)
    }

    pub(super) fn remove(&self, extension: &str) {
        let _ = fs::remove_file(self.file(extension));
    }

    pub(super) fn clear(&self) {
        ["state", "heartbeat", "stale", "launch"].into_iter().for_each(|extension| self.remove(extension));
    }

    fn field(&self, key: &str) -> Option<String> {
        let state = text::read(&self.file("state"), 4096).ok()?;
        state.lines().find_map(|line| Some(line.split_once('=').filter(|(it, _)| it.trim() == key)?.1.trim().into()))
    }

    /// Whether the bridge has failed since the supervisor started.
    pub(super) fn has_failed(&self) -> bool {
        self.field("last_failure").is_some()
    }

    pub(super) fn heartbeat(&self) -> Option<u64> {
        text::read(&self.file("heartbeat"), 64).ok()?.trim().parse().ok()
    }

    pub(super) fn status(&self, has_session: bool) -> GatewayStatus {
        if !has_session {
            return GatewayStatus::stopped(self.backend);
        }
        let heartbeat_age = self.heartbeat().map(|then| now().abs_diff(then));
        let status = match self.field("bridge_token").as_deref() {
            None => Health::Running,
            Some("absent") => Health::Disconnected,
            Some(_) if heartbeat_age.is_some_and(|age| age <= MAX_HEARTBEAT_AGE) => Health::Healthy,
            Some(_) => Health::Recovering,
        };
        let restarts = self.field("launches").and_then(|count| count.parse::<u64>().ok()?.checked_sub(1));
        GatewayStatus { backend: self.backend, status, restarts, heartbeat_age }
    }

    pub(super) fn open_log(&self) -> io::Result<File> {
        File::options().read(true).append(true).create(true).mode(0o600).open(self.file("log"))
    }

    pub(super) fn log_size(&self) -> u64 {
        self.file("log").metadata().map_or(0, |metadata| metadata.len())
    }

    /// What was logged from `offset` on, or else the last part of that.
    pub(super) fn logged_since(&self, offset: u64) -> io::Result<Vec<u8>> {
        let (mut log, mut bytes) = (self.open_log()?, Vec::new());
        log.seek(SeekFrom::Start(offset.max(self.log_size().saturating_sub(LOG_LIMIT / 2))))?;
        log.take(LOG_LIMIT).read_to_end(&mut bytes).map(|_| bytes)
    }

    pub(super) fn log_tail(&self, offset: u64) -> String {
        let text = String::from_utf8_lossy(&self.logged_since(offset).unwrap_or_default()).into_owned();
        let lines: Vec<&str> = text.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
        lines[lines.len().saturating_sub(10)..].join("\n")
    }

    /// Shortens the log in place, since tmux keeps appending to this very file.
    pub(super) fn trim_log(&self) -> io::Result<()> {
        if self.log_size() <= LOG_LIMIT {
            return Ok(());
        }
        let (kept, mut log) = (self.logged_since(0)?, self.open_log()?);
        log.set_len(0).and_then(|()| log.write_all(&kept))
    }
}
