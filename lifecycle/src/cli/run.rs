//! `palisade run`

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::ValueEnum;
use palisade_policies::hosts::parse_authority;
use palisade_policies::settings::{AccessSettings, EgressMode, Layer, LimitSettings, Runtime, Settings};
use palisade_policies::text::printable;
use palisade_proxy::{Cure, ProxyBuilder, Tally};

use super::access::AccessArguments;
use crate::host::Host;
use crate::plan::Plan;
use crate::project::{Project, masks};
use crate::report::{quoted, say, some_of};
use crate::run::Run;
use crate::{native, settings};

const LISTED: usize = 8;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Run this agent with its login and its own home; the words after -- are its arguments
    #[arg(long, short, value_parser = ["claude", "codex"])]
    agent: Option<String>,
    /// What the sandbox is made with
    #[arg(long, value_enum)]
    runtime: Option<OneOffRuntime>,
    #[command(flatten)]
    access: AccessArguments,
    /// The command and its arguments [default: your shell]. `claude` and `codex` are run as with --agent
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum OneOffRuntime {
    /// Linux namespaces, Landlock and seccomp
    Native,
}

pub(super) fn run(arguments: Arguments) -> Result<ExitCode> {
    let host = Host::current()?;
    let project = Project::around(&host)?;
    let mut settings = settings::load(settings::project_sources(&host.state, &project.root), Settings::default())?;
    if arguments.runtime.is_none()
        && (settings.runtime.is_some_and(|runtime| runtime != Runtime::Native) || settings.image.reference.is_some())
    {
        bail!(
            "the settings name a container runtime or an image; use `palisade sandbox install docker`, or add --runtime native"
        );
    }
    refuse_unsupported(&settings)?;
    settings.access.overlay(arguments.access.into_settings(&host));
    for name in settings.access.env.iter().filter(|name| !host.variables.contains_key(&OsString::from(name))) {
        say(format_args!("--env {name}: no such variable is exported"));
    }

    point_to_host_port(&settings.access);

    let command = arguments.agent.map(OsString::from).into_iter().chain(arguments.command).collect();
    let run = Run { host: &host, project: &project, settings: &settings, command };
    let outcome = run.execute(
        |proxy, egress| Ok(egress.parent()?.into_iter().fold(proxy, ProxyBuilder::parent)),
        |plan, tracked| announce(plan, tracked, &host),
    )?;
    summarize(&outcome.blocked);
    Ok(native::pass_on(outcome.status))
}

/// A setting that held in a container and was ignored here would be worse than an error.
fn refuse_unsupported(settings: &Settings) -> Result<()> {
    let access = &settings.access;
    let given = [
        ("access.egress = \"open\"", access.egress == Some(EgressMode::Open)),
        ("access.ssh", access.ssh == Some(true)),
        ("access.dockerSocket", access.docker_socket == Some(true)),
        ("limits", settings.limits != LimitSettings::default()),
    ];
    match given.iter().find(|(_, is_set)| *is_set) {
        Some((setting, _)) => bail!(
            "the native runtime cannot honour {setting}; unset that with `palisade config set FIELD ''`, and set it for one sandbox with --sandbox NAME"
        ),
        None => Ok(()),
    }
}

/// Clients do not send these names to a proxy.
fn point_to_host_port(access: &AccessSettings) {
    for entry in &access.egress_allow {
        let Ok((host, port)) = parse_authority(&entry.to_string()) else { continue };
        let is_given = access.host_ports.iter().any(|given| Some(given.get()) == port);
        if matches!(host.to_string().as_str(), "localhost" | "127.0.0.1" | "[::1]") && !is_given {
            let port = port.map_or("PORT".into(), |port| port.to_string());
            say(format_args!(
                "--allow {entry}: inside, that is the sandbox itself; for this machine's, use --host-port {port}"
            ));
        }
    }
}

fn announce(plan: &Plan, tracked: &[PathBuf], host: &Host) {
    masks::announce(&plan.masked, tracked, &host.directory);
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
                Some(Cure::Allow(entry)) => format!("--allow {}", quoted(&entry.to_string())),
                Some(Cure::AllowAddress(address)) => format!("--allow-address {address}"),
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
    if blocked.destinations.iter().any(|tallied| tallied.cure.is_some()) {
        say("to allow one for good, also while a run lasts: palisade egress allow HOST");
    }
}
