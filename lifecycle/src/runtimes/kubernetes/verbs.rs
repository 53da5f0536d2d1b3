//! The verbs, for a sandbox in a cluster.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitStatus;

use anyhow::{Context, Result, ensure};
use palisade_process::Process;
use palisade_system::host::Host;
use palisade_system::sandbox_paths::{PROGRAM, or_best_shell};
use palisade_system::state::StateHome;
use palisade_system::terminal::say;
use palisade_system::{crypto, display, hostile};

use super::inside::POD_VERB;
use super::manifests::{PROXY, SANDBOX, title};
use super::verify::Canary;
use super::{OnKubernetes, RUNTIME, Record, plan};
use crate::runtimes::{Edit, LongLived, take_turn};
use crate::sandboxes::credentials::ProxyCredentials;
use crate::sandboxes::variables::{Variables, users_variables};
use crate::sandboxes::{self, SandboxEntry, SandboxLock, SettingsLayers, Status, reach, seal};
use crate::verify::Check;

fn require_none(arguments: &[OsString]) -> Result<()> {
    ensure!(arguments.is_empty(), "on Kubernetes, only `logs` and `ps` take further arguments");
    Ok(())
}

impl OnKubernetes {
    /// Runs what follows as the sandbox's user, with `variables`.
    fn enter(&self, variables: &Variables, has_terminal: bool) -> Result<std::process::Command> {
        let exec = |flags| {
            let mut exec = self.cluster().exec(&self.naming().deployment(SANDBOX), SANDBOX, flags)?;
            exec.args([PROGRAM, POD_VERB]);
            anyhow::Ok(exec)
        };
        let mut enter = exec(if has_terminal { &["--tty"] } else { &[] })?;
        enter.arg("enter");
        if !variables.is_empty() {
            let (name, content) = (crypto::random_id(64)?, serde_json::to_vec(variables)?);
            hostile::ask(exec(&[])?.args(["stash", &name]), &content).context("cannot pass its variables in")?;
            enter.args(["--stash", &name]);
        }
        for name in ["TERM", "COLORTERM"].into_iter().filter(|_| has_terminal) {
            enter.args(std::env::var(name).map(|value| format!("--variable={name}={value}")));
        }
        enter.arg("--");
        Ok(enter)
    }

    fn pass_on(&self, verb: &[&str], arguments: &[OsString]) -> Result<ExitStatus> {
        let mut command = self.cluster().command()?;
        command.args(verb).arg(format!("--selector={}", self.naming().selector_of(&[SANDBOX, PROXY]))).args(arguments);
        hostile::show(command)
    }

    /// The settings that have changed since it passed.
    fn pending(&self) -> Result<Vec<String>> {
        let proven = Record::read(&self.entry)?.and_then(|record| record.proven).unwrap_or_default();
        Ok(seal::differences(&proven, &seal::of_settings(&SettingsLayers::of(&self.entry)?.load_trusted()?)?))
    }
}

impl LongLived for OnKubernetes {
    fn entry(&self) -> &SandboxEntry {
        &self.entry
    }

    fn runtime(&self) -> String {
        RUNTIME.into()
    }

    fn require_runtime(&self) -> Result<()> {
        self.cluster().command().map(drop)
    }

    fn status(&self) -> Status {
        self.present_status().unwrap_or(Status::Unknown)
    }

    fn ensure_running(&self, host: &Host) -> Result<bool> {
        let lock = take_turn(&self.entry)?;
        match self.present_status()? {
            Status::Ready => return Ok(false),
            // A proxy that is down is no reason to end what runs in the sandbox.
            Status::Starting | Status::Failed if self.is_proven()? && self.running_pod(SANDBOX)?.is_some() => {
                say(format_args!("its proxy is not ready; see: palisade ps {}", self.entry.name));
                return Ok(false);
            }
            _ => {}
        }
        self.change(host, &|_| Ok(()), false, &lock).map(|_| true)
    }

    fn review(&self, _: &Host) -> Result<Vec<String>> {
        self.pending()
    }

    fn stop(&self, _: &Host, arguments: &[OsString]) -> Result<()> {
        require_none(arguments)?;
        let _lock = take_turn(&self.entry)?;
        self.require_own_cluster()?;
        self.scale_down()
    }

    fn restart(&self, host: &Host, arguments: &[OsString]) -> Result<()> {
        require_none(arguments)?;
        self.change(host, &|_| Ok(()), true, &take_turn(&self.entry)?).map(drop)
    }

    fn upgrade(&self, host: &Host, edit: Edit, binary: Option<PathBuf>, lock: &SandboxLock) -> Result<String> {
        ensure!(binary.is_none(), "on Kubernetes, guard and proxy come from an image; name it with --proxy-image=REF");
        let plan = self.change(host, edit, true, lock)?;
        let [own, proxy] = plan::images(&plan.settings)?.map(|image| image.reference);
        Ok(format!("{own}, with the guard and proxy of {proxy}"))
    }

    fn belongings(&self) -> Result<String> {
        let claims = self.cluster().list("persistentvolumeclaims", &self.naming().selector())?;
        let own = claims.iter().filter(|claim| claim["metadata"]["name"].as_str() != self.adopted_claim().as_deref());
        let claims: String = own.map(|claim| format!(", {}", title(claim))).collect();
        Ok(format!("its pods in {} on {}{claims}", self.cluster().namespace, self.cluster().context))
    }

    fn destroy(&self, _: &Host, arguments: &[OsString]) -> Result<()> {
        require_none(arguments)?;
        let _lock = take_turn(&self.entry)?;
        ensure!(self.entry.folder.exists(), "{} was destroyed by another command", self.entry.name);
        let folder = display::path(&self.entry.folder);
        self.require_own_cluster()
            .and_then(|()| self.remove_from_cluster())
            .with_context(|| format!("it is not destroyed; if its cluster is gone for good, delete {folder}"))?;
        sandboxes::remove_folder(&self.entry)
    }

    fn shell(&self, host: &Host, command: &[OsString], as_root: bool) -> Result<ExitStatus> {
        ensure!(!as_root, "a restricted pod has no root; put what you need into its image");
        self.ensure_running(host)?;
        let passed = SettingsLayers::of(&self.entry)?.load_trusted()?.access.env;
        let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        let mut enter = self.enter(&users_variables(&self.entry, &passed, host)?, has_terminal)?;
        Err(Process::new(enter.args(or_best_shell(command))).exec()).context("cannot run kubectl")
    }

    fn run_inside(&self, _: &Host, words: &[String], input: &str) -> Result<(ExitStatus, String)> {
        let mut enter = self.enter(&self.entry.proxy_dirs().variables()?.into_iter().collect(), false)?;
        enter.arg(PROGRAM).args(words);
        hostile::converse(enter, input)
    }

    fn logs(&self, follows: bool, arguments: &[OsString]) -> Result<ExitStatus> {
        self.pass_on(&["logs", "--prefix", "--tail=-1", "--follow"][..3 + usize::from(follows)], arguments)
    }

    fn ps(&self, arguments: &[OsString]) -> Result<ExitStatus> {
        self.pass_on(&["get", "pods"], arguments)
    }

    fn verify(&self, _: &Host) -> Result<Vec<Check>> {
        drop(take_turn(&self.entry)?);
        self.present_status()?.require_ready(&self.entry.name)?;
        let settings = SettingsLayers::of(&self.entry)?.load_trusted()?;
        let changes = [("settings not applied", self.pending()?), ("objects changed", self.altered_supplies()?)];
        let mut checks = Canary::start(self, &settings)?.probe(&settings)?;
        if checks.iter().any(|check| !check.holds) {
            take_turn(&self.entry).and_then(|_lock| self.withdraw_proof())?;
            let name = &self.entry.name;
            say(format_args!("no shell opens until it passes; to end what runs in it now: palisade stop {name}"));
        }
        let changed = changes.into_iter().filter(|(_, names)| !names.is_empty());
        checks.push(Check::drift(&Vec::from_iter(
            changed.map(|(kind, it)| format!("{kind}: {}", display::some_of(&it, 5))),
        )));
        Ok(checks)
    }

    fn require_proxy(&self) -> Result<()> {
        Ok(())
    }

    fn reload_lists(&self, state: &StateHome, lock: &SandboxLock) -> Result<bool> {
        let name = &self.entry.name;
        let mut record = Record::read(&self.entry)?
            .with_context(|| format!("{name} has never been started: palisade start {name}"))?;
        let settings = SettingsLayers::of(&self.entry)?.load_trusted()?;
        let holder = ProxyCredentials::sandbox(&self.entry, state, lock);
        reach::reload(&holder, settings.access.clone(), &Default::default(), None, None)?;
        let is_running = self.send_supplies(&[PROXY])?;
        if let Some(proven) = &mut record.proven {
            seal::renew(proven, seal::of_settings(&settings)?, seal::is_reloaded);
        }
        record.write(&self.entry).map(|()| is_running)
    }

    fn fetch_egress_log(&self) -> Result<()> {
        self.copy_egress_log()
    }

    fn fetch_guard_log(&self) -> Result<()> {
        self.copy_guard_log()
    }

    fn send_credentials(&self, _: &SandboxLock) -> Result<()> {
        self.send_supplies(&[PROXY]).map(drop)
    }

    fn send_grants(&self, _: &SandboxLock) -> Result<()> {
        self.send_supplies(&[SANDBOX]).map(drop)
    }
}
