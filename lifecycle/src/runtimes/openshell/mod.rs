//! A long-lived sandbox that NVIDIA OpenShell holds. Its boundary is OpenShell's own: none of ours is in it.

mod cli;
mod plan;
mod policy;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitStatus;

use anyhow::{Context, Result, anyhow, bail, ensure};
use palisade_access::secrets::Store;
use palisade_access::settings;
use palisade_policies::settings::Runtime;
use palisade_process::Process;
use palisade_system::disk::{self, write_if_changed};
use palisade_system::host::Host;
use palisade_system::hostile;
use palisade_system::sandbox_paths::{HOME, or_best_shell};
use palisade_system::state::StateHome;
use palisade_system::terminal::say;

pub(crate) use self::cli::require_gateway;
use self::plan::Plan;
use super::{Edit, LongLived, take_turn};
use crate::sandboxes::{Name, SandboxEntry, SandboxLock, Status, remove_folder};
use crate::verify::Check;

pub(crate) const RUNTIME: &str = "openshell";

/// The policy that OpenShell last took. It also marks the entry as this runtime's.
const POLICY_FILE: &str = "openshell-policy.yaml";
const CREATED_FILE: &str = "openshell.json";
const IDLE: [&str; 3] = ["sh", "-c", "while :; do sleep 3600; done"];

pub(crate) struct OnOpenShell(SandboxEntry);

#[derive(Debug, thiserror::Error)]
#[error("OpenShell did not create the sandbox ({0}); to see whether it left one behind: openshell sandbox get {1}")]
pub(crate) struct NotCreated(pub(crate) ExitStatus, String);

/// Whether OpenShell has a sandbox of that name, whoever made it.
pub(crate) fn is_taken(name: &Name) -> bool {
    cli::status(name).is_ok_and(|status| status != Status::Absent)
}

/// Creates the sandbox, or gives one that exists its new policy. The settings are stored only if that works.
pub(crate) fn install(entry: &SandboxEntry, host: &Host, edit: Edit, _: &SandboxLock) -> Result<Plan> {
    let (name, sandbox, is_new) = (&entry.name, OnOpenShell(entry.clone()), !entry.exists());
    let text = settings::changed(&entry.settings_file(), edit)?;
    let plan = Plan::of(entry, toml::from_str(&text)?, &host.state)?;
    let store = || disk::write(&entry.settings_file(), text.as_bytes(), 0o644);
    if cli::status(name)? != Status::Absent {
        ensure!(
            !is_new,
            "OpenShell has a sandbox named {name} that is not Palisade's; choose another name with --name"
        );
        ensure!(
            sandbox.created_with()?.as_ref() == Some(&plan.fixed),
            "only its hosts and request rules can change; for another image or variables: palisade destroy {name}"
        );
        return sandbox.set_policy(&plan).and_then(|()| store()).map(|()| plan);
    }
    disk::private_directory(entry.folder.clone())?;
    // A new entry is stored first, so that `destroy` finds a sandbox whose creation was killed. Nothing that could
    // fail follows the creation, or the entry would be removed from under its sandbox.
    let outcome = if is_new {
        store().and_then(|()| sandbox.create(&plan))
    } else {
        sandbox.create(&plan).and_then(|()| store())
    };
    if outcome.is_err() && is_new {
        remove_folder(entry)?;
    }
    outcome.map(|()| plan)
}

impl OnOpenShell {
    pub(crate) fn of(entry: &SandboxEntry) -> Option<Self> {
        let is_ours = entry.generated().join(POLICY_FILE).exists()
            || entry.own_settings().is_ok_and(|own| own.runtime == Some(Runtime::Openshell));
        is_ours.then(|| Self(entry.clone()))
    }

    fn name(&self) -> &str {
        self.0.name.as_str()
    }

    fn created_with(&self) -> Result<Option<Vec<String>>> {
        disk::read_json(&self.0.generated().join(CREATED_FILE))
    }

    fn record(&self, plan: &Plan) -> Result<()> {
        write_if_changed(&self.0.generated().join(POLICY_FILE), &plan.policy)?;
        self.0.proxy_dirs().write(&plan.egress)
    }

    fn create(&self, plan: &Plan) -> Result<()> {
        self.record(plan)?;
        disk::write_json(&self.0.generated().join(CREATED_FILE), &plan.fixed)?;
        let mut create = cli::command(&["sandbox", "create", "--name", self.name()])?;
        create.args(&plan.fixed).arg("--policy").arg(self.0.generated().join(POLICY_FILE));
        // Where the package registries are. A later preset's address reaches only a new sandbox.
        for (name, value) in &plan.egress.environment {
            create.arg("--env").arg(format!("{name}={value}"));
        }
        create.args(["--detach", "--"]).args(IDLE);
        let status = hostile::converse(create, "")?.0;
        if status.success() { Ok(()) } else { Err(NotCreated(status, self.name().into()).into()) }
    }

    fn set_policy(&self, plan: &Plan) -> Result<()> {
        let next = tempfile::Builder::new().suffix(".yaml").tempfile()?;
        next.as_file().write_all(plan.policy.as_bytes())?;
        cli::ask(&["policy", "set", self.name(), "--policy", &next.path().to_string_lossy(), "--wait"])?;
        self.record(plan)
    }

    /// In `commands`, `NAME` stands for the sandbox's.
    pub(crate) fn refusal(&self, commands: &str) -> anyhow::Error {
        anyhow!("{} is OpenShell's to manage; run: {}", self.name(), commands.replace("NAME", self.name()))
    }
}

impl LongLived for OnOpenShell {
    fn entry(&self) -> &SandboxEntry {
        &self.0
    }

    fn runtime(&self) -> String {
        RUNTIME.into()
    }

    fn require_runtime(&self) -> Result<()> {
        cli::require_gateway()
    }

    fn status(&self) -> Status {
        cli::status(&self.0.name).unwrap_or(Status::Unknown)
    }

    fn ensure_running(&self, _: &Host) -> Result<bool> {
        match cli::status(&self.0.name)? {
            Status::Ready => Ok(false),
            Status::Stopped => Err(self.refusal("openshell sandbox start NAME")),
            Status::Absent => {
                bail!("OpenShell has no {0}; make it again: palisade sandbox install openshell --name {0}", self.name())
            }
            status => bail!("{0} is not ready, but {status}; see: openshell sandbox get {0}", self.name()),
        }
    }

    fn review(&self, host: &Host) -> Result<Vec<String>> {
        let (name, plan) = (self.name(), Plan::of(&self.0, self.0.own_settings()?, &host.state)?);
        if std::fs::read_to_string(self.0.generated().join(POLICY_FILE)).ok().as_ref() != Some(&plan.policy) {
            say(format_args!("{name} runs with an older policy; to apply yours: palisade egress reload {name}"));
        }
        if self.created_with()? != Some(plan.fixed) {
            say(format_args!("{name} has the image and variables that it was made with; only a new one gets yours"));
        }
        // The caller's remedy, a restart, is not this runtime's.
        Ok(Vec::new())
    }

    fn stop(&self, _: &Host, _: &[OsString]) -> Result<()> {
        Err(self.refusal("openshell sandbox stop NAME"))
    }

    fn restart(&self, _: &Host, _: &[OsString]) -> Result<()> {
        Err(self.refusal("openshell sandbox stop NAME && openshell sandbox start NAME"))
    }

    fn upgrade(&self, _: &Host, _: Edit, _: Option<PathBuf>, _: &SandboxLock) -> Result<String> {
        Err(self.refusal("palisade destroy NAME && palisade sandbox install openshell --name NAME --image REF"))
    }

    fn belongings(&self) -> Result<String> {
        Ok("its sandbox in OpenShell".into())
    }

    fn destroy(&self, _: &Host, arguments: &[OsString]) -> Result<()> {
        ensure!(arguments.is_empty(), "an OpenShell sandbox takes no further arguments");
        let _lock = take_turn(&self.0)?;
        if cli::status(&self.0.name)? != Status::Absent {
            cli::ask(&["sandbox", "delete", self.name()])?;
        }
        remove_folder(&self.0)
    }

    fn shell(&self, host: &Host, command: &[OsString], as_root: bool) -> Result<ExitStatus> {
        ensure!(!as_root, "OpenShell runs nothing as root; put what you need in the image");
        self.ensure_running(host)?;
        if !Store::at(&self.0.folder, host.operator).read()?.secrets.is_empty() {
            say(
                "its secrets are left out, since openshell takes a variable only as an argument, which others can read",
            );
        }
        let mut exec = cli::command(&["sandbox", "exec", "-n", self.name()])?;
        exec.args((io::stdin().is_terminal() && io::stdout().is_terminal()).then_some("--tty"));
        Err(Process::new(exec.args(["--workdir", HOME, "--"]).args(or_best_shell(command))).exec())
            .context("cannot run openshell")
    }

    fn run_inside(&self, _: &Host, _: &[String], _: &str) -> Result<(ExitStatus, String)> {
        bail!(
            "{0} runs on OpenShell, which is not given this program; work in it by hand: palisade shell {0}",
            self.name()
        )
    }

    fn logs(&self, _: bool, _: &[OsString]) -> Result<ExitStatus> {
        Err(self.refusal("openshell logs NAME"))
    }

    fn ps(&self, _: &[OsString]) -> Result<ExitStatus> {
        Err(self.refusal("openshell sandbox get NAME"))
    }

    fn verify(&self, _: &Host) -> Result<Vec<Check>> {
        Err(self.refusal("openshell policy get NAME")).context("our probes cannot run there")
    }

    /// Its lists are ours, although the proxy that applies them is not.
    fn require_proxy(&self) -> Result<()> {
        Ok(())
    }

    fn reload_lists(&self, state: &StateHome, _: &SandboxLock) -> Result<bool> {
        self.set_policy(&Plan::of(&self.0, self.0.own_settings()?, state)?).map(|()| true)
    }

    fn fetch_egress_log(&self) -> Result<()> {
        Err(self.refusal("openshell logs NAME")).context("Palisade has no log of what it reached")
    }
}
