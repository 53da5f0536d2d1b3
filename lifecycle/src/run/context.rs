//! What one run is asked to do, and what every step of it shares.

use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use palisade_agents::launch::AgentCommand;
use palisade_hook::redaction;
use palisade_journal::records::GuardRecords;
use palisade_policies::settings::Settings;
use palisade_project::Project;
use palisade_sandbox::runtime::OneOffRuntime;
use palisade_sandbox::spec::OpenedPaths;
use palisade_sandbox::spec::ssh_and_kube::access::SshAndKubeAccess;
use palisade_system::display;
use palisade_system::git::Git;
use palisade_system::host::Host;

pub(crate) struct RunRequest<'a> {
    pub(crate) host: &'a Host,
    pub(crate) project: &'a Project,
    pub(crate) settings: &'a Settings,
    pub(crate) runtime: &'a dyn OneOffRuntime,
    pub(crate) agent: AgentCommand,
    pub(crate) ssh_and_kube: SshAndKubeAccess,
    /// Notices that are left out if the last run in this project showed them.
    pub(crate) reminders: Vec<String>,
    pub(crate) handling: Handling,
}

/// What the operator has said about the run itself.
#[derive(Default)]
pub(crate) struct Handling {
    pub(crate) name: Option<String>,
    /// Chosen beforehand if the run is detached.
    pub(crate) id: Option<String>,
    pub(crate) timeout: Option<Duration>,
}

pub(super) struct Run<'a> {
    pub(super) request: RunRequest<'a>,
    /// That of its record, and of its part in the journal.
    pub(super) id: String,
    /// That of its folders. It is unique among the project's runs.
    pub(super) name: String,
    /// The project's folder in the state home.
    pub(super) records: PathBuf,
    pub(super) guard_records: GuardRecords,
    pub(super) opened: OpenedPaths,
    /// The folders of the host that the sandbox writes.
    pub(super) writable: Vec<PathBuf>,
    pub(super) git: Git,
    /// The notice that it has no journal, if it has none.
    pub(super) no_journal: Option<String>,
}

impl<'a> Run<'a> {
    /// Refuses settings, paths and projects that the sandbox cannot be given, and a machine that lacks the journal.
    pub(super) fn check(request: RunRequest<'a>) -> Result<Self> {
        let RunRequest { host, project, settings, runtime, .. } = request;
        runtime.platform().support.check(settings)?;
        let no_journal = runtime.why_no_broker().map(|absence| absence.permit(&settings.journal)).transpose()?;
        let opened = OpenedPaths::resolve(settings, host, project)?;
        project.require_ownership()?;
        let writable = [project.roots(), opened.writable.clone()].concat();
        let name = format!("run-{}-{}", UNIX_EPOCH.elapsed().unwrap_or_default().as_millis(), std::process::id());
        let records = host.state.project(&project.root)?;
        let (git, guard_records) = (Git::new(host, &writable), GuardRecords::of(&records, &name));
        tracing::info!(name, project = ?project.root, ?records, "beginning a run");
        let id = request.handling.id.clone().map_or_else(palisade_journal::store::Run::new_id, Ok)?;
        Ok(Self { request, id, name, records, guard_records, opened, writable, git, no_journal })
    }

    /// As it is typed, without its secrets.
    pub(super) fn redacted_command(&self) -> String {
        // A word may be a whole script.
        let redact = |text: &str| redaction::for_log(text, &Default::default());
        let words = self.request.agent.command.iter().map(|word| display::quoted(&redact(&word.to_string_lossy())));
        redact(&Vec::from_iter(words).join(" "))
    }
}
