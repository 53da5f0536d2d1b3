//! Whose list the `egress` verbs act on: a project's, or a long-lived sandbox's.

pub(crate) mod everywhere;
pub(crate) mod offer;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use palisade_access::credentials::RulesInForce;
use palisade_access::egress::Egress;
use palisade_access::egress::project_proxies::ProjectProxies;
use palisade_access::egress::proxy_dirs::ProxyDirs;
use palisade_access::{presets, settings};
use palisade_containers::overlay;
use palisade_monitor::record::{Kind, Record};
use palisade_monitor::running;
use palisade_policies::hosts::{Entry, PackageManager, Preset};
use palisade_policies::settings::{AccessSettings, Settings};
use palisade_project::{self, Project};
use palisade_sandbox::long_lived::{self, Name, Registry};
use palisade_sandbox::runtime::Sandbox;
use palisade_system::display;
use palisade_system::host::Host;
use palisade_system::operator::Operator;

use crate::runtimes::RUNTIMES;
use crate::terminal::print_notice;

pub(crate) enum Choice {
    Sandbox(Name),
    /// The one that the operator is in.
    Project,
    ProjectAt(PathBuf),
    /// The project of that run, and of its logs only that run's.
    Run(Box<Record>),
    Unspecified,
}

pub(crate) struct Target<'a> {
    host: &'a Host,
    owner: AllowlistOwner,
    /// The name of the only run's folders that is meant.
    only_run: Option<String>,
}

enum AllowlistOwner {
    /// By its root.
    Project(PathBuf),
    Sandbox(Box<dyn Sandbox>),
}

impl<'a> Target<'a> {
    pub(crate) fn find(host: &'a Host, choice: Choice) -> Result<Self> {
        let registry = Registry::open(&host.state)?;
        let at = |root, only_run| Self { host, owner: AllowlistOwner::Project(root), only_run };
        let entry = match choice {
            Choice::ProjectAt(root) => return Ok(at(root, None)),
            Choice::Run(record) => match (record.run.root, record.run.kind) {
                (Some(root), Kind::Run { folders }) => return Ok(at(root.0, Some(folders))),
                _ => bail!("{} is not a run", record.run.name),
            },
            Choice::Sandbox(name) => Some(registry.find(Some(name))?),
            Choice::Project => None,
            Choice::Unspecified => {
                let runs = ProjectProxies::of(&host.state.project_path(palisade_project::root_around(host)));
                let is_foreign = |entry: &long_lived::SandboxEntry| entry.is_for_another_project(&host.directory);
                match registry.around(&host.directory)?.as_slice() {
                    _ if !runs.live_proxy_dirs().is_empty() => None,
                    [only] => Some(only.clone()),
                    [] if !runs.all_proxy_dirs().is_empty() || registry.entries()?.iter().all(is_foreign) => None,
                    _ => match registry.find(None) {
                        Ok(entry) => Some(entry),
                        Err(error) => bail!("{error}. Use --sandbox NAME, or --project for `palisade run` here"),
                    },
                }
            }
        };
        let owner = match entry.map(|entry| RUNTIMES.open(&entry)).transpose()? {
            Some(sandbox) => sandbox.allowlist().map(drop).map(|()| AllowlistOwner::Sandbox(sandbox))?,
            None => AllowlistOwner::Project(Project::around(host)?.root),
        };
        Ok(Self { host, owner, only_run: None })
    }

    fn runs(&self, root: &std::path::Path) -> ProjectProxies {
        ProjectProxies::of(&self.host.state.project_path(root))
    }

    /// The flag that chooses it.
    pub(crate) fn flag(&self) -> String {
        match &self.owner {
            AllowlistOwner::Project(_) => "--project".into(),
            AllowlistOwner::Sandbox(sandbox) => format!("--sandbox {}", sandbox.entry().name),
        }
    }

    /// Those whose logs are its own. A log that cannot be fetched is a warning, and is read as it was.
    pub(crate) fn all_proxy_dirs(&self) -> Vec<ProxyDirs> {
        match &self.owner {
            AllowlistOwner::Project(root) => match &self.only_run {
                Some(name) => vec![self.runs(root).of_run(name)],
                None => {
                    let owners = self.host.state.project_and_task_paths(root);
                    owners.iter().flat_map(|owner| ProjectProxies::of(owner).all_proxy_dirs()).collect()
                }
            },
            AllowlistOwner::Sandbox(sandbox) => {
                self.host.operator.notify_on_error(sandbox.allowlist().and_then(|list| list.fetch_log()));
                vec![sandbox.entry().proxy_dirs()]
            }
        }
    }

    /// What its proxy goes by now, or else what the next run would start with.
    pub(crate) fn in_force(&self) -> Result<Egress> {
        let is_its = |record: &Record| match (&self.owner, &record.run.kind) {
            (AllowlistOwner::Project(root), Kind::Run { .. }) => record.run.root() == Some(root),
            (AllowlistOwner::Sandbox(sandbox), Kind::LongLived) => record.run.name == sandbox.entry().name.as_str(),
            _ => false,
        };
        let (mut egress, monitored) = (self.listed()?, running::all(&self.host.state).into_iter().filter(is_its));
        egress.list.allow.extend(monitored.flat_map(|record| record.status(Duration::from_secs(2)).allowed_hosts));
        Ok(egress)
    }

    /// The same, without what the operator's answers have allowed for a run.
    fn listed(&self) -> Result<Egress> {
        let root = match &self.owner {
            AllowlistOwner::Sandbox(sandbox) => return sandbox.entry().proxy_dirs().read(),
            AllowlistOwner::Project(root) => root,
        };
        let runs = self.runs(root);
        match runs.live_proxy_dirs().pop().or(Some(runs.overlay()).filter(ProxyDirs::exists)) {
            Some(proxy_dirs) => proxy_dirs.read(),
            None => Egress::resolve_quietly(
                &self.access(root)?,
                presets::for_lock_files(root),
                &self.host.state,
                std::slice::from_ref(root),
                self.host.operator,
            ),
        }
    }

    /// As [`Self::in_force`].
    pub(crate) fn request_rules(&self) -> Result<RulesInForce> {
        let root = match &self.owner {
            AllowlistOwner::Sandbox(sandbox) => return sandbox.entry().proxy_dirs().intercepted().request_rules(),
            AllowlistOwner::Project(root) => root,
        };
        let runs = self.runs(root);
        match runs.live_proxy_dirs().pop().or(Some(runs.overlay()).filter(ProxyDirs::exists)) {
            Some(proxy_dirs) => proxy_dirs.intercepted().request_rules(),
            None => palisade_access::credentials::request_rules(
                &self.access(root)?,
                &self.host.state,
                root,
                self.host.operator,
            ),
        }
    }

    /// A project's file that is broken, as an agent may have left it, does not keep the operator from changing a list.
    fn access(&self, root: &std::path::Path) -> Result<AccessSettings> {
        let with_projects = settings::load_trusted(&settings::nearby_sources(self.host, root), Settings::default());
        let settings = with_projects.or_else(|error| {
            settings::operators(&self.host.state, root).inspect(|_| print_notice(format_args!("left out: {error}")))
        });
        Ok(settings?.access)
    }

    pub(crate) fn hosts_of(&self, preset: Preset) -> Vec<Entry> {
        self.resolve(preset, self.host.operator)
    }

    /// For a preset that the operator has not asked about.
    pub(crate) fn hosts_of_quietly(&self, preset: Preset) -> Vec<Entry> {
        self.resolve(preset, Operator::ABSENT)
    }

    fn resolve(&self, preset: Preset, operator: Operator) -> Vec<Entry> {
        let of_image = match (&self.owner, preset) {
            (AllowlistOwner::Sandbox(sandbox), Preset::Registry(PackageManager::Apt)) => {
                sandbox.allowlist().ok().and_then(|list| list.apt_mirrors())
            }
            _ => None,
        };
        of_image.unwrap_or_else(|| presets::resolve(&[Entry::Preset(preset)], self.host.state.path(), operator).entries)
    }

    /// Edits its own lists, and puts the result in force. If that fails, the edit is taken back. Gives how many running proxies took it on.
    pub(crate) fn change(&self, edit: impl FnOnce(&mut AccessSettings)) -> Result<usize> {
        let edit = |settings: &mut Settings| {
            edit(&mut settings.access);
            Ok(())
        };
        let state = &self.host.state;
        match &self.owner {
            AllowlistOwner::Sandbox(sandbox) => {
                let lock = RUNTIMES.lock_sandbox(sandbox.entry())?;
                settings::try_change(&sandbox.entry().settings_file(), edit, || {
                    sandbox.allowlist()?.reload(self.host, &lock).map(usize::from)
                })
            }
            AllowlistOwner::Project(root) => {
                state.project(root)?;
                settings::try_change(&settings::remembered_file(state, root), edit, || {
                    self.reload_projects(root, |other| other == root)
                })
            }
        }
    }

    /// Puts the settings in force wherever a proxy runs on them. Gives how many do.
    pub(crate) fn reload(&self) -> Result<usize> {
        match &self.owner {
            AllowlistOwner::Sandbox(_) => self.change(|_| ()),
            AllowlistOwner::Project(root) => self.reload_projects(root, |_| false),
        }
    }

    /// Those that share the settings of `root`, and have a proxy or `is_checked` anyway.
    fn reload_projects(&self, root: &std::path::Path, is_checked: impl Fn(&PathBuf) -> bool) -> Result<usize> {
        let is_in_use = |other: &PathBuf| {
            let runs = self.runs(other);
            is_checked(other) || runs.overlay().exists() || !runs.live_proxy_dirs().is_empty()
        };
        let others = self.host.state.projects_sharing_settings(root).into_iter();
        others.filter(is_in_use).map(|root| self.reload_project(&root)).sum()
    }

    fn reload_project(&self, root: &std::path::Path) -> Result<usize> {
        let (runs, access, state) = (self.runs(root), self.access(root)?, &self.host.state);
        // Any question about a registry is asked here, since a run's terminal is the agent's.
        let mut own = access.clone();
        own.egress_defaults = Some(false);
        Egress::resolve(&own, Vec::new(), state, &[root.to_owned()], self.host.operator)?.policy()?;
        overlay::reload(self.host, root)?;
        runs.reload()
    }
}

impl fmt::Display for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.owner {
            AllowlistOwner::Project(root) => write!(f, "the project {}", display::path(root)),
            AllowlistOwner::Sandbox(sandbox) => write!(f, "the sandbox {}", sandbox.entry().name),
        }
    }
}
