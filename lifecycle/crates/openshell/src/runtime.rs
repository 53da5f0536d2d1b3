//! The runtime's traits, for sandboxes that OpenShell holds.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::process::ExitStatus;

use anyhow::{Context, Result, anyhow, bail, ensure};
use palisade_access::secrets::Store;
use palisade_access::settings;
use palisade_policies::settings::{Runtime as RuntimeId, Settings};
use palisade_process::Process;
use palisade_sandbox::long_lived::{SandboxEntry, SandboxLock, Status, remove_folder};
use palisade_sandbox::runtime::{
    Allowlist, Change, Edit, Inside, InstallOptions, Installed, Lifecycle, NameTest, ProgramFailed, Questions, Runtime,
    Sandbox, Shell, View,
};
use palisade_sandbox::support::Support;
use palisade_sandbox::verify::check::Check;
use palisade_system::disk::{self, write_if_changed};
use palisade_system::host::Host;
use palisade_system::operator::Operator;
use palisade_system::sandbox_paths::{HOME, or_best_shell};
use palisade_system::untrusted_output;

use crate::cli;
use crate::request::{CreateRequest, SUPPORT};

/// The policy that OpenShell last took. It also marks the entry as this runtime's.
const POLICY_FILE: &str = "openshell-policy.yaml";
const CREATED_FILE: &str = "openshell.json";
const NAME_LIMIT: usize = 19;
const IDLE: [&str; 3] = ["sh", "-c", "while :; do sleep 3600; done"];

struct OpenShellSandbox(SandboxEntry);

pub struct OpenShell;

impl Runtime for OpenShell {
    fn id(&self) -> RuntimeId {
        RuntimeId::Openshell
    }

    fn support(&self) -> &'static Support {
        &SUPPORT
    }

    fn install_options(&self) -> InstallOptions {
        InstallOptions { questions: Questions::Never, takes_linux_binary: false }
    }

    fn connect(&self) -> Result<()> {
        cli::require_gateway()
    }

    fn open(&self, entry: &SandboxEntry, _: Operator) -> Result<Option<Box<dyn Sandbox>>> {
        Ok(OpenShellSandbox::of(entry).map(|sandbox| Box::new(sandbox) as _))
    }

    /// OpenShell keeps the home, and no setting of ours moves it.
    fn has_started(&self, _: &SandboxEntry) -> Result<bool> {
        Ok(false)
    }

    fn names_in_use(&self, _: &Settings) -> Result<NameTest> {
        Ok(Box::new(|name| cli::status(name).is_ok_and(|status| status != Status::Absent)))
    }

    fn install(&self, entry: &SandboxEntry, host: &Host, change: Change, lock: &SandboxLock) -> Result<Installed> {
        let details = vec!["Its boundary is OpenShell's. The guard is not in it, so no command is judged".into()];
        Ok(Installed { egress: Some(install(entry, host, change.edit, lock)?.egress), details })
    }
}

/// Creates the sandbox, or gives one that exists its new policy. The settings are stored only if that works.
fn install(entry: &SandboxEntry, host: &Host, edit: Edit, _: &SandboxLock) -> Result<CreateRequest> {
    let (name, sandbox, is_new) = (&entry.name, OpenShellSandbox(entry.clone()), !entry.exists());
    let text = settings::changed(&entry.settings_file(), edit)?;
    let request = CreateRequest::of(entry, toml::from_str(&text)?, host)?;
    let store = || disk::write(&entry.settings_file(), text.as_bytes(), 0o644);
    if cli::status(name)? != Status::Absent {
        ensure!(
            !is_new,
            "OpenShell has a sandbox named {name} that is not Palisade's; choose another name with --name"
        );
        ensure!(
            request.matches(sandbox.created_with()?),
            "the sandbox exists, and only its hosts and request rules can change; for another image or environment, \
             first: palisade destroy {name}"
        );
        return sandbox.set_policy(&request).and_then(|()| store()).map(|()| request);
    }
    ensure!(
        name.as_str().len() <= NAME_LIMIT && !name.as_str().contains("--") && !name.as_str().ends_with('-'),
        "OpenShell takes a name of up to {NAME_LIMIT} characters, with no `--` and no dash at the end; \
         choose another with --name"
    );
    disk::private_directory(entry.folder.clone())?;
    // A new entry is stored first, so that `destroy` finds a sandbox whose creation was killed. Nothing that could
    // fail follows the creation, or the entry would be removed from under its sandbox.
    let outcome = if is_new {
        store().and_then(|()| sandbox.create(&request))
    } else {
        sandbox.create(&request).and_then(|()| store())
    };
    if outcome.is_err() && is_new {
        remove_folder(entry, host.operator)?;
    }
    outcome.map(|()| request)
}

impl OpenShellSandbox {
    pub(crate) fn of(entry: &SandboxEntry) -> Option<Self> {
        let is_ours = entry.generated().join(POLICY_FILE).exists()
            || entry.own_settings().is_ok_and(|own| own.runtime == Some(RuntimeId::Openshell));
        is_ours.then(|| Self(entry.clone()))
    }

    fn name(&self) -> &str {
        self.0.name.as_str()
    }

    fn created_with(&self) -> Result<Option<Vec<String>>> {
        disk::read_json(&self.0.generated().join(CREATED_FILE))
    }

    fn record(&self, request: &CreateRequest) -> Result<()> {
        write_if_changed(&self.0.generated().join(POLICY_FILE), &request.policy)?;
        self.0.proxy_dirs().write(&request.egress)
    }

    fn create(&self, request: &CreateRequest) -> Result<()> {
        self.record(request)?;
        disk::write_json(&self.0.generated().join(CREATED_FILE), &request.create_arguments)?;
        let mut create = cli::command(&["sandbox", "create", "--name", self.name()])?;
        create.args(&request.create_arguments).arg("--policy").arg(self.0.generated().join(POLICY_FILE));
        // Where the package registries are. A later preset's address reaches only a new sandbox.
        for (name, value) in &request.egress.environment {
            create.arg("--env").arg(format!("{name}={value}"));
        }
        create.args(["--detach", "--"]).args(IDLE);
        let status = untrusted_output::capture_showing_errors(create, "")?.0;
        let advice = format!("to see whether a sandbox was left behind: openshell sandbox get {}", self.name());
        ensure!(
            status.success(),
            ProgramFailed { status, message: format!("OpenShell did not create the sandbox ({status}); {advice}") }
        );
        Ok(())
    }

    fn set_policy(&self, request: &CreateRequest) -> Result<()> {
        let next = tempfile::Builder::new().suffix(".yaml").tempfile()?;
        next.as_file().write_all(request.policy.as_bytes())?;
        cli::ask(&["policy", "set", self.name(), "--policy", &next.path().to_string_lossy(), "--wait"])?;
        self.record(request)
    }

    /// In `commands`, `NAME` stands for the sandbox's.
    pub(crate) fn refusal(&self, commands: &str) -> anyhow::Error {
        anyhow!("{} is managed by OpenShell; run: {}", self.name(), commands.replace("NAME", self.name()))
    }
}

impl Sandbox for OpenShellSandbox {
    fn entry(&self) -> &SandboxEntry {
        &self.0
    }

    fn runtime(&self) -> &'static dyn Runtime {
        &OpenShell
    }

    fn status(&self) -> Status {
        cli::status(&self.0.name).unwrap_or(Status::Unknown)
    }

    fn shell(&self, host: &Host, shell: &Shell) -> Result<ExitStatus> {
        ensure!(!shell.as_root, "OpenShell runs nothing as root; put what you need in the image");
        self.ensure_running(host)?;
        if !Store::at(&self.0.folder, host.operator).read()?.secrets.is_empty() {
            host.operator.notify(
                "the sandbox's secrets are left out, since openshell takes environment variables only as arguments, \
                 which other users can read",
            );
        }
        let mut exec = cli::command(&["sandbox", "exec", "-n", self.name()])?;
        exec.args((io::stdin().is_terminal() && io::stdout().is_terminal()).then_some("--tty"));
        Err(Process::new(exec.args(["--workdir", HOME, "--"]).args(or_best_shell(shell.command))).exec())
            .context("cannot run openshell")
    }

    fn show(&self, view: View, _: &[OsString]) -> Result<ExitStatus> {
        Err(self.refusal(match view {
            View::Logs { .. } => "openshell logs NAME",
            View::Containers => "openshell sandbox get NAME",
            View::ComposeFile => "openshell policy get NAME",
        }))
    }

    /// Its lists are ours, although the proxy that applies them is not.
    fn allowlist(&self) -> Result<&dyn Allowlist> {
        Ok(self)
    }

    fn inside(&self) -> Result<&dyn Inside> {
        bail!(
            "{0} runs on OpenShell, where palisade is not installed; work in it by hand: palisade shell {0}",
            self.name()
        )
    }

    fn verify(&self, _: &Host) -> Result<Vec<Check>> {
        Err(self.refusal("openshell policy get NAME")).context("Palisade's probes cannot run there")
    }
}

impl Lifecycle for OpenShellSandbox {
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

    fn pending_changes(&self, host: &Host) -> Result<Vec<String>> {
        let (name, request) = (self.name(), CreateRequest::of(&self.0, self.0.own_settings()?, host)?);
        if std::fs::read_to_string(self.0.generated().join(POLICY_FILE)).ok().as_ref() != Some(&request.policy) {
            host.operator.notify(format_args!(
                "{name} runs with an older policy; to apply yours: palisade egress reload {name}"
            ));
        }
        if !request.matches(self.created_with()?) {
            host.operator.notify(format_args!(
                "{name} keeps the image and environment that it was created with; recreate it to apply your changes"
            ));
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

    fn upgrade(&self, _: &Host, _: Change, _: &SandboxLock) -> Result<String> {
        Err(self.refusal("palisade destroy NAME && palisade sandbox install openshell --name NAME --image REF"))
    }

    fn describe_resources(&self) -> Result<String> {
        Ok("its sandbox in OpenShell".into())
    }

    fn destroy(&self, host: &Host, arguments: &[OsString]) -> Result<()> {
        ensure!(arguments.is_empty(), "an OpenShell sandbox takes no further arguments");
        let _lock = self.0.lock(host.operator)?;
        if cli::status(&self.0.name)? != Status::Absent {
            cli::ask(&["sandbox", "delete", self.name()])?;
        }
        remove_folder(&self.0, host.operator)
    }
}

impl Allowlist for OpenShellSandbox {
    fn reload(&self, host: &Host, _: &SandboxLock) -> Result<bool> {
        self.set_policy(&CreateRequest::of(&self.0, self.0.own_settings()?, host)?).map(|()| true)
    }

    fn fetch_log(&self) -> Result<()> {
        Err(self.refusal("openshell logs NAME")).context("Palisade has no log of what it reached")
    }
}
