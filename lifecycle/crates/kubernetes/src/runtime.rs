//! The runtime's traits, for sandboxes in a cluster.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitStatus;

use anyhow::{Context, Result, bail, ensure};
use palisade_policies::settings::{Runtime as RuntimeId, Settings};
use palisade_process::Process;
use palisade_sandbox::long_lived::credentials::ProxyCredentials;
use palisade_sandbox::long_lived::variables::{Variables, users_variables};
use palisade_sandbox::long_lived::{
    self, Overview, SandboxEntry, SandboxLock, SettingsLayers, Status, digests, egress,
};
use palisade_sandbox::runtime::{
    Allowlist, Change, Edit, Inside, InstallOptions, Installed, Lifecycle, NameTest, Questions, Runtime, Sandbox,
    Shell, View,
};
use palisade_sandbox::support::Support;
use palisade_sandbox::verify::check::Check;
use palisade_system::host::Host;
use palisade_system::operator::Operator;
use palisade_system::sandbox_paths::{PROGRAM, or_best_shell};
use palisade_system::{crypto, display, untrusted_output};

use super::inside::POD_VERB;
use super::manifests::{PROXY, SANDBOX, qualified_name};
use super::verify::Canary;
use crate::kubectl::{self, Cluster};
use crate::record::ClusterRecord;
use crate::sandbox::KubernetesSandbox;
use crate::{apply, manifests, objects};

pub struct Kubernetes;

impl Runtime for Kubernetes {
    fn id(&self) -> RuntimeId {
        RuntimeId::Kubernetes
    }

    fn support(&self) -> &'static Support {
        &objects::SUPPORT
    }

    /// None of the wizard's questions has an answer here.
    fn install_options(&self) -> InstallOptions {
        InstallOptions { questions: Questions::WhenNeeded, takes_linux_binary: false }
    }

    fn connect(&self) -> Result<()> {
        kubectl::kubectl().map(drop)
    }

    fn open(&self, entry: &SandboxEntry, operator: Operator) -> Result<Option<Box<dyn Sandbox>>> {
        Ok(KubernetesSandbox::of(entry, operator)?.map(|sandbox| Box::new(sandbox) as _))
    }

    fn has_started(&self, entry: &SandboxEntry) -> Result<bool> {
        Ok(ClusterRecord::read(entry)?.is_some())
    }

    /// Those of everyone's sandboxes in the namespace.
    fn names_in_use(&self, settings: &Settings) -> Result<NameTest> {
        let cluster = Cluster::chosen(&settings.kubernetes)?;
        let objects = cluster.list("deployments,persistentvolumeclaims", &manifests::ours())?;
        let names = Vec::from_iter(objects.iter().filter_map(manifests::sandbox_of));
        Ok(Box::new(move |name| names.contains(name)))
    }

    fn install(&self, entry: &SandboxEntry, host: &Host, change: Change, lock: &SandboxLock) -> Result<Installed> {
        let egress = apply::install(entry, host, change.edit, lock)?.network.egress;
        Ok(Installed { egress, details: vec!["It has no checkout: clone your code inside".into()] })
    }

    fn dry_run(&self, entry: &SandboxEntry, host: &Host, edit: Edit) -> Result<String> {
        apply::render(entry, host, edit)
    }
}

fn require_none(arguments: &[OsString]) -> Result<()> {
    ensure!(arguments.is_empty(), "on Kubernetes, only `logs` and `ps` take further arguments");
    Ok(())
}

impl KubernetesSandbox {
    fn lock(&self) -> Result<SandboxLock> {
        self.entry.lock(self.operator)
    }

    /// Runs what follows as the sandbox's user, with `variables`.
    fn enter(&self, variables: &Variables, has_terminal: bool) -> Result<std::process::Command> {
        let exec = |flags| {
            let mut exec = self.cluster().exec(&self.names().deployment(SANDBOX), SANDBOX, flags)?;
            exec.args([PROGRAM, POD_VERB]);
            anyhow::Ok(exec)
        };
        let mut enter = exec(if has_terminal { &["--tty"] } else { &[] })?;
        enter.arg("enter");
        if !variables.is_empty() {
            let (name, content) = (crypto::random_id(64)?, serde_json::to_vec(variables)?);
            untrusted_output::capture(exec(&[])?.args(["stash", &name]), &content)
                .context("cannot pass the environment variables into the sandbox")?;
            enter.args(["--stash", &name]);
        }
        for name in ["TERM", "COLORTERM"].into_iter().filter(|_| has_terminal) {
            enter.args(std::env::var(name).map(|value| format!("--variable={name}={value}")));
        }
        enter.arg("--");
        Ok(enter)
    }

    fn forward(&self, verb: &[&str], arguments: &[OsString]) -> Result<ExitStatus> {
        let mut command = self.cluster().command()?;
        command.args(verb).arg(format!("--selector={}", self.names().selector_of(&[SANDBOX, PROXY]))).args(arguments);
        untrusted_output::show(command)
    }

    /// The settings that have changed since it passed.
    fn pending(&self) -> Result<Vec<String>> {
        let proven = ClusterRecord::read(&self.entry)?.and_then(|record| record.proven).unwrap_or_default();
        Ok(digests::differences(&proven, &digests::of_settings(&SettingsLayers::of(&self.entry)?.load_trusted()?)?))
    }
}

impl Sandbox for KubernetesSandbox {
    fn entry(&self) -> &SandboxEntry {
        &self.entry
    }

    fn runtime(&self) -> &'static dyn Runtime {
        &Kubernetes
    }

    fn status(&self) -> Status {
        self.present_status().unwrap_or(Status::Unknown)
    }

    fn overview(&self) -> Overview {
        let image = self.entry.own_settings().ok().and_then(|settings| settings.image.reference);
        Overview { status: self.status(), problems: Vec::new(), image, pending: self.pending().unwrap_or_default() }
    }

    fn shell(&self, host: &Host, shell: &Shell) -> Result<ExitStatus> {
        ensure!(!shell.as_root, "a restricted pod has no root; put what you need into its image");
        self.ensure_running(host)?;
        let passed = SettingsLayers::of(&self.entry)?.load_trusted()?.access.env;
        let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        let mut variables = users_variables(&self.entry, &passed, host)?;
        (shell.adjust_variables)(&mut variables)?;
        let mut enter = self.enter(&variables, has_terminal)?;
        Err(Process::new(enter.args(or_best_shell(shell.command))).exec()).context("cannot run kubectl")
    }

    fn show(&self, view: View, arguments: &[OsString]) -> Result<ExitStatus> {
        let verb: &[&str] = match view {
            View::Logs { follow: true } => &["logs", "--prefix", "--tail=-1", "--follow"],
            View::Logs { follow: false } => &["logs", "--prefix", "--tail=-1"],
            View::Containers => &["get", "pods"],
            View::ComposeFile => bail!(
                "{0} runs on Kubernetes, and has no Compose file; for its manifests: \
             palisade sandbox install kubernetes --name {0} --dry-run",
                self.entry.name
            ),
        };
        self.forward(verb, arguments)
    }

    fn allowlist(&self) -> Result<&dyn Allowlist> {
        Ok(self)
    }

    fn inside(&self) -> Result<&dyn Inside> {
        Ok(self)
    }

    fn verify(&self, _: &Host) -> Result<Vec<Check>> {
        drop(self.lock()?);
        self.present_status()?.require_ready(&self.entry.name)?;
        let settings = SettingsLayers::of(&self.entry)?.load_trusted()?;
        let changes = [("settings not applied", self.pending()?), ("objects changed", self.altered_live_config()?)];
        let mut checks = Canary::start(self, &settings)?.probe(&settings)?;
        if checks.iter().any(|check| !check.holds) {
            self.lock().and_then(|_lock| self.mark_unverified())?;
            let name = &self.entry.name;
            self.operator.notify(format_args!(
                "no shell opens until the sandbox passes this check; to stop it now: palisade stop {name}"
            ));
        }
        let changed = changes.into_iter().filter(|(_, names)| !names.is_empty());
        checks.push(Check::drift(&Vec::from_iter(
            changed.map(|(kind, it)| format!("{kind}: {}", display::short_list(&it, 5))),
        )));
        Ok(checks)
    }
}

impl Lifecycle for KubernetesSandbox {
    fn ensure_running(&self, host: &Host) -> Result<bool> {
        let lock = self.lock()?;
        match self.present_status()? {
            Status::Ready => return Ok(false),
            // A proxy that is down is no reason to end what runs in the sandbox.
            Status::Starting | Status::Failed if self.is_verified()? && self.running_pod(SANDBOX)?.is_some() => {
                self.operator
                    .notify(format_args!("the sandbox's proxy is not ready; see: palisade ps {}", self.entry.name));
                return Ok(false);
            }
            _ => {}
        }
        self.change(host, &|_| Ok(()), false, &lock).map(|_| true)
    }

    fn pending_changes(&self, _: &Host) -> Result<Vec<String>> {
        self.pending()
    }

    fn stop(&self, _: &Host, arguments: &[OsString]) -> Result<()> {
        require_none(arguments)?;
        let _lock = self.lock()?;
        self.require_own_cluster()?;
        self.scale_down()
    }

    fn restart(&self, host: &Host, arguments: &[OsString]) -> Result<()> {
        require_none(arguments)?;
        self.change(host, &|_| Ok(()), true, &self.lock()?).map(drop)
    }

    fn upgrade(&self, host: &Host, change: Change, lock: &SandboxLock) -> Result<String> {
        ensure!(
            change.binary.is_none(),
            "on Kubernetes, guard and proxy come from an image; name it with --proxy-image=REF"
        );
        let spec = self.change(host, change.edit, true, lock)?;
        let [own, proxy] = objects::images(&spec.settings)?.map(|image| image.reference);
        Ok(format!("{own}, with the guard and proxy of {proxy}"))
    }

    fn describe_resources(&self) -> Result<String> {
        let claims = self.cluster().list("persistentvolumeclaims", &self.names().selector())?;
        let own = claims.iter().filter(|claim| claim["metadata"]["name"].as_str() != self.adopted_claim().as_deref());
        let claims: String = own.map(|claim| format!(", {}", qualified_name(claim))).collect();
        Ok(format!("its pods in {} on {}{claims}", self.cluster().namespace, self.cluster().context))
    }

    fn unsaved_work(&self) -> Result<Vec<PathBuf>> {
        let mut enter = self.enter(&Variables::new(), false)?;
        enter.arg(PROGRAM);
        long_lived::unsaved::ask(enter)
            .with_context(|| format!("if it is stopped, first run: palisade start {}", self.entry.name))
    }

    fn destroy(&self, _: &Host, arguments: &[OsString]) -> Result<()> {
        require_none(arguments)?;
        let _lock = self.lock()?;
        ensure!(self.entry.folder.exists(), "{} was destroyed by another command", self.entry.name);
        let folder = display::path(&self.entry.folder);
        self.require_own_cluster().and_then(|()| self.remove_from_cluster()).with_context(|| {
            format!("the sandbox is not destroyed; if its cluster is permanently gone, delete {folder}")
        })?;
        long_lived::remove_folder(&self.entry, self.operator)
    }
}

impl Allowlist for KubernetesSandbox {
    fn reload(&self, host: &Host, lock: &SandboxLock) -> Result<bool> {
        let name = &self.entry.name;
        let mut record = ClusterRecord::read(&self.entry)?
            .with_context(|| format!("{name} has never been started: palisade start {name}"))?;
        let settings = SettingsLayers::of(&self.entry)?.load_trusted()?;
        let credentials = ProxyCredentials::sandbox(&self.entry, &host.state, self.operator, lock);
        egress::reload(&credentials, settings.access.clone(), &Default::default(), None, None)?;
        let is_running = self.send_live_config(&[PROXY])?;
        if let Some(proven) = &mut record.proven {
            digests::renew(proven, digests::of_settings(&settings)?, digests::is_reloaded);
        }
        record.write(&self.entry).map(|()| is_running)
    }

    fn fetch_log(&self) -> Result<()> {
        self.copy_egress_log()
    }

    fn send_credentials(&self, _: &SandboxLock) -> Result<()> {
        self.send_live_config(&[PROXY]).map(drop)
    }
}

impl Inside for KubernetesSandbox {
    fn run_inside(&self, _: &Host, words: &[String], input: &str) -> Result<(ExitStatus, String)> {
        let mut enter = self.enter(&self.entry.proxy_dirs().variables()?.into_iter().collect(), false)?;
        enter.arg(PROGRAM).args(words);
        untrusted_output::capture_showing_errors(enter, input)
    }

    fn fetch_guard_log(&self) -> Result<()> {
        self.copy_guard_log()
    }

    fn send_grants(&self, _: &SandboxLock) -> Result<()> {
        self.send_live_config(&[SANDBOX]).map(drop)
    }
}
