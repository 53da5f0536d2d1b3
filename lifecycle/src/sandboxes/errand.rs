//! Has this program do something inside a sandbox, and treats what comes back as hostile.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::process::{ExitStatus, Stdio};
use std::thread;

use anyhow::{Context, Result};

use super::shell::inheritable;
use super::{Sandbox, checkout, copy_printable};
use crate::containers::HOME;
use crate::host::Host;
use crate::plan::managed::PROGRAM;

const ANSWER_LIMIT: u64 = 1 << 20;

impl Sandbox {
    /// Runs `palisade WORDS` as the user of a running sandbox, without its stored secrets. Gives the output.
    pub(crate) fn errand(&self, host: &Host, words: &[String], input: &str) -> Result<(ExitStatus, String)> {
        let applied = self.applied()?;
        let variables = inheritable(&self.entry.station().variables()?.into_iter().collect())?;
        let mut exec = self.engine.command()?;
        exec.args(["exec", "--interactive", "--workdir", HOME]);
        exec.arg(format!("--env-file=/dev/fd/{}", variables.as_raw_fd())).args([&applied.container, PROGRAM]);
        let ((source, mut feed), (output, to_output), (errors, to_errors)) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let started = exec.args(words).stdin(Stdio::from(source)).stdout(to_output).stderr(to_errors).spawn();
        let mut child = started.with_context(|| format!("cannot run {}", self.engine.kind))?;
        drop(exec);
        let mut answer = Vec::new();
        thread::scope(|scope| {
            scope.spawn(move || feed.write_all(input.as_bytes()));
            scope.spawn(|| copy_printable(errors, io::stderr()));
            output.take(ANSWER_LIMIT).read_to_end(&mut answer)
        })?;
        let status = child.wait()?;
        if applied.checkout.is_some() {
            checkout::audit(host, &self.entry, &applied)?;
        }
        Ok((status, String::from_utf8_lossy(&answer).into_owned()))
    }
}
