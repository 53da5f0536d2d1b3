//! The main job: one command in a sandbox around the project. [`execute`] lists the steps.

mod context;
mod notices;
mod outside;
mod proxy;
mod record;
pub(crate) mod verify;

use std::fs::File;
use std::path::Path;
use std::process::ExitStatus;
use std::time::SystemTime;

use anyhow::Result;
use palisade_agents::launch::AgentHome;
use palisade_agents::login::Loans;
use palisade_broker::{Journal, JournalInputs};
use palisade_hook::grants;
use palisade_journal::held::protected::Protected;
use palisade_journal::held::unheld::Unheld;
use palisade_journal::made::MadeFiles;
use palisade_journal::roots::Roots;
use palisade_journal::storage;
use palisade_journal::store::Origin;
use palisade_monitor::record::{Ending, Record, SHELL_SOCKET};
use palisade_monitor::{Boundaries, Monitor};
use palisade_project::masks::{self, MaskTracker, Masks};
use palisade_project::tree::Tree;
use palisade_proxy::{Proxy, Tally};
use palisade_sandbox::runtime::Launch;
use palisade_sandbox::spec::{Checkout, Network, Purpose, Root, RunInputs, SandboxSpec, SpecInputs, Writes};
use palisade_system::disk;
use palisade_system::scratch::Scratch;

use self::context::Run;
pub(crate) use self::context::{Handling, RunRequest};
use self::outside::OutsideWork;

pub(crate) struct Outcome {
    pub(crate) status: ExitStatus,
    pub(crate) blocked: Tally,
    /// The agent's arguments that go on with its conversation.
    pub(crate) resume: Option<Vec<String>>,
    pub(crate) record: Record,
    /// `None` if it could not be written.
    pub(crate) ending: Option<Ending>,
}

/// In the run's scratch folder.
const HOOK_SOCKETS: &str = "hook";

pub(crate) fn execute(request: RunRequest, configure_proxy: proxy::Configure) -> Result<Outcome> {
    let run = Run::check(request)?;
    let monitor = run.begin_record()?;
    let (running, network) = proxy::start(&run, &monitor, configure_proxy)?;
    let home = run.prepare_home(&network, &running.loans)?;
    let started = SystemTime::now();
    let _in_use = run.hold_guard_records()?;
    let scratch = Scratch::create(&run.records, &run.name)?;
    let survey = run.survey()?;
    let journal = run.begin_journal(&survey, scratch.path())?;
    let _unheld = run.watch_unheld(journal.is_none())?;
    // From here on the journal has to be ended, whatever fails.
    let spec = run.resolve_spec(network, &survey, journal.is_some(), &home, &running.keys, scratch.path());
    let outside = Outside { journal: journal.as_ref(), proxy: &running.proxy, monitor: &monitor };
    let status = spec.and_then(|spec| run.launch(&spec, &survey, &home, outside, scratch.path()));
    let files = journal.as_ref().and_then(|journal| run.count_files(journal));
    run.finish(&survey, journal);
    let (record, ending) = (monitor.record().clone(), run.end_record(monitor, &status, files));
    let resume = run.request.agent.resume_arguments(&home, started);
    Ok(Outcome { status: status?, blocked: running.proxy.refusals(), resume, record, ending })
}

/// What stays outside the sandbox, and serves it.
struct Outside<'a> {
    journal: Option<&'a Journal>,
    proxy: &'a Proxy,
    monitor: &'a Monitor,
}

/// What the project holds as the run starts.
struct Survey {
    tree: Tree,
    protected: Protected,
    masks: Masks,
    tracker: MaskTracker,
}

impl Run<'_> {
    /// The agent's own home for this project, with its settings and a stand-in for its login.
    fn prepare_home(&self, network: &Network, loans: &Loans) -> Result<AgentHome> {
        let RunRequest { host, project, runtime, agent, .. } = &self.request;
        let workspace = runtime.platform().project_path(&project.root);
        AgentHome::prepare(agent, host, workspace, &self.records, network.credentials.as_ref(), loans)
    }

    /// Finds the secrets to mask, and the places that the host takes commands from.
    fn survey(&self) -> Result<Survey> {
        let RunRequest { host, project, settings, .. } = self.request;
        let tree = Tree::walk(&project.roots(), masks::secret_filter(settings, host, &project.root));
        let protected =
            Protected::find(&Roots::of(project), &tree, &self.git, &host.home, &self.opened.unprotected(project));
        let made = MadeFiles::of(&self.records);
        let masks = Masks::choose(project, &tree, &self.git, &self.records, |path| made.has_file(path))?;
        Ok(Survey { tracker: masks.follow(&self.records)?, tree, protected, masks })
    }

    /// Returns `None`, and says why, where no broker can run.
    fn begin_journal(&self, survey: &Survey, scratch: &Path) -> Result<Option<Journal>> {
        let RunRequest { host, project, settings, .. } = &self.request;
        host.operator.notify_each(palisade_journal::sandboxes::overdue_audit(&host.state, &project.root, None));
        if let Some(notice) = &self.no_journal {
            host.operator.notify(notice);
            return Ok(None);
        }
        let inputs = JournalInputs {
            host,
            settings,
            roots: Roots::of(project),
            records: &self.records,
            scratch,
            git: &self.git,
            protected: survey.protected.clone(),
            id: self.id.clone(),
            origin: Origin::Sandbox { name: None },
            command: self.redacted_command(),
        };
        let journal = Journal::begin(inputs)?;
        self.guard_records.supersede()?;
        Ok(Some(journal))
    }

    fn unheld(&self) -> Unheld<'_> {
        let RunRequest { host, project, .. } = self.request;
        Unheld { roots: Roots::of(project), records: &self.records, git: &self.git, home: &host.home }
    }

    /// Says what a killed run with no broker has left unsaid, and notes the protected files if this one has none.
    fn watch_unheld(&self, has_no_broker: bool) -> Result<Option<File>> {
        self.unheld().killed_runs().iter().for_each(|run| self.name_unheld(run));
        has_no_broker.then(|| self.unheld().begin(&self.name)).transpose()
    }

    fn name_unheld(&self, run: &str) {
        let (operator, here) = (self.request.host.operator, &self.request.host.directory);
        operator.notify_on_error(self.unheld().end(run, here).map(|notice| operator.notify_each(notice)));
    }

    /// Makes the guard's folders. The lock keeps another run from sweeping them away.
    fn hold_guard_records(&self) -> Result<File> {
        disk::shared_directory(&self.guard_records.grants)?;
        let folder = File::open(disk::private_directory(self.guard_records.folder.clone())?)?;
        folder.lock_shared()?;
        Ok(folder)
    }

    fn resolve_spec(
        &self,
        network: Network,
        survey: &Survey,
        has_broker: bool,
        home: &AgentHome,
        keys: &palisade_keys::Inside,
        scratch: &Path,
    ) -> Result<SandboxSpec> {
        let RunRequest { host, project, settings, runtime, agent, ssh_and_kube, .. } = &self.request;
        let (guard_records, kept_tmp) = (&self.guard_records, &self.records.join("tmp").join(&self.name));
        let writes = if has_broker { Writes::Brokered } else { Writes::Direct(&survey.protected) };
        let hook_sockets = &scratch.join(HOOK_SOCKETS);
        disk::shared_directory(hook_sockets)?;
        SandboxSpec::resolve(SpecInputs {
            host,
            settings,
            platform: runtime.platform(),
            purpose: Purpose::Run(RunInputs {
                hook_sockets,
                agent,
                home,
                ssh_and_kube,
                keys,
                guard_records,
                scratch,
                kept_tmp,
            }),
            network,
            opened: &self.opened,
            checkout: Some(Checkout { project, tree: &survey.tree, masks: &survey.masks, writes }),
        })
    }

    /// Says what the sandbox is not given, runs it, and says what it left outside the project.
    fn launch(
        &self,
        spec: &SandboxSpec,
        survey: &Survey,
        home: &AgentHome,
        Outside { journal, proxy, monitor }: Outside,
        scratch: &Path,
    ) -> Result<ExitStatus> {
        let RunRequest { host, project, runtime, agent, .. } = &self.request;
        let (command, guard_records, operator) = (&agent.command, &self.guard_records, host.operator);
        operator.notify_each(notices::at_start(self, spec, &survey.masks, home)?);
        let broker = journal.map(|journal| journal.broker_config(spec.filesystem.left_to_broker.clone()));
        let outside = OutsideWork::before_run(project, runtime.platform().project_path(&project.root), spec);
        let boundaries = Boundaries::of(spec, matches!(runtime.platform().root, Root::Host), &host.home);
        monitor.listen_to_hook(&scratch.join(HOOK_SOCKETS), Some(boundaries))?;
        let (shell_socket, on_start) = (&monitor.record().folder.join(SHELL_SOCKET), &|it| monitor.started(it));
        let launch =
            Launch { command, project, proxy, guard_records, broker, scratch, shell_socket, on_start, operator };
        let status = runtime.launch(spec, &launch);
        outside.finish(journal, operator);
        operator.notify_each(monitor.notices());
        status.inspect(|status| tracing::info!(%status, "the sandbox has ended"))
    }

    /// Says what is held, and keeps the masks for the next run.
    fn finish(&self, Survey { masks, tracker, .. }: &Survey, journal: Option<Journal>) {
        let RunRequest { host, project, .. } = &self.request;
        let (operator, here) = (host.operator, &host.directory);
        operator.notify_each(masks.newly_tracked_notices(tracker, &project.root, &self.git, here));
        operator.notify_on_error(tracker.record_new_places());
        grants::withdraw_used(&self.guard_records);
        journal.into_iter().for_each(|journal| journal.end(here, operator));
        self.name_unheld(&self.name);
        operator.notify_each(storage::tidy_after_run(&host.state, &self.guard_records.folder));
    }
}
