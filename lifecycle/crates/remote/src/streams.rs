//! Where the output of a command on a machine goes.

use std::io::Write;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use palisade_process::{Output, Process, shell_status};

/// Where a command's output goes, and how long it may take.
pub struct Streams<'a> {
    pub stdout: &'a mut dyn Write,
    pub stderr: &'a mut dyn Write,
    pub limit: Duration,
}

impl Streams<'_> {
    /// Keeps what `exec` prints. It gives the command's status.
    pub(crate) fn capture(limit: Duration, exec: impl FnOnce(Streams) -> Result<i32>) -> Result<Output> {
        Output::collect(Output::DEFAULT_LIMIT, |stdout, stderr| exec(Streams { stdout, stderr, limit }))
    }

    /// Runs a provider's own client, and gives the status that a shell would show.
    pub fn run(self, client: &mut Command, input: &[u8]) -> Result<i32> {
        Ok(shell_status(Process::new(client).input(input).timeout(self.limit).stream(self.stdout, self.stderr)?))
    }
}
