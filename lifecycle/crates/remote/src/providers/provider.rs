//! The trait that every provider implements.

use std::time::Duration;

use anyhow::{Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use palisade_http::{Client, Retry};
use palisade_system::display::quoted;

use super::capability::Capability;
use super::machine::{Machine, MachineSpec, MachineStatus};
use super::port::ProtectedPort;
use crate::UsageError;
use crate::matrix::{HTTPS_ROW, SSH_ROW};
use crate::row_result::{RowResult, Status};
use crate::streams::Streams;

/// The time limit for one command. Some providers cut a longer call off.
pub(super) const EXEC_LIMIT: Duration = Duration::from_secs(120);

/// The most bytes that, in base64, fit one argument of a program and one request of any provider.
pub(super) const INLINE_UPLOAD_LIMIT: usize = 45 * 1024;

/// Where the hosting matrix leaves a web server.
const WEB_PORT: u16 = 8000;

/// A method for one of the [missing capabilities](Provider::missing_capabilities) returns an error.
pub trait Provider {
    fn name(&self) -> &str;

    fn missing_capabilities(&self) -> Vec<Capability>;

    /// Whether the account works. It creates nothing.
    fn preflight(&self) -> Result<()>;

    /// The id that `create` will give, where that is known beforehand.
    fn planned_id(&self, _order: &MachineSpec) -> Result<Option<String>> {
        Ok(None)
    }

    /// Returns as soon as the machine has an id.
    fn create(&self, spec: &MachineSpec) -> Result<Machine>;

    fn await_boot(&self, _id: &str) -> Result<()> {
        Ok(())
    }

    /// Runs `script` in a shell, with no input, at most once.
    fn exec(&self, id: &str, script: &str, streams: Streams) -> Result<i32>;

    /// A machine that is definitely not there counts as destroyed. A paused one is not resumed for it.
    fn destroy(&self, id: &str) -> Result<()>;

    /// The machines that have the tag of `spec`.
    fn list(&self, spec: &MachineSpec) -> Result<Vec<Machine>>;

    fn count(&self, spec: &MachineSpec) -> Result<usize> {
        Ok(self.list(spec)?.len())
    }

    fn probe(&self, _id: &str) -> Result<MachineStatus> {
        Err(self.unsupported(Capability::Probe))
    }

    /// Gives `Paused` or `Gone`.
    fn pause(&self, _id: &str) -> Result<MachineStatus> {
        Err(self.unsupported(Capability::Pause))
    }

    /// Returns when the machine runs, whether or not it was paused.
    fn resume(&self, _id: &str, _seconds: Option<u32>) -> Result<()> {
        Err(self.unsupported(Capability::Pause))
    }

    /// Whether the provider destroys the machine, and does not pause it, when its time is up.
    fn is_destroyed_on_timeout(&self, _id: &str) -> Result<bool> {
        Ok(false)
    }

    fn keep_alive(&self, _id: &str) -> Result<()> {
        Err(self.unsupported(Capability::KeepAlive))
    }

    fn protected_port(&self, _id: &str, _port: u16) -> Result<ProtectedPort> {
        Err(self.unsupported(Capability::ProtectedPort))
    }

    fn restart(&self, _id: &str) -> Result<()> {
        Err(self.unsupported(Capability::Restart))
    }

    /// The most that [`Self::write_file`] takes.
    fn largest_file(&self) -> usize {
        INLINE_UPLOAD_LIMIT
    }

    /// Whether what [`Self::write_file`] sends shows in a program's arguments.
    fn uploads_in_commands(&self) -> bool {
        self.largest_file() == INLINE_UPLOAD_LIMIT
    }

    fn write_file(&self, id: &str, path: &str, content: &[u8]) -> Result<()> {
        self.shell(id, &inline_upload_script(path, content)).map(drop)
    }

    fn ssh_row(&self, _id: &str) -> Result<RowResult> {
        Ok(skipped_row(SSH_ROW))
    }

    fn https_row(&self, id: &str) -> Result<RowResult> {
        if self.missing_capabilities().contains(&Capability::ProtectedPort) {
            return Ok(skipped_row(HTTPS_ROW));
        }
        let request = self.protected_port(id, WEB_PORT)?.request(&[])?;
        let status = Client::new()?.send_with_retry(&request, Retry::Idempotent)?.status;
        Ok(RowResult::new(HTTPS_ROW, Status::of(status == 200), format!("HTTP {status} with the port's token")))
    }

    /// What a short script printed, if it succeeded.
    fn shell(&self, id: &str, script: &str) -> Result<String> {
        Ok(Streams::capture(EXEC_LIMIT, |streams| self.exec(id, script, streams))?.success()?)
    }

    fn require(&self, capability: Capability) -> Result<()> {
        if self.missing_capabilities().contains(&capability) { Err(self.unsupported(capability)) } else { Ok(()) }
    }

    /// Refuses a spec with an option that this provider would ignore.
    fn validate(&self, spec: &MachineSpec) -> Result<()> {
        let options = [
            (Capability::Image, spec.image.is_some()),
            (Capability::Size, spec.size.is_some()),
            (Capability::Lifetime, spec.seconds.is_some()),
        ];
        let mut requested = options.into_iter().filter(|(_, is_requested)| *is_requested);
        requested
            .try_for_each(|(capability, _)| self.require(capability))
            .map_err(|error| UsageError(error.to_string()).into())
    }

    fn unsupported(&self, capability: Capability) -> anyhow::Error {
        anyhow!("{} cannot {}", self.name(), capability.description())
    }
}

pub(super) fn inline_upload_script(path: &str, content: &[u8]) -> String {
    format!("echo '{}' | base64 -d > {}", BASE64_STANDARD.encode(content), quoted(path))
}

pub(super) fn skipped_row(row: &str) -> RowResult {
    RowResult::new(row, Status::Skipped, "no adapter hook")
}
