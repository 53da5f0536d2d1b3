//! `palisade run`

use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::ValueEnum;
use palisade_access::egress::remedy;
use palisade_access::secrets::Store;
use palisade_access::settings;
use palisade_agents::catalog::{Catalog, CatalogKind, Id};
use palisade_agents::launch::{AgentCommand, AgentSelection, CatalogAgent};
use palisade_monitor::record::{Cause, Ending};
use palisade_monitor::running;
use palisade_policies::settings::{AccessSettings, Cpus, Layer, Memory, Runtime, Settings};
use palisade_policies::text::printable;
use palisade_project::Project;
use palisade_proxy::{ProxyBuilder, Refusal, Tally};
use palisade_sandbox::long_lived::Name;
use palisade_sandbox::spec::ssh_and_kube::SshLogin;
use palisade_sandbox::spec::ssh_and_kube::access::SshAndKubeAccess;
use palisade_sandbox::spec::{OpenedPaths, why_no_task};
use palisade_system::display::quoted;
use palisade_system::exit;
use palisade_system::host::Host;
use palisade_tasks::{TaskName, Tasks};

use super::access::AccessArguments;
use super::{detach, durations};
use crate::run::{self, Handling, RunRequest};
use crate::runtimes;
use crate::terminal::{self, OPERATOR, print_notice};

const LISTED: usize = 8;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Run this agent from `palisade harness list`, with its login and a private home; arguments after -- go to the
    /// agent
    #[arg(long, short)]
    agent: Option<Id>,
    /// Run this program instead of the agent; arguments after -- go to the program
    #[arg(long, short, value_name = "PROGRAM", value_parser = ProgramName)]
    entrypoint: Option<OsString>,
    /// The kind of sandbox [default: native; if the settings name an image, rootless Podman, else Docker]
    #[arg(long, value_enum)]
    runtime: Option<RuntimeChoice>,
    /// How many CPUs the sandbox may use; 0 means no limit [default: all; in a container, 1]
    #[arg(long, short)]
    cpus: Option<Cpus>,
    /// How much memory the sandbox may use; 0 means no limit [default: 3/4 of this machine's; in a container, 2G]
    #[arg(long, short)]
    memory: Option<Memory>,
    /// Let programs create user namespaces, as browsers do for their own sandbox. This exposes more of the kernel
    #[arg(long)]
    nested_namespaces: bool,
    /// Start even on a machine where the journal cannot run. Git hooks that the sandbox creates then reach this machine
    #[arg(long)]
    allow_no_journal: bool,
    /// Run in the background and print the run's name; `palisade attach` connects to its terminal
    #[arg(long, short)]
    detach: bool,
    /// The id that a detached run was given beforehand
    #[arg(long = detach::ID_FLAG, hide = true)]
    id: Option<String>,
    /// The run's name, for `ps`, `shell`, `stop` and `runs` [default: the task's name, or the project's name and a few
    /// digits]
    #[arg(long)]
    name: Option<Name>,
    /// Work in this task: a separate git worktree and branch, created on first use
    #[arg(long, value_name = "NAME")]
    task: Option<TaskName>,
    /// Stop the run after this long, such as 90s, 30m or 8h, and exit with status 124
    #[arg(long, value_name = "DURATION", value_parser = durations::parse)]
    timeout: Option<Duration>,
    #[command(flatten)]
    access: AccessArguments,
    #[command(flatten)]
    ssh_and_kube: SshAndKubeArguments,
    /// The command and its arguments [default: the image's agent, else a shell]. A known agent is run as with --agent
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
struct SshAndKubeArguments {
    /// Give the sandbox your kubeconfig's minikube context, and allow access to that cluster
    #[arg(long)]
    minikube: bool,
    /// Give the sandbox this kubeconfig's current context, and allow access to that cluster
    #[arg(long, value_name = "FILE")]
    minikube_kubeconfig: Option<PathBuf>,
    /// Let the sandbox connect to this SSH server
    #[arg(long, value_name = "USER@HOST[:PORT]", requires = "ssh_key")]
    ssh: Option<SshLogin>,
    /// The private key for --ssh; the sandbox can read it
    #[arg(long, value_name = "FILE", requires = "ssh")]
    ssh_key: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum RuntimeChoice {
    /// This machine's own programs, isolated with Linux namespaces, Landlock and seccomp
    Native,
    /// A Docker container of the project's image
    Docker,
    /// A Podman container of the project's image
    Podman,
}

pub(super) fn run(arguments: Arguments) -> Result<ExitCode> {
    runtimes::require_linux()?;
    let mut host = Host::current(OPERATOR)?;
    // In a task's own folder, that task is meant.
    let own_task = host.state.task_around(&host.directory).and_then(|root| host.state.task_at(root)?.parse().ok());
    let task = arguments.task.or(own_task).map(|name| (Tasks::around(&host), name));
    let mut project = match &task {
        Some((tasks, _)) if host.state.task_around(&host.directory).is_some() => Project::at(&tasks.checkout),
        _ => Project::around(&host)?,
    };
    if arguments.id.is_some() {
        terminal::never_ask();
    } else if arguments.detach && task.is_none() {
        return detach::start(&host.state.project(&project.root)?);
    }
    let sources = settings::nearby_sources(&host, &project.root);
    let files = settings::project_files(&sources);
    let mut settings = settings::load(sources, Settings::default(), OPERATOR)?;
    settings.runtime = arguments.runtime.map(Runtime::from).or(settings.runtime);
    settings.limits.cpus = arguments.cpus.or(settings.limits.cpus);
    settings.limits.memory = arguments.memory.or(settings.limits.memory);
    settings.access.nested_namespaces =
        arguments.nested_namespaces.then_some(true).or(settings.access.nested_namespaces);
    settings.journal.required = arguments.allow_no_journal.then_some(false).or(settings.journal.required);
    settings.access.overlay(arguments.access.into_settings(&host));
    if let Some((tasks, name)) = task.as_ref().filter(|_| arguments.detach && arguments.id.is_none()) {
        // The record of a detached run goes into the task's folder, so that has to be there first.
        require_broker(palisade_broker::why_unavailable())?;
        let root = tasks.make_or_resume(name, &host, &settings)?.task.root;
        return detach::start(&host.state.project(&root)?);
    }
    export_stored(&mut host, &settings.access)?;
    let ssh_and_kube = arguments.ssh_and_kube.resolve(&settings, &host, &project)?;
    settings.access.overlay(ssh_and_kube.access.clone());

    let chosen = arguments
        .agent
        .map(|id| CatalogAgent::of(Catalog::load(CatalogKind::Harness, None)?.find(&id)?))
        .transpose()?;
    let runtime = runtimes::for_run(&host, &project, &settings, &files)?;
    let of_runtime = runtime.check_machine(&settings, OPERATOR)?;
    let (mut name, mut locked) = (arguments.name.map(|it| it.to_string()), None);
    let lost_settings = host.state.lost_settings_notice(&project.root);
    if let Some((tasks, task)) = &task {
        require_broker(runtime.why_no_broker())?;
        project.require_ownership()?;
        let entered = locked.insert(tasks.make_or_resume(task, &host, &settings)?);
        entered.enter(&mut host, &mut settings.access.publish)?;
        project = Project::at(&entered.task.root);
        name = name.or(Some(task.to_string()).filter(|name| is_free_name(&host, name)));
    }
    let mut selection = AgentSelection { chosen, in_image: runtime.image_agents() };
    let flags = arguments.entrypoint.is_none().then(|| typed_flags(arguments.command.len()));
    let command = command(&mut selection, arguments.entrypoint, arguments.command);
    let is_chosen = selection.chosen.is_some();
    let request = RunRequest {
        host: &host,
        project: &project,
        settings: &settings,
        runtime: &*runtime,
        agent: AgentCommand::new(command, selection, &host, &project)?,
        ssh_and_kube,
        reminders: Vec::from_iter(
            super::import::unread_file_notice(&project.root).into_iter().chain(lost_settings).chain(of_runtime),
        ),
        handling: Handling { name, id: arguments.id, timeout: arguments.timeout },
    };
    let program = (!is_chosen).then(|| quoted(&request.agent.program_word().to_string_lossy()));
    let outcome = run::execute(request, &|proxy, egress| {
        Ok(egress.parent(OPERATOR)?.into_iter().fold(proxy, ProxyBuilder::parent))
    })?;
    summarize(&outcome.blocked);
    OPERATOR.notify_each(outcome.ending.as_ref().and_then(|ending| super::runs::summary(&outcome.record, ending)));
    if let Some(task) = locked.as_ref().map(|it| &it.task) {
        OPERATOR.notify_on_error(task.pin_private_references());
        print_notice(format_args!(
            "to see the work of task {0}: palisade diff {0}. To merge it: palisade task accept {0}",
            task.name
        ));
    }
    if let Some((flags, resume)) = flags.zip(outcome.resume).filter(|_| std::io::stdin().is_terminal()) {
        let words = Vec::from_iter(flags.into_iter().chain(["--".into()]).chain(program).chain(resume));
        print_notice(format_args!(
            "the conversation is kept in the sandbox's home; to go on: palisade {}",
            words.join(" ")
        ));
    }
    match outcome.ending {
        Some(Ending { cause: Some(Cause::TimedOut), exit_code: Some(code), .. }) => Ok(ExitCode::from(code as u8)),
        _ => Ok(exit::pass_on(outcome.status)),
    }
}

fn require_broker(why_none: Option<palisade_broker::Absence>) -> Result<()> {
    why_none.map_or(Ok(()), |why| bail!("{}", why_no_task(why.cause())))
}

/// Another project may have a task of the same name.
fn is_free_name(host: &Host, name: &str) -> bool {
    !host.state.sandboxes().join(name).exists() && running::all(&host.state).iter().all(|it| it.run.name != name)
}

/// This process's arguments before the command, which has `length` words, as they are typed in a shell.
fn typed_flags(length: usize) -> Vec<String> {
    let mut words = Vec::from_iter(std::env::args_os().skip(1).map(|word| quoted(&word.to_string_lossy())));
    words.truncate(words.len().saturating_sub(length));
    words.pop_if(|last| last == "--");
    words.retain(|word| !word.starts_with(&format!("--{}=", detach::ID_FLAG)));
    words
}

/// With Docker, `-e` sets a variable. Clap's own error would repeat the value, which may then be a secret.
#[derive(Clone)]
struct ProgramName;

impl clap::builder::TypedValueParser for ProgramName {
    type Value = OsString;

    fn parse_ref(&self, _: &clap::Command, _: Option<&clap::Arg>, value: &OsStr) -> Result<OsString, clap::Error> {
        let message = "-e is --entrypoint, and takes a program. For a variable: NAME=VALUE palisade run --env NAME\n";
        match value.to_string_lossy().split_once('=') {
            Some((name, _)) if !name.contains('/') => {
                Err(clap::Error::raw(clap::error::ErrorKind::InvalidValue, message))
            }
            _ => Ok(value.into()),
        }
    }
}

impl From<RuntimeChoice> for Runtime {
    fn from(choice: RuntimeChoice) -> Self {
        match choice {
            RuntimeChoice::Native => Self::Native,
            RuntimeChoice::Docker => Self::Docker,
            RuntimeChoice::Podman => Self::Podman,
        }
    }
}

/// `access.env` may name a stored secret, as it may for a long-lived sandbox.
fn export_stored(host: &mut Host, access: &AccessSettings) -> Result<()> {
    let missing = Vec::from_iter(access.env.iter().filter(|name| !host.variables.contains_key(OsStr::new(name))));
    if missing.is_empty() {
        return Ok(());
    }
    let stored = Store::at(host.state.path(), OPERATOR).read()?.secrets;
    for name in missing {
        match stored.iter().find(|(key, _)| key.as_str() == name) {
            Some((_, value)) => drop(host.variables.insert(name.into(), value.expose().into())),
            None => print_notice(format_args!("--env {name}: no such variable is exported, or stored as a secret")),
        }
    }
    Ok(())
}

/// Where no command is given, the image's usual agent becomes the chosen one.
fn command(selection: &mut AgentSelection, entrypoint: Option<OsString>, words: Vec<OsString>) -> Vec<OsString> {
    let are_arguments = words.first().is_none_or(|word| word.as_encoded_bytes().starts_with(b"-"));
    if selection.chosen.is_none() && (are_arguments || entrypoint.is_some()) {
        selection.chosen = selection.default_agent();
    }
    if let Some(agent) = selection.chosen.as_ref().filter(|agent| agent.harness.is_none()) {
        print_notice(format_args!(
            "the guard has no hook for {}; the sandbox and its proxy still apply",
            agent.program
        ));
    }
    match (entrypoint, &selection.chosen) {
        (Some(program), _) => [vec![program], words].concat(),
        (None, Some(agent)) => agent.command(words),
        (None, None) => words,
    }
}

impl SshAndKubeArguments {
    fn resolve(&self, settings: &Settings, host: &Host, project: &Project) -> Result<SshAndKubeAccess> {
        let writable = [vec![project.root.clone()], OpenedPaths::resolve(settings, host, project)?.writable].concat();
        let mut ssh_and_kube = SshAndKubeAccess::default();
        if let Some((login, key)) = self.ssh.as_ref().zip(self.ssh_key.as_ref()) {
            ssh_and_kube.add_ssh(login, key, host, &writable)?;
        }
        if self.minikube || self.minikube_kubeconfig.is_some() {
            ssh_and_kube.add_cluster(self.minikube_kubeconfig.as_deref(), host, &writable)?;
        }
        Ok(ssh_and_kube)
    }
}

fn summarize(blocked: &Tally) {
    if blocked.destinations.is_empty() {
        return;
    }
    let rows: Vec<(String, String)> = (blocked.destinations.iter().take(LISTED))
        .map(|tallied| {
            let remedy = match &tallied.remedy {
                Some(remedy) => remedy::RUN_FLAGS.words_for(remedy, tallied.exemption.as_ref()),
                None => match remedy::request_flags(&tallied.refusal.request_rules(&tallied.destination)) {
                    Some(flags) if tallied.count > 1 => format!("{flags}  # for the last one"),
                    Some(flags) => flags,
                    None if matches!(tallied.refusal, Refusal::Scope(..)) => {
                        "--allow-request 'push HOST/REPOSITORY BRANCH'".into()
                    }
                    None => tallied.refusal.to_string(),
                },
            };
            let why = if let Refusal::Scope(_, why) = &tallied.refusal { format!("  # {why}") } else { String::new() };
            (format!("{} ({}x)", tallied.destination, tallied.count), remedy + &printable(&why))
        })
        .collect();
    let width = rows.iter().map(|(what, _)| what.len()).max().unwrap_or_default();
    let mut lines: Vec<String> = rows.iter().map(|(what, remedy)| format!("  {what:width$}  {remedy}")).collect();
    let more = blocked.destinations.len() - rows.len();
    lines.extend((more > 0).then(|| format!("  and {more} more")));
    print_notice(format_args!("blocked hosts, each with the flag that would allow it:\n{}", lines.join("\n")));
    // Only one is spelt out: the sandbox chose these hosts, and each deserves a look of its own.
    let mut unlisted = blocked.destinations.iter().filter(|it| !matches!(it.refusal, Refusal::Scope(..)));
    if let Some((tallied, remedy)) = unlisted.find_map(|it| Some((it, it.remedy.as_ref()?))) {
        let words = remedy::EGRESS_ALLOW_FLAGS.words_for(remedy, tallied.exemption.as_ref());
        print_notice(format_args!(
            "to allow {} for good: palisade egress allow --project {words}",
            tallied.destination
        ));
    }
}
