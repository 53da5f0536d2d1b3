//! `palisade run`

use std::ffi::OsString;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::ValueEnum;
use ipnet::IpNet;
use palisade_policies::hosts::{Binding, Entry, RequestRule, parse_authority, parse_network};
use palisade_policies::settings::{AccessSettings, Layer, Runtime, Settings, Sources};
use palisade_policies::text::printable;
use palisade_proxy::{Cure, ProxyBuilder, Tally};

use crate::host::Host;
use crate::plan::Plan;
use crate::project::Project;
use crate::report::{self, quoted, say, some_of};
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
    egress: EgressArguments,
    /// Show a file or folder of the host read-only, or lift its mask
    #[arg(long, value_name = "PATH")]
    expose: Vec<PathBuf>,
    /// Make a file or folder of the host writable
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Pass in a variable that would be dropped
    #[arg(long, value_name = "NAME", value_parser = VariableName)]
    env: Vec<String>,
    /// Show a port of the sandbox on this machine's 127.0.0.1
    #[arg(long, value_name = "PORT", value_parser = parse_port)]
    publish: Vec<NonZeroU16>,
    /// Let the sandbox reach a port on this machine's loopback
    #[arg(long, value_name = "PORT", value_parser = parse_port)]
    host_port: Vec<NonZeroU16>,
    /// The command and its arguments [default: your shell]. `claude` and `codex` are run as with --agent
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum OneOffRuntime {
    /// Linux namespaces, Landlock and seccomp
    Native,
}

#[derive(clap::Args)]
pub(super) struct EgressArguments {
    /// Allow a host: example.com, .example.com, *.example.com, an IP or CIDR, each with an optional :PORT; or @PRESET
    #[arg(long, value_name = "ENTRY")]
    allow: Vec<Entry>,
    /// Refuse a host, whatever allows it
    #[arg(long, value_name = "ENTRY")]
    deny: Vec<Entry>,
    /// Let allowed names resolve into a range that is not public
    #[arg(long, value_name = "CIDR", value_parser = parse_network)]
    allow_address: Vec<IpNet>,
    /// Keep a secret outside, and have the proxy add it toward its hosts: NAME=HOST[,HOST], github, anthropic or openai
    #[arg(long, value_name = "BINDING", value_parser = Unrepeated)]
    credential: Vec<Binding>,
    /// Allow a host only such requests: 'read-only HOST', 'push HOST/REPOSITORY' or 'GET,POST HOST/PATH'
    #[arg(long, value_name = "RULE")]
    allow_request: Vec<RequestRule>,
    /// Refuse such requests, whatever allows them
    #[arg(long, value_name = "RULE")]
    deny_request: Vec<RequestRule>,
    /// Also trust these root certificates for hosts with a credential or a request rule
    #[arg(long, value_name = "FILE", value_parser = |path: &str| std::path::absolute(path))]
    upstream_ca: Vec<PathBuf>,
}

impl EgressArguments {
    pub(super) fn into_settings(self) -> AccessSettings {
        let mut access = AccessSettings::default();
        (access.egress_allow, access.egress_deny, access.allow_addresses) = (self.allow, self.deny, self.allow_address);
        (access.request_allow, access.request_deny) = (self.allow_request, self.deny_request);
        (access.credentials, access.upstream_ca) = (self.credential, self.upstream_ca);
        access
    }
}

/// Clap's own error would repeat the value, which may be a secret given by mistake.
#[derive(Clone)]
struct Unrepeated;

impl clap::builder::TypedValueParser for Unrepeated {
    type Value = Binding;

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&clap::Arg>,
        value: &std::ffi::OsStr,
    ) -> Result<Binding, clap::Error> {
        let invalid =
            |error| clap::Error::raw(clap::error::ErrorKind::InvalidValue, format!("--credential: {error}\n"));
        value.to_string_lossy().parse().map_err(invalid)
    }
}

fn parse_port(text: &str) -> Result<NonZeroU16, &'static str> {
    text.parse().map_err(|_| {
        if text.contains(':') {
            "give one port: it has the same number inside and outside, and the address is always 127.0.0.1"
        } else {
            "a port is a number from 1 to 65535"
        }
    })
}

/// Clap's own error would repeat the value, which in `NAME=VALUE` is a secret.
#[derive(Clone)]
struct VariableName;

impl clap::builder::TypedValueParser for VariableName {
    type Value = String;

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&clap::Arg>,
        value: &std::ffi::OsStr,
    ) -> Result<String, clap::Error> {
        let message =
            "--env takes a name only, since arguments are visible to other users: NAME=VALUE palisade run --env NAME\n";
        let name = value.to_str().filter(|name| !name.is_empty() && !name.contains('='));
        name.map(str::to_owned).ok_or_else(|| clap::Error::raw(clap::error::ErrorKind::InvalidValue, message))
    }
}

pub(super) fn run(arguments: Arguments) -> Result<ExitCode> {
    let host = Host::current()?;
    let project = Project::around(&host)?;
    let mut settings = settings::load(Sources::discover(&project.root), Settings::default())?;
    if arguments.runtime.is_none()
        && (settings.runtime.is_some_and(|runtime| runtime != Runtime::Native) || settings.image.reference.is_some())
    {
        bail!(
            "the settings name a container runtime or an image; use `palisade sandbox install docker`, or add --runtime native"
        );
    }
    let from_here = |paths: Vec<PathBuf>| paths.iter().map(|path| host.absolute(path, &host.directory)).collect();
    let mut flags = arguments.egress.into_settings();
    (flags.expose, flags.write) = (from_here(arguments.expose), from_here(arguments.write));
    (flags.env, flags.publish, flags.host_ports) = (arguments.env, arguments.publish, arguments.host_port);
    settings.access.overlay(flags);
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
    let names = |paths: &[PathBuf]| Vec::from_iter(paths.iter().map(|path| report::typed(path, &host.directory)));
    let masked = names(&plan.masked);
    if let Some(first) = masked.first() {
        say(format_args!("masked {} (to show one: --expose {first})", some_of(&masked, LISTED)));
    }
    if !tracked.is_empty() {
        say(format_args!("not masked, because git tracks them: {}", some_of(&names(tracked), 3)));
    }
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
}
