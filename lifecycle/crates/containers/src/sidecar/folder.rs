//! The folder through which the host and a sidecar speak, so that neither has to stay for the other.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use palisade_broker::BrokerConfig;
use palisade_sandbox::user::User;
use palisade_system::disk;
use palisade_system::operator::Operator;
use palisade_system::sandbox_paths::BROKER_SOCKETS;
use serde::{Deserialize, Serialize};

use crate::compose::Mount;

/// Where the sidecar has it.
pub(super) const INSIDE: &str = "/run/palisade/sidecar";
pub(super) const SOCKET: &str = "broker";
const ORDER: &str = "order.json";
/// Locked for as long as the sidecar runs.
const ALIVE: &str = "alive";
const READY: &str = "ready";
const FINISHED: &str = "finished";
/// One JSON string a line.
const NOTICES: &str = "notices";
/// How many bytes of those the operator has been shown.
const SHOWN: &str = "shown.json";
/// Completing the log copies what the sandbox has just written.
const FINISH_TIME: Duration = Duration::from_secs(120);

/// What a sidecar is to do. The paths are its own.
#[derive(Deserialize, Serialize)]
pub(super) struct Order {
    pub(super) config: BrokerConfig,
    /// The device and inode of each of the project's roots.
    pub(super) roots: Vec<(u64, u64)>,
    /// The sandbox's first process, by its number on the host.
    pub(super) init: i32,
    pub(super) user: User,
    /// Whose the state home is.
    pub(super) operator: User,
    /// A long-lived sandbox's.
    pub(super) name: Option<String>,
}

#[derive(Clone)]
pub(crate) struct SidecarFolder(pub(crate) PathBuf);

impl SidecarFolder {
    /// The only part that the sandbox sees.
    pub(super) fn sockets(&self) -> PathBuf {
        self.0.join("sockets")
    }

    pub(crate) fn sandbox_mount(&self) -> Mount {
        Mount::bind(self.sockets(), BROKER_SOCKETS)
    }

    /// Before the sandbox starts. It removes what an earlier sidecar left.
    pub(crate) fn prepare(&self) -> Result<()> {
        ensure!(!self.is_alive(), "the sandbox's last broker still runs");
        disk::remove_tree(&self.0).or_else(|error| if self.0.exists() { Err(error) } else { Ok(()) })?;
        Ok(fs_err::set_permissions(disk::private_directory(self.sockets())?, PermissionsExt::from_mode(0o755))?)
    }

    pub(super) fn order_file(&self) -> PathBuf {
        self.0.join(ORDER)
    }

    pub(super) fn stay_alive(&self) -> Result<File> {
        disk::lock(&self.0.join(ALIVE))
    }

    pub(crate) fn is_alive(&self) -> bool {
        disk::is_locked(File::open(self.0.join(ALIVE)), disk::Lock::Exclusive)
    }

    pub(super) fn set_ready(&self) -> io::Result<()> {
        File::create(self.0.join(READY)).map(drop)
    }

    pub(super) fn was_ready(&self) -> bool {
        self.0.join(READY).exists()
    }

    pub(super) fn set_finished(&self) -> io::Result<()> {
        File::create(self.0.join(FINISHED)).map(drop)
    }

    /// Whether the sidecar ended before its sandbox did.
    pub(crate) fn has_died(&self) -> bool {
        self.was_ready() && !self.is_alive() && !self.0.join(FINISHED).exists()
    }

    /// Call once nothing of the sandbox runs. It passes on the last notices.
    pub(crate) fn await_end(&self, operator: Operator) -> Result<()> {
        let start = Instant::now();
        while self.is_alive() {
            ensure!(start.elapsed() < FINISH_TIME, "the broker is still completing the journal; try again later");
            thread::sleep(Duration::from_millis(2));
        }
        operator.notify_each(self.take_notices());
        Ok(())
    }

    pub(super) fn add_notice(&self, notice: &str) -> io::Result<()> {
        let line = serde_json::to_string(notice)? + "\n";
        File::options().create(true).append(true).open(self.0.join(NOTICES))?.write_all(line.as_bytes())
    }

    /// Those that no command has shown yet.
    pub(crate) fn take_notices(&self) -> Vec<String> {
        let Ok(all) = fs::read_to_string(self.0.join(NOTICES)) else { return Vec::new() };
        let shown: usize = disk::read_json(&self.0.join(SHOWN)).ok().flatten().unwrap_or(0);
        let whole = all.rfind('\n').map_or(0, |end| end + 1);
        let new = all.get(shown..whole).unwrap_or_default();
        // On a full disk they are shown again.
        let _ = (!new.is_empty()).then(|| disk::write_json(&self.0.join(SHOWN), &whole));
        new.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}
