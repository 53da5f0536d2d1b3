//! The traits that a runtime implements. Code outside a runtime reaches it through these alone.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::Arc;

use anyhow::{Result, bail};
use palisade_access::egress::Egress;
use palisade_agents::launch::CatalogAgent;
use palisade_broker::{Absence, BrokerConfig};
use palisade_journal::records::GuardRecords;
use palisade_policies::hosts::Entry;
use palisade_policies::settings::{PublishedPort, Runtime as RuntimeId, Settings};
use palisade_project::Project;
use palisade_proxy::Proxy;
use palisade_system::host::Host;
use palisade_system::operator::Operator;

use crate::long_lived::variables::Variables;
use crate::long_lived::{Name, Overview, Registry, SandboxEntry, SandboxLock, Status};
use crate::spec::{Platform, SandboxSpec};
use crate::support::Support;
use crate::verify::check::Check;

/// Makes a sandbox that lasts as long as one command: `palisade run`.
pub trait OneOffRuntime {
    fn platform(&self) -> Platform;

    /// The agents that its image holds. `None` where the programs are the host's.
    fn image_agents(&self) -> Option<Vec<CatalogAgent>> {
        None
    }

    /// Offers to set up what this machine lacks. Gives reminders of what the runtime does less well here.
    fn check_machine(&self, _: &Settings, _: Operator) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Why no broker can serve its sandboxes on this machine, if none can.
    fn why_no_broker(&self) -> Option<Absence>;

    /// Returns when the command and everything that it started have ended.
    fn launch(&self, spec: &SandboxSpec, launch: &Launch) -> Result<ExitStatus>;
}

/// What a [`OneOffRuntime`] needs beside the spec.
pub struct Launch<'a> {
    pub command: &'a [OsString],
    pub project: &'a Project,
    /// It runs in this process. The runtime gives it a socket to serve.
    pub proxy: &'a Proxy,
    pub guard_records: &'a GuardRecords,
    /// There is one exactly if the spec leaves the project to a broker.
    pub broker: Option<BrokerConfig>,
    /// A private folder that is removed after the run.
    pub scratch: &'a Path,
    /// Where to listen for `palisade shell`, if the runtime can start one. No sandbox sees it.
    pub shell_socket: &'a Path,
    /// To be called as the command starts.
    pub on_start: &'a dyn Fn(Arc<dyn Running>),
    pub operator: Operator,
}

/// What the operator can do to a sandbox while it runs.
pub trait Running: Send + Sync {
    /// Asks the command to end, or if `is_forced`, kills every process. It does not wait.
    fn stop(&self, is_forced: bool) -> Result<()>;

    fn set_paused(&self, is_paused: bool) -> Result<()>;

    /// A long-lived sandbox outlasts its monitor.
    fn was_found_paused(&self) -> bool {
        false
    }

    fn published(&self) -> Vec<PublishedPort>;

    /// It takes the place of one with the same number on the host.
    fn publish(&self, _: PublishedPort) -> Result<()> {
        bail!("{FIXED_PORTS}")
    }

    fn withdraw(&self, _on_host: u16) -> Result<()> {
        bail!("{FIXED_PORTS}")
    }
}

const FIXED_PORTS: &str = "a container's ports are fixed at its start; start it again with another --publish";

/// Makes long-lived sandboxes: `palisade sandbox install`.
pub trait Runtime: Sync {
    fn id(&self) -> RuntimeId;

    fn support(&self) -> &'static Support;

    fn install_options(&self) -> InstallOptions;

    /// Fails with the remedy if its engine or program does not answer.
    fn connect(&self) -> Result<()>;

    /// What `doctor` says of it. `None` for a runtime that is not on this machine.
    fn availability(&self) -> Option<Availability> {
        None
    }

    /// The copy of this program that the entry's sandbox runs, if it is kept on this machine.
    fn kept_program(&self, _: &SandboxEntry) -> Option<PathBuf> {
        None
    }

    /// Returns `None` if the entry is another runtime's.
    fn open(&self, entry: &SandboxEntry, operator: Operator) -> Result<Option<Box<dyn Sandbox>>>;

    /// Whether it has ever started the entry, and so may hold its home.
    fn has_started(&self, entry: &SandboxEntry) -> Result<bool>;

    /// Whether an install may go ahead on an entry that `present` has now.
    fn can_take_over(&self, present: RuntimeId) -> bool {
        present == self.id()
    }

    /// Returns a test for the names that are in use outside our registry.
    fn names_in_use(&self, settings: &Settings) -> Result<NameTest>;

    /// Creates the sandbox, or applies `change` to one that exists.
    fn install(&self, entry: &SandboxEntry, host: &Host, change: Change, lock: &SandboxLock) -> Result<Installed>;

    /// What [`Self::install`] would create, as text. It changes nothing.
    fn dry_run(&self, _: &SandboxEntry, _: &Host, _: Edit) -> Result<String> {
        bail!("the {} runtime has no --dry-run", self.id())
    }

    /// What it still has of sandboxes that the `registry` has lost. Where `removes` agrees, all but the volumes is deleted.
    fn leftovers(&self, _: &Registry, _removes: Removal, _: Operator) -> Result<Vec<Leftover>> {
        Ok(Vec::new())
    }

    /// Whether it began a change to the entry that has not ended.
    fn has_unfinished_change(&self, _: &SandboxEntry) -> bool {
        false
    }

    /// Undoes that change.
    fn recover(&self, _: &SandboxEntry, _: &SandboxLock, _: Operator) -> Result<()> {
        Ok(())
    }
}

pub struct Leftover {
    pub name: Name,
    pub containers: usize,
    /// How many of those run.
    pub running: usize,
    pub volumes: Vec<String>,
    pub is_removed: bool,
}

pub type Removal<'a> = &'a dyn Fn(&Leftover) -> Result<bool>;

pub type NameTest = Box<dyn Fn(&Name) -> bool>;

pub struct Availability {
    pub outcome: Result<()>,
    pub if_available: &'static str,
    /// For an error that names no remedy of its own.
    pub usual_remedy: &'static str,
}

/// How `sandbox install` behaves for a runtime.
pub struct InstallOptions {
    pub questions: Questions,
    pub takes_linux_binary: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Questions {
    /// It asks for a name, a time zone, SSH and the rest.
    Wizard,
    /// It asks only about something that needs consent.
    WhenNeeded,
    Never,
}

/// Changes an entry's own settings. A runtime stores the result only after a good start.
pub type Edit<'a> = &'a dyn Fn(&mut Settings) -> Result<()>;

/// What an install or an upgrade asks for.
pub struct Change<'a> {
    pub edit: Edit<'a>,
    /// The static Linux program that becomes the guard and the proxy. `None` is this program.
    pub binary: Option<PathBuf>,
    pub may_build_image: bool,
    /// Otherwise the operator is asked before a restart ends any.
    pub may_end_programs: bool,
}

pub struct Installed {
    /// `None` where egress is open.
    pub egress: Option<Egress>,
    /// Lines that tell the operator what the sandbox has: its checkout, its ports.
    pub details: Vec<String>,
}

/// An error after which the command exits with the status of the runtime's own program.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ProgramFailed {
    pub status: ExitStatus,
    pub message: String,
}

/// One long-lived sandbox. Throughout, `arguments` are the operator's, for the runtime's own program.
pub trait Sandbox: Lifecycle {
    fn entry(&self) -> &SandboxEntry;

    fn runtime(&self) -> &'static dyn Runtime;

    fn status(&self) -> Status;

    fn overview(&self) -> Overview {
        let image = self.entry().own_settings().ok().and_then(|settings| settings.image.reference);
        Overview { status: self.status(), problems: Vec::new(), image, pending: Vec::new() }
    }

    /// The names of the programs that a restart would end, where the runtime can tell.
    fn programs(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Starts `shell`'s command and leaves it running. Returns its number in the sandbox.
    fn detach(&self, _: &Host, _: &Shell) -> Result<u32> {
        bail!("on {}, a command cannot be detached; start it in tmux", self.runtime().id())
    }

    fn shell(&self, host: &Host, shell: &Shell) -> Result<ExitStatus>;

    /// Has the runtime's own program print `view`.
    fn show(&self, view: View, arguments: &[OsString]) -> Result<ExitStatus>;

    fn verify(&self, host: &Host) -> Result<Vec<Check>>;

    /// Fails with the remedy if its egress is open.
    fn allowlist(&self) -> Result<&dyn Allowlist>;

    /// Fails with the reason if this program is not in the sandbox.
    fn inside(&self) -> Result<&dyn Inside>;
}

/// Starts, changes and ends a long-lived sandbox.
pub trait Lifecycle {
    /// Starts it unless it runs. Returns whether it did.
    fn ensure_running(&self, host: &Host) -> Result<bool>;

    /// For a sandbox that was running already: the fields that have changed since its start.
    fn pending_changes(&self, host: &Host) -> Result<Vec<String>>;

    /// Mends it if it should be running, and has lost a part or has ended. Returns whether it did.
    fn recover(&self, _: &Host) -> Result<bool> {
        Ok(false)
    }

    /// Why [`Self::recover`] passes it over, although others of its runtime are brought back.
    fn recovery_notice(&self) -> Option<String> {
        None
    }

    /// Puts in force those of its settings that need no restart. Returns the fields that do, or `None` if it does not
    /// run or its runtime changes nothing while it does.
    fn apply_live(&self, _: &Host, _: &SandboxLock) -> Result<Option<Vec<String>>> {
        Ok(None)
    }

    fn stop(&self, host: &Host, arguments: &[OsString]) -> Result<()>;

    fn restart(&self, host: &Host, arguments: &[OsString]) -> Result<()>;

    /// Returns the image that it then runs on.
    fn upgrade(&self, host: &Host, change: Change, lock: &SandboxLock) -> Result<String>;

    /// Names what [`Self::destroy`] would delete from the runtime.
    fn describe_resources(&self) -> Result<String>;

    /// The repositories and worktrees in its home whose work may be nowhere else, as it names them.
    fn unsaved_work(&self) -> Result<Vec<PathBuf>> {
        Ok(Vec::new())
    }

    fn destroy(&self, host: &Host, arguments: &[OsString]) -> Result<()>;
}

pub struct Shell<'a> {
    /// Empty for an interactive shell.
    pub command: &'a [OsString],
    pub as_root: bool,
    /// Lets the caller change the variables that the sandbox's user gets.
    pub adjust_variables: &'a dyn Fn(&mut Variables) -> Result<()>,
}

#[derive(Clone, Copy)]
pub enum View {
    Logs { follow: bool },
    Containers,
    ComposeFile,
}

/// What applies a sandbox's lists. The default methods suit a runtime that mounts the entry's folder.
pub trait Allowlist {
    /// Brings the lists in line with the settings. Returns whether a running proxy has taken them on.
    fn reload(&self, host: &Host, lock: &SandboxLock) -> Result<bool>;

    /// What `@apt` stands for, where the image can be asked.
    fn apt_mirrors(&self) -> Option<Vec<Entry>> {
        None
    }

    /// The proxy's counters, in Prometheus's format.
    fn metrics(&self) -> Result<String> {
        bail!("this runtime's proxy cannot be asked from here; on Kubernetes, install with --metrics-namespace")
    }

    /// Copies the proxy's log to the entry's folder.
    fn fetch_log(&self) -> Result<()> {
        Ok(())
    }

    /// Gives the proxy the credentials in the entry's folder.
    fn send_credentials(&self, _: &SandboxLock) -> Result<()> {
        Ok(())
    }
}

/// This program inside a sandbox, where it is also the guard. The default methods are as in [`Allowlist`].
pub trait Inside {
    /// Runs `palisade WORDS` as the user of the running sandbox, without its stored secrets. Returns the output.
    fn run_inside(&self, host: &Host, words: &[String], input: &str) -> Result<(ExitStatus, String)>;

    /// The command that runs this program there, with its standard input open. The caller adds the verb.
    fn program(&self) -> Result<Command> {
        bail!("this is for sandboxes on Docker and Podman; use the runtime's own program, such as `kubectl cp`")
    }

    /// Copies the guard's log to the entry's folder.
    fn fetch_guard_log(&self) -> Result<()> {
        Ok(())
    }

    /// Gives the guard the grants in the entry's folder.
    fn send_grants(&self, _: &SandboxLock) -> Result<()> {
        Ok(())
    }
}
