//! The verbs, for a sandbox that is a Compose project.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitStatus;

use anyhow::{Result, ensure};
use palisade_policies::hosts::Entry;
use palisade_system::host::Host;
use palisade_system::state::StateHome;
use palisade_system::terminal::say;

use super::apply::{Change, apply_to_existing};
use super::{Sandbox, checkout, verify};
use crate::containers::Engine;
use crate::containers::image::{self, Freshness};
use crate::runtimes::{Edit, LongLived, take_turn};
use crate::sandboxes::{SandboxEntry, SandboxLock, Status};
use crate::verify::Check;

pub(crate) struct OnCompose(pub(crate) Sandbox);

impl OnCompose {
    /// Arguments such as `--timeout` are for the step that stops the containers. What is left of the verb follows.
    fn first_apply(&self, verb: &str, arguments: &[OsString]) -> Result<()> {
        let is_taken = arguments.is_empty() || self.0.pass_on(&[verb], arguments)?.success();
        ensure!(is_taken, "Compose did not take those arguments");
        Ok(())
    }
}

impl LongLived for OnCompose {
    fn entry(&self) -> &SandboxEntry {
        &self.0.entry
    }

    fn runtime(&self) -> String {
        self.0.engine.kind.to_string()
    }

    fn require_runtime(&self) -> Result<()> {
        Engine::connect(self.0.engine.kind).map(drop)
    }

    fn status(&self) -> Status {
        self.0.status()
    }

    fn ensure_running(&self, host: &Host) -> Result<bool> {
        self.0.ensure_running(host)
    }

    fn review(&self, host: &Host) -> Result<Vec<String>> {
        let applied = self.0.applied()?;
        checkout::audit(host, self.entry(), &applied)?;
        applied.pending(self.entry())
    }

    fn stop(&self, host: &Host, arguments: &[OsString]) -> Result<()> {
        let lock = take_turn(self.entry())?;
        self.first_apply("stop", arguments)?;
        self.0.stop(host, &lock)
    }

    fn restart(&self, host: &Host, arguments: &[OsString]) -> Result<()> {
        let lock = take_turn(self.entry())?;
        self.first_apply("stop", arguments)?;
        apply_to_existing(self.entry(), host, Change { restarts: true, ..Change::none() }, &lock).map(drop)
    }

    fn upgrade(&self, host: &Host, edit: Edit, binary: Option<PathBuf>, lock: &SandboxLock) -> Result<String> {
        let binary = Some(binary.map_or_else(std::env::current_exe, Ok)?);
        let change = Change { edit, binary, freshness: Freshness::Rebuilt, restarts: false };
        Ok(apply_to_existing(self.entry(), host, change, lock)?.applied.image)
    }

    fn belongings(&self) -> Result<String> {
        let volumes: String = self.0.volumes()?.iter().map(|volume| format!(", the volume {volume}")).collect();
        Ok(format!("its containers{volumes}"))
    }

    fn destroy(&self, host: &Host, arguments: &[OsString]) -> Result<()> {
        self.0.destroy(host, || self.first_apply("down", arguments))
    }

    fn shell(&self, host: &Host, command: &[OsString], as_root: bool) -> Result<ExitStatus> {
        self.0.shell(host, command, as_root)
    }

    fn run_inside(&self, host: &Host, words: &[String], input: &str) -> Result<(ExitStatus, String)> {
        self.0.run_inside(host, words, input)
    }

    fn logs(&self, follows: bool, arguments: &[OsString]) -> Result<ExitStatus> {
        self.0.pass_on(&["logs", "--no-color", "--follow"][..2 + usize::from(follows)], arguments)
    }

    fn ps(&self, arguments: &[OsString]) -> Result<ExitStatus> {
        self.0.pass_on(&["ps"], arguments)
    }

    fn verify(&self, host: &Host) -> Result<Vec<Check>> {
        if self.0.applied()?.proxy.is_none() {
            say("its egress is open, so it has no network boundary to probe");
        }
        verify::run(host, &self.0)
    }

    fn require_proxy(&self) -> Result<()> {
        self.0.require_proxy().map(drop)
    }

    fn reload_lists(&self, state: &StateHome, lock: &SandboxLock) -> Result<bool> {
        self.0.reload_lists(state, lock)
    }

    fn apt_mirrors(&self) -> Option<Vec<Entry>> {
        Some(self.0.applied().and_then(|applied| image::apt_mirrors(self.0.engine, &applied.image)).unwrap_or_default())
    }
}
