//! One run of a command in a native sandbox or a one-off container, from the settings to the exit audit.

pub(crate) mod stray_worktrees;
pub(crate) mod verify;

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::Result;
use palisade_access::credentials::{self, SecretSources};
use palisade_access::egress::project_proxies::ProjectProxies;
use palisade_access::egress::{Egress, ListOverrides};
use palisade_access::secrets::{Store, has_password_in_url};
use palisade_access::{presets, settings};
use palisade_agents::launch::{AgentCommand, AgentHome, AgentSelection};
use palisade_hook::grants;
use palisade_journal::checkpoint;
use palisade_journal::exit_audit::ExitAudit;
use palisade_journal::records::GuardRecords;
use palisade_policies::hosts::Entry;
use palisade_policies::settings::{AccessSettings, Settings};
use palisade_project::Project;
use palisade_project::masks::{self, Masks};
use palisade_project::read_only_tracked::ReadOnlyTrackedFiles;
use palisade_proxy::{Proxy, ProxyBuilder, Tally};
use palisade_system::git::Git;
use palisade_system::host::Host;
use palisade_system::operator::Operator;
use palisade_system::sandbox_paths::PROJECT;
use palisade_system::scratch::Scratch;
use palisade_system::{disk, display, terminal};

use self::stray_worktrees::StrayWorktrees;
use crate::import::agro;
use crate::plan::ssh_and_kube::SshAndKubeAccess;
use crate::plan::{Ingredients, OpenedPaths, Plan};
use crate::runtimes::native;
use crate::runtimes::one_off::Container;

pub(crate) struct Run<'a> {
    pub(crate) host: &'a Host,
    pub(crate) project: &'a Project,
    pub(crate) settings: &'a Settings,
    pub(crate) command: Vec<OsString>,
    pub(crate) choices: Choices,
}

/// What the settings do not say. The default is a native sandbox, for whatever the command is.
#[derive(Default)]
pub(crate) struct Choices {
    pub(crate) selection: AgentSelection,
    pub(crate) ssh_and_kube: SshAndKubeAccess,
    pub(crate) container: Option<Container>,
}

pub(crate) struct Outcome {
    pub(crate) status: ExitStatus,
    pub(crate) blocked: Tally,
}

impl Run<'_> {
    /// `adjust_proxy` is given the resolved lists. `announce` is given the plan, and the secret-named files that stay visible, just before the command starts.
    pub(crate) fn execute(
        self,
        adjust_proxy: impl FnOnce(ProxyBuilder, &Egress) -> Result<ProxyBuilder>,
        announce: impl FnOnce(&Plan, &[PathBuf]),
    ) -> Result<Outcome> {
        let Self { host, project, settings, command, choices: Choices { selection, ssh_and_kube, container } } = self;
        let opened = OpenedPaths::resolve(settings, host, project)?;
        project.require_own()?;
        host.operator.notify_each(project.repository_notice());
        let writable = [project.roots(), opened.writable.clone()].concat();
        let git = Git::new(host, &writable);
        let records = host.state.project(&project.root)?;
        let launch = AgentCommand::new(command, selection, host, project)?;

        let mut defaults = [launch.hosts(), presets::for_lock_files(&project.root)].concat();
        if host.directory != project.root {
            defaults.extend(presets::for_lock_files(&host.directory));
        }
        let egress = Egress::resolve(&settings.access, defaults.clone(), &host.state, &writable, host.operator)?;
        let started = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let name = format!("run-{started}-{}", std::process::id());
        let live = ProjectProxies::of(&records).begin(&name, &egress)?;
        let store = Store::at(host.state.path(), host.operator);
        let credentials = credentials::CredentialInputs {
            access: &settings.access,
            model_keys: launch.model_keys(),
            sources: SecretSources {
                variables: Some(&host.variables),
                stores: vec![store.clone()],
                set_flags: String::new(),
            },
            records: &records,
            authority: None,
            state: &host.state,
            writable: &writable,
        };
        let credentials = credentials.resolve(host.operator)?;
        if let Some(credentials) = &credentials {
            credentials.refuse_in(&launch.command)?;
            live.proxy_dirs().intercepted().note_rules(credentials)?;
        }
        let proxy = Proxy::builder(egress.policy()?)
            .access_log(live.log()?)
            .allow_hint("palisade egress allow --project")
            .address_hint("palisade egress allow --project --address");
        let proxy = adjust_proxy(proxy, &egress)?.build();
        live.listen(reloader(&proxy, &settings.access, defaults, host, project, &writable))?;
        let _rotation =
            credentials.as_ref().map(|credentials| credentials.hand_to(proxy.clone(), store)).transpose()?;
        let workspace = if container.is_some() { Path::new(PROJECT) } else { &project.root };
        let home = AgentHome::prepare(&launch, host, workspace, &records, credentials.as_ref())?;

        let is_secret = masks::secret_test(settings, host, &project.root);
        let (watch, tree) =
            ExitAudit::begin(project, &opened.unprotected(project), &records, &git, host.operator, is_secret)?;
        let guard_records = GuardRecords::of(&records, &name);
        let watched = || {
            disk::shared_directory(&guard_records.grants)?;
            // The lock keeps another run from sweeping the folder away.
            let in_use = File::open(disk::private_directory(guard_records.folder.clone())?)?;
            in_use.lock_shared()?;
            let masks = Masks::choose(project, &tree, &git, &records)?;
            let followed = masks.follow(&records)?;
            // On disk, so that a worktree beside the project outlasts the run.
            let temporary = project.temporary_parent().filter(|_| container.is_none());
            let temporary = temporary.map(|_| disk::private_directory(records.join("tmp").join(&name))).transpose()?;
            let scratch = Scratch::create(&records, &name)?;
            let ingredients = Ingredients {
                host,
                settings,
                project,
                git: &git,
                opened: &opened,
                egress: &egress,
                credentials: credentials.as_ref(),
                launch: &launch,
                home: &home,
                temporary: temporary.as_deref(),
                secrets: &masks.files,
                tree: &tree,
                records: &guard_records,
                hooks: watch.hooks_in_work_tree(),
                ssh_and_kube: &ssh_and_kube,
                scratch: scratch.path(),
            };
            let plan = match &container {
                Some(container) => ingredients.plan_for(container.for_plan())?,
                None => ingredients.plan()?,
            };
            announce(&plan, &masks.tracked);
            credentials
                .iter()
                .for_each(|credentials| host.operator.notify_each(credentials.notices(&egress.list.allow)));
            warn_of_credentials_in_git_config(project, &git);
            say_once(&Vec::from_iter(plan.git_notices.iter().cloned().chain(unread_settings(project))), &records)?;
            let frozen = ReadOnlyTrackedFiles::find(&project.root, &plan.protected, &git);
            host.operator.notify_each(frozen.branch_notice(&host.directory));
            let (status, kept) = match &container {
                Some(container) => {
                    (container.launch(plan, &proxy, scratch.path(), GuardRecords::of(&records, &name)), Vec::new())
                }
                None => {
                    let strays = StrayWorktrees::note(project, &plan);
                    (native::launch(plan, &proxy), strays.report())
                }
            };
            if let Some(folder) = temporary.filter(|folder| !kept.iter().any(|place| place.starts_with(folder))) {
                fs::remove_dir_all(&folder)
                    .unwrap_or_else(|error| terminal::say(format_args!("cannot remove {}: {error}", folder.display())));
            }
            host.operator.notify_each(frozen.stale_notices(&host.directory));
            host.operator.notify_each(masks.newly_tracked_notices(&followed, &project.root, &git, &host.directory));
            for failure in [followed.record_new_places(), home.return_refreshed_login(&launch, host)]
                .into_iter()
                .filter_map(Result::err)
            {
                terminal::say(format_args!("{failure:#}"));
            }
            status
        };
        let status = watched();
        grants::withdraw_used(&guard_records);
        checkpoint::store::sweep(&records, &guard_records);
        watch.finish()?;
        Ok(Outcome { status: status?, blocked: proxy.refusals() })
    }
}

/// Reads the operator's lists again. What only flags and the project's file gave at the start is kept.
fn reloader(
    proxy: &Proxy,
    at_start: &AccessSettings,
    defaults: Vec<Entry>,
    host: &Host,
    project: &Project,
    writable: &[PathBuf],
) -> impl Fn() -> Result<Egress> + use<> {
    let sources = settings::operators_sources(&host.state, &project.root);
    let given = ListOverrides::beyond(&sources.load(Settings::default()).settings.access, at_start);
    let (credentials, requests) = (at_start.credentials.clone(), at_start.request_allow.clone());
    let (proxy, state, writable) = (proxy.clone(), host.state.clone(), writable.to_vec());
    move || {
        let mut access = settings::load_trusted(&sources, Settings::default())?.access;
        given.add_to(&mut access);
        // These hold from the start, so one that is new must not open its host.
        (access.credentials, access.request_allow) = (credentials.clone(), requests.clone());
        let egress = Egress::resolve(&access, defaults.clone(), &state, &writable, Operator::ABSENT)?;
        proxy.set_policy(egress.policy()?);
        Ok(egress)
    }
}

/// Its author may expect its lists to hold here too.
fn unread_settings(project: &Project) -> Option<String> {
    let file = display::quoted(&display::path(&agro::file_at(&project.root)?));
    Some(format!("a run does not read {file}; to make a long-lived sandbox of it: palisade config import {file}"))
}

/// Says what the last run in this project did not.
fn say_once(notices: &[String], records: &Path) -> Result<()> {
    let file = records.join("said.json");
    let said: Vec<String> = disk::read_json(&file)?.unwrap_or_default();
    notices.iter().filter(|notice| !said.contains(notice)).for_each(terminal::say);
    if said == notices { Ok(()) } else { disk::write_json(&file, &notices) }
}

/// Git needs that file, so it cannot be masked.
fn warn_of_credentials_in_git_config(project: &Project, git: &Git) {
    let config = git.config(&project.root, &["--local".as_ref()]).unwrap_or_default();
    if config
        .iter()
        .any(|(key, value)| key.ends_with(".extraheader") || has_password_in_url(key) || has_password_in_url(value))
    {
        terminal::say(
            "the repository's own config holds a credential, which the sandbox can read; see `git config --local --list`",
        );
    }
}
