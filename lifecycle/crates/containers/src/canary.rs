//! Starts the listener that `verify` aims at, in a container of our own.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use anyhow::{Context, Result, bail};
use palisade_process::Process;
use palisade_sandbox::hardening::Hardening;
use palisade_sandbox::verify::container::CANARY_VERB;
use palisade_sandbox::verify::container::canary::CanaryAddress;

use crate::engine::Engine;

/// It lives until its input is closed, so it ends with us.
pub(crate) struct Canary {
    process: Child,
    pub place: CanaryAddress,
}

impl Canary {
    pub(crate) fn start(engine: Engine, image: &str, network: &str) -> Result<Self> {
        let mut run = engine.container("run", Hardening::READ_ONLY)?;
        run.args(["--rm", "--interactive", &format!("--network={network}"), image, CANARY_VERB]);
        let mut process =
            Process::new(run.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped())).spawn()?;
        let mut line = String::new();
        BufReader::new(process.stdout.take().context("no output")?).read_line(&mut line)?;
        match serde_json::from_str(&line) {
            Ok(place) => Ok(Self { process, place }),
            Err(_) => {
                let said = process.wait_with_output()?.stderr;
                bail!(
                    "cannot start a test container on the network {network}: {}",
                    String::from_utf8_lossy(&said).trim()
                )
            }
        }
    }
}

impl Drop for Canary {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.process.wait();
    }
}
