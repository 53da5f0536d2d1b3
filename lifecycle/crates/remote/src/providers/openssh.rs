//! The host's `ssh`, with prompts and every kind of forwarding turned off.

use std::process::Command;

use anyhow::{Context, Result};
use palisade_process::{Output, Process};
use palisade_system::display::quoted;
use palisade_system::programs::Programs;
use palisade_system::variables;

use super::Provider;
use super::arguments::safe_argument;
use super::provider::EXEC_LIMIT;
use crate::matrix::SSH_ROW;
use crate::row_result::{RowResult, Status};
use crate::streams::Streams;

const OPTIONS: [&str; 11] = [
    "BatchMode=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=15",
    "LogLevel=ERROR",
    "RequestTTY=no",
    "RemoteCommand=none",
    "ForwardAgent=no",
    "ForwardX11=no",
    "GSSAPIDelegateCredentials=no",
    "ClearAllForwardings=yes",
    // A shared connection would keep the forwardings of whoever opened it.
    "ControlPath=none",
];
pub(super) const UPLOAD_CHUNK_SIZE: usize = 16 * 1024 * 1024;
const UPLOAD_SECONDS: u64 = 600;

pub(super) enum HostKey {
    /// The operator's own settings and known hosts decide.
    Known,
    /// A provider's new machine: an unknown host key is accepted, and saved in our own known_hosts.
    AcceptNew {
        /// For a machine whose address will pass to another.
        alias: Option<String>,
    },
}

pub(super) struct SshTarget {
    pub(super) destination: String,
    pub(super) host_key: HostKey,
}

impl SshTarget {
    fn command(&self, line: &str) -> Result<Command> {
        let mut command = Programs::outside(&[]).command("ssh").context("install OpenSSH's client")?;
        if let Some(file) = variables::path("PALISADE_SSH_CONFIG") {
            command.arg("-F").arg(file);
        }
        command.args(OPTIONS.iter().flat_map(|option| ["-o", option]));
        if let HostKey::AcceptNew { alias } = &self.host_key {
            let file = crate::state_folder()?.join("known_hosts").display().to_string();
            let file = file.replace('\\', r"\\").replace('"', r#"\""#).replace('%', "%%");
            command.args([
                "-o",
                "StrictHostKeyChecking=accept-new",
                "-o",
                &format!(r#"UserKnownHostsFile="{file}" ~/.ssh/known_hosts"#),
            ]);
            if let Some(alias) = alias {
                command.args(["-o", &format!("HostKeyAlias={}", safe_argument("a machine's id", alias)?)]);
            }
        }
        // The brackets are those of an IPv6 address.
        safe_argument("an ssh destination", &self.destination.replace(['[', ']'], ""))?;
        command.args(["--", &self.destination, line]);
        Ok(command)
    }

    /// Gives `line` to the other side as it is.
    pub(super) fn ask(&self, line: &str, seconds: u64) -> Result<Output> {
        Ok(Process::new(self.command(line)?).timeout_secs(seconds).capture()?)
    }

    /// The script goes to `sh`, since zsh and other login shells read some of it differently.
    pub(super) fn run(&self, script: &str, input: &[u8], streams: Streams) -> Result<i32> {
        streams.run(&mut self.command(&format!("sh -c {}", quoted(script)))?, input)
    }

    pub(super) fn output(&self, script: &str) -> Result<String> {
        let output = Streams::capture(EXEC_LIMIT, |streams| self.run(script, &[], streams))?.success();
        output.with_context(|| format!("ssh {}", self.destination))
    }

    pub(super) fn write_file(&self, path: &str, content: &[u8]) -> Result<()> {
        let (script, limit) = (format!("cat > {}", quoted(path)), std::time::Duration::from_secs(UPLOAD_SECONDS));
        Streams::capture(limit, |streams| self.run(&script, content, streams))?.success()?;
        Ok(())
    }
}

/// For a provider whose every command is a new login.
pub(super) fn ssh_row(provider: &dyn Provider, id: &str) -> Result<RowResult> {
    provider.shell(id, "true").map(|_| RowResult::new(SSH_ROW, Status::Pass, "a new login works"))
}
