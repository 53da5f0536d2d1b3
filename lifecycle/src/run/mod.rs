//! The main job: one command in a sandbox around the project. [`execute`] lists the steps.

mod context;
mod notices;
mod proxy;
pub(crate) mod verify;

use std::fs::File;
use std::path::Path;
use std::process::ExitStatus;

use anyhow::Result;
use palisade_agents::launch::AgentHome;
use palisade_hook::grants;
use palisade_journal::exit_audit::ExitAudit;
use palisade_journal::storage;
use palisade_project::masks::{self, MaskTracker, Masks};
use palisade_project::read_only_tracked::ReadOnlyTrackedFiles;
use palisade_project::tree::Tree;
use palisade_proxy::{Proxy, Tally};
use palisade_sandbox::runtime::Launch;
use palisade_sandbox::spec::{Checkout, Network, Purpose, RunInputs, SandboxSpec, SpecInputs};
use palisade_system::disk;
use palisade_system::scratch::Scratch;

use self::context::Run;
pub(crate) use self::context::RunRequest;

pub(crate) struct Outcome {
    pub(crate) status: ExitStatus,
    pub(crate) blocked: Tally,
}

pub(crate) fn execute(request: RunRequest, configure_proxy: proxy::Configure) -> Result<Outcome> {
    let run = Run::check(request)?;
    let (running, network) = proxy::start(&run, configure_proxy)?;
    let home = run.prepare_home(&network)?;
    let (audit, tree) = run.begin_audit()?;
    // From here on the audit has to be finished, whatever fails.
    let status = run.in_sandbox(&running.proxy, network, &home, &tree, &audit);
    run.finish(audit)?;
    Ok(Outcome { status: status?, blocked: running.proxy.refusals() })
}

impl Run<'_> {
    fn in_sandbox(
        &self,
        proxy: &Proxy,
        network: Network,
        home: &AgentHome,
        tree: &Tree,
        audit: &ExitAudit,
    ) -> Result<ExitStatus> {
        let _in_use = self.hold_guard_records()?;
        let scratch = Scratch::create(&self.records, &self.name)?;
        let (masks, tracker) = self.choose_masks(tree)?;
        let checkout =
            Checkout { project: self.request.project, tree, secrets: &masks.files, hooks: audit.hooks_in_work_tree() };
        let spec = self.resolve_spec(network, checkout, home, scratch.path())?;
        let read_only = self.announce(&spec, &masks)?;
        let status = self.launch(&spec, proxy, scratch.path());
        self.review_changes(&read_only, &masks, &tracker, home);
        status
    }

    /// The agent's own home for this project, with its login and settings.
    fn prepare_home(&self, network: &Network) -> Result<AgentHome> {
        let RunRequest { host, project, runtime, agent, .. } = &self.request;
        let workspace = runtime.platform().project_path(&project.root);
        AgentHome::prepare(agent, host, workspace, &self.records, network.credentials.as_ref())
    }

    /// Notes what the host would run in the project. Also returns the walk that this took.
    fn begin_audit(&self) -> Result<(ExitAudit<'_>, Tree)> {
        let RunRequest { host, project, settings, .. } = self.request;
        let is_secret = masks::secret_filter(settings, host, &project.root);
        ExitAudit::begin(project, &self.opened.unprotected(project), &self.records, &self.git, host.operator, is_secret)
    }

    /// Makes the guard's folders. The lock keeps another run from sweeping them away.
    fn hold_guard_records(&self) -> Result<File> {
        disk::shared_directory(&self.guard_records.grants)?;
        let folder = File::open(disk::private_directory(self.guard_records.folder.clone())?)?;
        folder.lock_shared()?;
        Ok(folder)
    }

    fn choose_masks(&self, tree: &Tree) -> Result<(Masks, MaskTracker)> {
        let masks = Masks::choose(self.request.project, tree, &self.git, &self.records)?;
        masks.follow(&self.records).map(|tracker| (masks, tracker))
    }

    fn resolve_spec(
        &self,
        network: Network,
        checkout: Checkout,
        home: &AgentHome,
        scratch: &Path,
    ) -> Result<SandboxSpec> {
        let RunRequest { host, settings, runtime, agent, ssh_and_kube, .. } = &self.request;
        let (guard_records, kept_tmp) = (&self.guard_records, &self.records.join("tmp").join(&self.name));
        SandboxSpec::resolve(SpecInputs {
            host,
            settings,
            platform: runtime.platform(),
            purpose: Purpose::Run(RunInputs { agent, home, ssh_and_kube, guard_records, scratch, kept_tmp }),
            network,
            opened: &self.opened,
            checkout: Some(checkout),
        })
    }

    /// Returns the tracked files that are read-only, as they are now.
    fn announce(&self, spec: &SandboxSpec, masks: &Masks) -> Result<ReadOnlyTrackedFiles<'_>> {
        let RunRequest { host, project, .. } = self.request;
        host.operator.notify_each(notices::at_start(self, spec, masks)?);
        let read_only = ReadOnlyTrackedFiles::find(&project.root, &spec.filesystem.protected, &self.git);
        host.operator.notify_each(read_only.branch_notice(&host.directory));
        Ok(read_only)
    }

    fn launch(&self, spec: &SandboxSpec, proxy: &Proxy, scratch: &Path) -> Result<ExitStatus> {
        let RunRequest { host, project, runtime, agent, .. } = &self.request;
        let (command, guard_records) = (&agent.command, &self.guard_records);
        let status =
            runtime.launch(spec, &Launch { command, project, proxy, guard_records, scratch, operator: host.operator });
        status.inspect(|status| tracing::info!(%status, "the sandbox has ended"))
    }

    /// Says what the run left out of step with git, and keeps the masks and the login for the next one.
    fn review_changes(&self, read_only: &ReadOnlyTrackedFiles, masks: &Masks, tracker: &MaskTracker, home: &AgentHome) {
        let RunRequest { host, project, agent, .. } = &self.request;
        host.operator.notify_each(read_only.stale_notices(&host.directory));
        host.operator.notify_each(masks.newly_tracked_notices(tracker, &project.root, &self.git, &host.directory));
        host.operator.notify_on_error(tracker.record_new_places());
        host.operator.notify_on_error(home.return_refreshed_login(agent, host));
    }

    /// Withdraws the grants that were used, keeps the store within its bound, and takes out what the sandbox planted.
    fn finish(&self, audit: ExitAudit) -> Result<()> {
        grants::withdraw_used(&self.guard_records);
        let host = self.request.host;
        host.operator.notify_each(storage::tidy_after_run(&host.state, &self.guard_records.folder));
        audit.finish()
    }
}
