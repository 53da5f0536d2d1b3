//! `palisade langfuse`, and the questions of `palisade config langfuse`

use std::io;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use palisade_integrations::langfuse::tracing_settings::TracingSettings;
use palisade_integrations::langfuse::{
    INSIDE_VERB, ItemState, ItemStatus, Report, Task, TracingRequest, TracingTarget,
};
use palisade_system::host::Host;
use serde_json::json;

use super::output::{or_dash, print_json, print_line, succeeded};
use super::place::{SandboxOrHost, offer_hosts};
use crate::runtimes::RUNTIMES;
use crate::terminal::{OPERATOR, print_notice};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Write the Langfuse keys and each agent's tracing settings
    Apply(Apply),
    /// Show the tracing settings and the state of each file; exit 1 if a file is missing or out of date
    Status {
        #[command(flatten)]
        place: SandboxOrHost,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Turn tracing off and remove the key file; the keys stay in the secret store
    Disable(SandboxOrHost),
    #[command(name = INSIDE_VERB, hide = true)]
    Inside,
}

#[derive(Args)]
pub(super) struct Apply {
    #[command(flatten)]
    place: SandboxOrHost,
    /// Add the Langfuse server to the sandbox's allowlist, without asking
    #[arg(long, conflicts_with = "host")]
    allow_hosts: bool,
    /// Also install Langfuse's plugin for each installed agent
    #[arg(long)]
    plugins: bool,
}

fn target(place: &SandboxOrHost) -> Result<TracingTarget> {
    place.find().map(|(host, sandbox)| TracingTarget { host, runtimes: RUNTIMES, sandbox })
}

pub(super) fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Apply(arguments) => apply(&target(&arguments.place)?, arguments.allow_hosts, arguments.plugins),
        Command::Status { place, json } => status(&target(&place)?, json),
        Command::Disable(place) => disable(&target(&place)?),
        Command::Inside => {
            // The parser's message could quote a key.
            let request: TracingRequest =
                serde_json::from_reader(io::stdin()).map_err(|_| anyhow::anyhow!("the job is unreadable"))?;
            print_json(&request.run(&Host::on_host_or_inside(OPERATOR)?)).map(|()| ExitCode::SUCCESS)
        }
    }
}

fn print_rows(report: &Report) -> Result<()> {
    let plugins = report.plugins.iter().map(|row| (row, "the plugin for "));
    for (ItemStatus { name, state, problem }, kind) in report.files.iter().map(|row| (row, "")).chain(plugins) {
        let problem = problem.as_ref().map(|problem| format!(": {problem}")).unwrap_or_default();
        print_line(format!("{:9}  {kind}{name}{problem}", json!(state).as_str().unwrap_or_default()))?;
    }
    Ok(())
}

fn finish(report: &Report) -> Result<ExitCode> {
    print_rows(report)?;
    Ok(succeeded(report.files.iter().chain(&report.plugins).all(|row| row.state != ItemState::Failed)))
}

fn apply(target: &TracingTarget, allows_hosts: bool, with_plugins: bool) -> Result<ExitCode> {
    let tracing = target.tracing(&target.settings()?)?;
    if !tracing.enabled {
        let command = format!("palisade config set langfuse.enabled true{}", target.flag());
        print_line(format!("tracing is off, so nothing was written; to turn it on: {command}"))?;
        return Ok(ExitCode::SUCCESS);
    }
    let address = tracing.address()?;
    if !address.is_confidential() {
        print_notice(format_args!("{address} is plain http, so keys and traces cross the network in the clear"));
    }
    if let Some(sandbox) = &target.sandbox {
        sandbox.ensure_running(&target.host)?;
        let mut hosts = Vec::new();
        if address.is_loopback() {
            print_notice(format_args!(
                "in the sandbox, {address} is its own loopback; to reach this machine's port, add it to \
                 access.hostPorts"
            ));
        } else {
            hosts.push(tracing.host_entry()?);
        }
        if with_plugins {
            for source in ["@github", "@npm", "@pypi"] {
                hosts.push(source.parse()?);
            }
        }
        offer_hosts(&target.host, sandbox.as_ref(), "Langfuse", hosts, allows_hosts)?;
    }
    finish(&target.run(if with_plugins { Task::WriteWithPlugins } else { Task::Write }, tracing)?)
}

fn status(target: &TracingTarget, as_json: bool) -> Result<ExitCode> {
    if let Some(sandbox) = &target.sandbox {
        let name = &sandbox.entry().name;
        ensure!(sandbox.status().is_running(), "{name} is not running; start it: palisade start {name}");
    }
    let tracing = target.tracing(&target.settings()?)?;
    let mut shown = json!(tracing);
    let TracingSettings { enabled, base_url, environment, user_id } = &tracing;
    let state = if *enabled { "on" } else { "off" };
    let heading =
        format!("tracing is {state}: {base_url}, environment {environment}, user {}", or_dash(user_id.clone()));
    let remedy = if *enabled { "apply" } else { "disable" };
    let report = target.run(Task::Inspect, tracing)?;
    if as_json {
        (shown["files"], shown["plugins"]) = (json!(report.files), json!(report.plugins));
        print_json(&shown)?;
    } else {
        print_line(heading)?;
        print_rows(&report)?;
    }
    let is_current = report.files.iter().all(|row| row.state == ItemState::Current);
    let flag = if target.sandbox.is_some() { target.flag() } else { " --host".into() };
    if !is_current {
        print_notice(format_args!("to update the files: palisade langfuse {remedy}{flag}"));
    } else if report.plugins.iter().any(|row| row.state == ItemState::Missing) {
        print_notice(format_args!("an agent traces only with its plugin: palisade langfuse apply --plugins{flag}"));
    }
    Ok(succeeded(is_current))
}

fn disable(target: &TracingTarget) -> Result<ExitCode> {
    target.change(|settings| settings.enabled = Some(false))?;
    // A setting that is wrong must not keep the keys in place.
    let tracing = target.tracing(&target.settings()?).or_else(|_| target.tracing(&Default::default()))?;
    target.sandbox.iter().try_for_each(|sandbox| sandbox.ensure_running(&target.host).map(drop))?;
    let outcome = finish(&target.run(Task::Write, tracing)?)?;
    print_notice("tracing is off; agents and shells that are running keep the keys until you restart them");
    Ok(outcome)
}

/// Nothing is saved before the last question about the settings.
pub(super) fn configure(arguments: &Apply) -> Result<ExitCode> {
    let target = target(&arguments.place)?;
    match OPERATOR.confirm("Send agents' traces, with their prompts and output, to Langfuse?")? {
        None => return apply(&target, arguments.allow_hosts, arguments.plugins),
        Some(false)
            if target.settings()?.enabled == Some(true)
                && OPERATOR.confirm("Tracing is on. Turn it off?")? == Some(true) =>
        {
            return disable(&target);
        }
        Some(false) => return Ok(print_line("nothing was changed").map(|()| ExitCode::SUCCESS)?),
        Some(true) => {}
    }
    let mut settings = target.settings()?;
    let present = target.tracing(&settings).or_else(|_| target.tracing(&Default::default()))?;
    let tracing = loop {
        settings.base_url = Some(ask("Server", &present.base_url)?);
        settings.environment = Some(ask("Environment", &present.environment)?);
        settings.user_id = Some(ask("User id", present.user_id.as_deref().unwrap_or_default())?);
        match target.tracing(&settings) {
            Ok(tracing) => break tracing,
            Err(error) => print_notice(format_args!("{error:#}")),
        }
    };
    let mut keys = Vec::new();
    for key in target.unbound_keys()? {
        if target.store().get(&key)?.is_none()
            || OPERATOR.confirm(format_args!("Replace the stored {key}?"))? == Some(true)
        {
            keys.push((key.clone(), super::secret_input::read_value(&key)?));
        }
    }
    if let Err(error) = tracing.check_health() {
        print_notice(format_args!("from this machine, the server does not answer as Langfuse: {error:#}"));
        ensure!(OPERATOR.confirm("Save anyway?")? == Some(true), "nothing was saved");
    }
    target.store().set(&keys)?;
    if target.sandbox.is_none() && !keys.is_empty() {
        RUNTIMES.rotate_everywhere(&target.host.state)?;
    }
    target.change(|settings| {
        (settings.enabled, settings.user_id) = (Some(true), tracing.user_id);
        (settings.base_url, settings.environment) = (Some(tracing.base_url), Some(tracing.environment));
    })?;
    let with_plugins =
        arguments.plugins || OPERATOR.confirm("Install Langfuse's plugin for each agent?")? == Some(true);
    apply(&target, arguments.allow_hosts, with_plugins)
}

fn ask(what: &str, usual: &str) -> Result<String> {
    let answer = OPERATOR.ask(format_args!("{what} [{}]:", palisade_policies::text::printable(usual)))?;
    Ok(answer.filter(|answer| !answer.is_empty()).unwrap_or(usual.into()))
}
