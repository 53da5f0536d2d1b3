//! `palisade run`

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::ValueEnum;
use palisade_access::egress::remedy;
use palisade_access::secrets::Store;
use palisade_access::settings;
use palisade_agents::catalog::{Catalog, CatalogKind, Id};
use palisade_agents::launch::{AgentSelection, CatalogAgent};
use palisade_policies::settings::{AccessSettings, Cpus, EgressMode, Layer, Memory, Runtime, Settings};
use palisade_policies::text::printable;
use palisade_project::{Project, masks};
use palisade_proxy::{ProxyBuilder, Tally};
use palisade_system::display::{quoted, some_of};
use palisade_system::host::Host;
use palisade_system::terminal::say;

use super::access::AccessArguments;
use crate::plan::ssh_and_kube::{Login, SshAndKubeAccess};
use crate::plan::{OpenedPaths, Plan};
use crate::project_image::{self, Recipe};
use crate::run::{Choices, Run};
use crate::runtimes::native;
use crate::runtimes::one_off::{self, Container};
use crate::terminal::OPERATOR;

const LISTED: usize = 8;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Run this agent of `harness list`, with its login and its own home; the words after -- are its arguments
    #[arg(long, short)]
    agent: Option<Id>,
    /// Run this in the agent's place; the words after -- are its arguments
    #[arg(long, short, value_name = "PROGRAM")]
    entrypoint: Option<OsString>,
    /// What the sandbox is made with [default: native; with an image in the settings, rootless Podman, else Docker]
    #[arg(long, value_enum)]
    runtime: Option<OneOffRuntime>,
    /// How many processors a container may use; 0 is no limit [default: 1]
    #[arg(long, short)]
    cpus: Option<Cpus>,
    /// How much memory a container may use; 0 is no limit [default: 2G]
    #[arg(long, short)]
    memory: Option<Memory>,
    #[command(flatten)]
    access: AccessArguments,
    #[command(flatten)]
    ssh_and_kube: PassArguments,
    /// The command and its arguments [default: the image's agent, else a shell]. An agent is run as with --agent
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
struct PassArguments {
    /// Give the sandbox the minikube context of your kubeconfig, and open its server
    #[arg(long)]
    minikube: bool,
    /// The same for the current context of this file
    #[arg(long, value_name = "FILE")]
    minikube_kubeconfig: Option<PathBuf>,
    /// Open SSH to this machine
    #[arg(long, value_name = "USER@HOST[:PORT]", requires = "ssh_key")]
    ssh: Option<Login>,
    /// The private key for --ssh, which the sandbox can read
    #[arg(long, value_name = "FILE", requires = "ssh")]
    ssh_key: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum OneOffRuntime {
    /// Linux namespaces, Landlock and seccomp, around this machine's programs
    Native,
    /// A container of the project's image
    Docker,
    /// The same, on Podman
    Podman,
}

pub(super) fn run(arguments: Arguments) -> Result<ExitCode> {
    let mut host = Host::current(OPERATOR)?;
    let project = Project::around(&host)?;
    let sources = settings::nearby_sources(&host, &project.root);
    let files = settings::project_files(&sources);
    let mut settings = settings::load(sources, Settings::default(), OPERATOR)?;
    let chosen = arguments.runtime.map(|runtime| match runtime {
        OneOffRuntime::Native => Runtime::Native,
        OneOffRuntime::Docker => Runtime::Docker,
        OneOffRuntime::Podman => Runtime::Podman,
    });
    let runtime = chosen.or(settings.runtime);
    let is_native = runtime.map_or(!project_image::is_named(&settings.image), |runtime| runtime == Runtime::Native);
    settings.limits.cpus = arguments.cpus.or(settings.limits.cpus);
    settings.limits.memory = arguments.memory.or(settings.limits.memory);
    refuse_unsupported(&settings, is_native)?;
    settings.access.overlay(arguments.access.into_settings(&host));
    export_stored(&mut host, &settings.access)?;

    let mut choices =
        Choices { ssh_and_kube: arguments.ssh_and_kube.resolve(&settings, &host, &project)?, ..Choices::default() };
    settings.access.overlay(choices.ssh_and_kube.access.clone());
    if let Some(id) = &arguments.agent {
        choices.selection.chosen = Some(CatalogAgent::of(Catalog::load(CatalogKind::Harness, None)?.find(id)?)?);
    }
    if !is_native {
        let catalog = Catalog::load(CatalogKind::Harness, None)?;
        let recipe = Recipe::new(&settings.image, &catalog, &files, &project.root)?;
        choices.selection.in_image =
            Some(recipe.agents.iter().map(|item| CatalogAgent::of(item)).collect::<Result<_>>()?);
        let engine = one_off::engine(runtime)?;
        let image = recipe.ensure(engine, &host.state.project(&project.root)?, false)?;
        choices.container = Some(Container::new(engine, image, settings.limits.clone()));
    }
    let command = command(&mut choices.selection, arguments.entrypoint, arguments.command);
    let run = Run { host: &host, project: &project, settings: &settings, command, choices };
    let outcome = run.execute(
        |proxy, egress| Ok(egress.parent(OPERATOR)?.into_iter().fold(proxy, ProxyBuilder::parent)),
        |plan, tracked| announce(plan, tracked, &host),
    )?;
    summarize(&outcome.blocked);
    Ok(native::pass_on(outcome.status))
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
            None => say(format_args!("--env {name}: no such variable is exported, or stored as a secret")),
        }
    }
    Ok(())
}

/// Where no command is given, the image's usual agent becomes the chosen one.
fn command(selection: &mut AgentSelection, entrypoint: Option<OsString>, words: Vec<OsString>) -> Vec<OsString> {
    let are_arguments = words.first().is_none_or(|word| word.as_encoded_bytes().starts_with(b"-"));
    if selection.chosen.is_none() && (are_arguments || entrypoint.is_some()) {
        selection.chosen = selection.usual();
    }
    if let Some(guest) = selection.chosen.as_ref().filter(|guest| guest.harness.is_none()) {
        say(format_args!("the guard has no hook for {}; the sandbox and its proxy still hold", guest.program));
    }
    match (entrypoint, &selection.chosen) {
        (Some(program), _) => [vec![program], words].concat(),
        (None, Some(guest)) => guest.command(words),
        (None, None) => words,
    }
}

impl PassArguments {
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

/// A setting that held in another runtime and was ignored here would be worse than an error.
fn refuse_unsupported(Settings { access, limits, .. }: &Settings, is_native: bool) -> Result<()> {
    let given = [
        ("access.egress = \"open\"", access.egress == Some(EgressMode::Open)),
        ("access.ssh", access.ssh == Some(true)),
        ("access.dockerSocket", access.docker_socket == Some(true)),
    ];
    if let Some((setting, _)) = given.iter().find(|(_, is_set)| *is_set) {
        bail!(
            "`palisade run` cannot honour {setting}; unset that with `palisade config set FIELD ''`, and set it for one sandbox with --sandbox NAME"
        );
    }
    let is_limited = limits.cpus.and_then(Cpus::limit).is_some()
        || limits.memory.and_then(Memory::limit).is_some()
        || limits.processes.is_some();
    if is_native && is_limited {
        bail!(
            "the native runtime cannot honour limits; use --runtime docker or podman, or lift them: --cpus 0 --memory 0"
        );
    }
    Ok(())
}

fn announce(plan: &Plan, tracked: &[PathBuf], host: &Host) {
    OPERATOR.notify_each(masks::notices(&plan.masked, tracked, &host.directory, "--expose"));
    let withheld: Vec<String> = plan.withheld_variables.iter().map(|name| quoted(&printable(name))).collect();
    if let Some(first) = withheld.first() {
        say(format_args!("dropped {} (to pass one: --env {first})", some_of(&withheld, LISTED)));
    }
}

fn summarize(blocked: &Tally) {
    if blocked.destinations.is_empty() {
        return;
    }
    let rows: Vec<(String, String)> = (blocked.destinations.iter().take(LISTED))
        .map(|tallied| {
            let remedy = match &tallied.cure {
                Some(cure) => remedy::OF_RUN.lifting(cure, tallied.exemption.as_ref()),
                None => match tallied.refusal.request_rule(&tallied.destination) {
                    Some(rule) if tallied.count > 1 => {
                        format!("--allow-request {}  # for the last one", quoted(&rule.to_string()))
                    }
                    Some(rule) => format!("--allow-request {}", quoted(&rule.to_string())),
                    None => tallied.refusal.to_string(),
                },
            };
            (format!("{} ({}x)", tallied.destination, tallied.count), remedy)
        })
        .collect();
    let width = rows.iter().map(|(what, _)| what.len()).max().unwrap_or_default();
    let mut lines: Vec<String> = rows.iter().map(|(what, remedy)| format!("  {what:width$}  {remedy}")).collect();
    let more = blocked.destinations.len() - rows.len();
    lines.extend((more > 0).then(|| format!("  and {more} more")));
    say(format_args!("blocked hosts, each with the flag that would allow it:\n{}", lines.join("\n")));
    // Only one is spelt out: the sandbox chose these hosts, and each deserves a look of its own.
    if let Some((tallied, cure)) = blocked.destinations.iter().find_map(|it| Some((it, it.cure.as_ref()?))) {
        let words = remedy::OF_ALLOW.lifting(cure, tallied.exemption.as_ref());
        say(format_args!("to allow {} for good: palisade egress allow --project {words}", tallied.destination));
    }
}
