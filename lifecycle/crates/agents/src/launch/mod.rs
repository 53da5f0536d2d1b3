//! What Claude Code and Codex need in order to run unattended and guarded in a sandbox.

mod claude;
mod codex;
pub mod home;
mod keys;
pub mod selection;

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use palisade_access::presets::preset;
use palisade_http::BareUrl;
use palisade_policies::hosts::{self, Entry};
use palisade_policies::text;
use palisade_project::Project;
use palisade_system::host::Host;
use palisade_system::loopback::is_relayed;

pub use self::claude::drop_ins as claude_drop_ins;
pub use self::home::AgentHome;
pub use self::selection::{AgentSelection, CatalogAgent};

const SETTINGS_LIMIT: u64 = 64 * 1024 * 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Agent {
    Claude,
    Codex,
}

/// What one agent takes from the host.
struct Profile {
    /// The name of its program, and with a dot in front, of its folder in the home.
    name: &'static str,
    /// Moves that folder elsewhere.
    folder_variable: &'static str,
    keys: Vec<keys::KeyLocation>,
    /// Its model's address, where the operator has chosen one.
    base_url: Option<String>,
    /// Instructions and extensions in its folder, which are shown read-only.
    shown: &'static [&'static str],
    login: home::Login,
}

impl Agent {
    pub const ALL: [Self; 2] = [Self::Claude, Self::Codex];

    fn profile(self, host: &Host) -> Profile {
        match self {
            Self::Claude => claude::profile(host),
            Self::Codex => codex::profile(host),
        }
    }

    /// Where it logs in and reaches its maker's models.
    pub fn hosts(self) -> Option<Entry> {
        preset(match self {
            Self::Claude => "anthropic",
            Self::Codex => "openai",
        })
    }

    /// The host's managed settings, with the hook that runs `program` and unattended mode added.
    pub fn managed_files(self, program: &Path, workspace: &Path) -> Result<Vec<(PathBuf, String)>> {
        match self {
            Self::Claude => claude::managed_files(program),
            Self::Codex => codex::managed_files(program, workspace),
        }
    }
}

fn folder(host: &Host, name: &str, variable: &str) -> PathBuf {
    host.variable(variable).map_or_else(|| host.home.join(format!(".{name}")), PathBuf::from)
}

fn read_if_present(path: &Path) -> Result<Option<String>> {
    match text::read(path, SETTINGS_LIMIT) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// The command to run, and the agent that it starts, if any.
pub struct AgentCommand {
    pub command: Vec<OsString>,
    /// The command's file on the host.
    program: Option<PathBuf>,
    agent: Option<(Agent, Profile)>,
    selection: AgentSelection,
}

impl AgentCommand {
    /// Without a command, the operator's shell.
    pub fn new(
        mut command: Vec<OsString>,
        mut selection: AgentSelection,
        host: &Host,
        project: &Project,
    ) -> Result<Self> {
        let is_on_host = selection.in_image.is_none();
        if command.is_empty() && is_on_host {
            command.push(host.variable("SHELL").unwrap_or("/bin/sh".as_ref()).into());
        } else if command.is_empty() {
            command.extend(["sh", "-c", palisade_system::sandbox_paths::BEST_SHELL].map(OsString::from));
        }
        let start = after_env(&command);
        let word = Path::new(&command[start]);
        let program = match word.components().count() {
            _ if !is_on_host => None,
            2.. => Some(host.directory.join(word)),
            _ => host.search_path().find(word),
        };
        let is_started = |name: &str| word.file_name() == Some(OsStr::new(name));
        selection.chosen = selection
            .chosen
            .or_else(|| selection.in_image.iter().flatten().find(|it| is_started(&it.program)).cloned());
        let is_meant = |name: &str| selection.chosen.as_ref().map_or(is_started(name), |guest| guest.program == name);
        let mut profiles = Agent::ALL.into_iter().map(|agent| (agent, agent.profile(host)));
        let agent = profiles.find(|(_, profile)| is_meant(profile.name));
        // `env` may set another PATH.
        if (agent.is_some() || selection.chosen.is_some()) && is_on_host && start == 0 && program.is_none() {
            let word = word.display().to_string();
            let id = selection.chosen.as_ref().map_or(&word, |guest| &guest.id);
            bail!("{word} is not installed, or not on your PATH; to install it: palisade harness install {id} --host");
        }
        if matches!(agent, Some((Agent::Codex, _))) && is_started("codex") && !project.root.join(".git").exists() {
            codex::allow_outside_git(&mut command, start);
        }
        Ok(Self { command, program, agent, selection })
    }

    fn profile(&self) -> Option<&Profile> {
        self.agent.as_ref().map(|(_, profile)| profile)
    }

    /// Paths of the host that have to be in sight.
    pub fn needs(&self) -> Vec<PathBuf> {
        let real = self.program.as_ref().and_then(|program| program.canonicalize().ok());
        let is_package =
            |folder: &&Path| folder.ends_with("node_modules") || folder.join("codex-package.json").exists();
        let package = real.as_ref().and_then(|real| real.ancestors().filter(is_package).last());
        package.map(Path::to_owned).into_iter().chain(self.program.clone()).collect()
    }

    /// The operator's instructions and extensions for the agent.
    pub fn instructions(&self, host: &Host) -> Vec<PathBuf> {
        let Some(profile) = self.profile() else { return Vec::new() };
        profile.shown.iter().map(|name| host.home.join(format!(".{}", profile.name)).join(name)).collect()
    }

    pub fn login_variables(&self) -> Vec<String> {
        self.profile().into_iter().flat_map(|profile| &profile.keys).map(|place| place.name.clone()).collect()
    }

    pub fn hosts(&self) -> Vec<Entry> {
        let model = self.model_address().filter(|(host, _)| !is_relayed(host));
        let model = model.map(|(host, port)| Entry::for_destination(&host, port));
        let guests = self.selection.chosen.iter().flat_map(|guest| guest.hosts.clone());
        self.agent.as_ref().and_then(|(agent, _)| agent.hosts()).into_iter().chain(model).chain(guests).collect()
    }

    /// A model or gateway that the operator runs on this machine.
    pub fn host_ports(&self) -> Option<u16> {
        self.model_address().filter(|(host, _)| is_relayed(host)).map(|(_, port)| port)
    }

    fn model_address(&self) -> Option<(hosts::Host, u16)> {
        let destination = BareUrl::parse(self.profile()?.base_url.as_ref()?)?.destination;
        Some((destination.host, destination.port))
    }
}

/// Where the program's name is in `env [OPTION]... [NAME=VALUE]... PROGRAM`, and otherwise 0.
fn after_env(command: &[OsString]) -> usize {
    let is_env = |word: &OsString| Path::new(word).file_name() == Some(OsStr::new("env"));
    let mut at = usize::from(command.first().is_some_and(is_env));
    while let Some(word) = command.get(at).filter(|_| at > 0) {
        at += match word.to_string_lossy().as_ref() {
            "-u" | "--unset" | "-C" | "--chdir" => 2,
            text if text.starts_with('-') || text.contains('=') || is_env(word) => 1,
            _ => return at,
        };
    }
    0
}
