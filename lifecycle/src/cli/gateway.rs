//! `palisade gateway`

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use palisade_integrations::gateway::{Backend, Gateway, GatewayStatus, Health, SUPERVISE_VERB, supervisor};
use palisade_process::exit_code;
use palisade_sandbox::runtime::Sandbox;
use palisade_system::host::{self, Host};
use palisade_system::sandbox_paths::PROGRAM;
use serde_json::json;

use super::output::{or_dash, print_json, print_line, print_table};
use super::place::{SandboxOrHost, offer_hosts};
use crate::terminal::{OPERATOR, print_notice};

const SLACK: &str = ".slack.com";

#[derive(Subcommand)]
pub(super) enum Command {
    /// Start the Pi agent with its Slack bridge, unless it is already running
    Pi(Control),
    /// Start the Hermes agent's gateway, unless it is already running
    Hermes(Control),
    /// Show the health of each gateway
    Status {
        #[command(flatten)]
        place: SandboxOrHost,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Open the Slack bridge's settings in Pi's terminal
    MsgBridge {
        #[command(flatten)]
        place: SandboxOrHost,
        /// Attach to Pi's terminal [default: yes, if you are on a terminal]
        #[arg(long)]
        attach: bool,
        /// Do not attach to Pi's terminal
        #[arg(long, conflicts_with = "attach")]
        no_attach: bool,
    },
    #[command(name = SUPERVISE_VERB, hide = true)]
    Supervise { handover: PathBuf },
}

#[derive(Args)]
pub(super) struct Control {
    #[command(flatten)]
    place: SandboxOrHost,
    /// Attach to the gateway's terminal once it has started; Ctrl-B D detaches and leaves it running
    #[arg(long)]
    attach: bool,
    /// Stop the gateway, then start it again
    #[arg(long)]
    restart: bool,
    /// Stop the gateway
    #[arg(long, conflicts_with_all = ["attach", "restart", "allow_hosts"])]
    stop: bool,
    /// Add Slack to the sandbox's allowlist, without asking
    #[arg(long, conflicts_with = "host")]
    allow_hosts: bool,
}

/// No sandbox means here: on the host, or in the sandbox that this runs in.
fn find(place: &SandboxOrHost) -> Result<(Host, Option<Box<dyn Sandbox>>)> {
    if host::looks_like_sandbox() && !place.is_given() {
        Ok((Host::on_host_or_inside(OPERATOR)?, None))
    } else {
        place.find()
    }
}

/// Through a shell's way in, which brings the sandbox's secrets and a terminal.
fn run_inside(host: &Host, sandbox: &dyn Sandbox, verb: &str, flags: &[(&str, bool)]) -> Result<ExitCode> {
    let flags = flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| *flag);
    let words = Vec::from_iter([PROGRAM, "gateway", verb].into_iter().chain(flags).map(OsString::from));
    super::daily::open_shell(host, sandbox, &words, false).map(exit_code)
}

fn prepare(host: &Host, sandbox: &dyn Sandbox, allows_hosts: bool) -> Result<()> {
    sandbox.ensure_running(host)?;
    offer_hosts(host, sandbox, "the bridge", vec![SLACK.parse()?], allows_hosts)
}

/// Tells whether it did.
fn start(gateway: &Gateway, restart: bool) -> Result<bool> {
    let is_started = gateway.start(restart)?;
    if is_started && !host::looks_like_sandbox() {
        print_notice(
            "the gateway is not in a sandbox: whoever can message the agent can run commands as you, limited only by \
             the guard",
        );
    }
    Ok(is_started)
}

fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

pub(super) fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Pi(control) => return control_backend(Backend::Pi, &control),
        Command::Hermes(control) => return control_backend(Backend::Hermes, &control),
        Command::Status { place, json } => status(&place, json)?,
        Command::MsgBridge { place, attach, no_attach } => {
            ensure!(!attach || has_terminal(), "--attach needs a terminal");
            let (host, sandbox) = find(&place)?;
            if let Some(sandbox) = sandbox {
                prepare(&host, sandbox.as_ref(), false)?;
                return run_inside(&host, sandbox.as_ref(), "msg-bridge", &[("--no-attach", no_attach)]);
            }
            let gateway = Gateway::new(&host, Backend::Pi);
            start(&gateway, false)?;
            gateway.type_line("/msg-bridge")?;
            print_line("typed /msg-bridge into Pi's terminal")?;
            if has_terminal() && !no_attach {
                gateway.attach()?;
            }
        }
        Command::Supervise { handover } => supervisor::run(&handover, OPERATOR)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn control_backend(backend: Backend, control: &Control) -> Result<ExitCode> {
    ensure!(!control.attach || has_terminal(), "--attach needs a terminal");
    let (host, sandbox) = find(&control.place)?;
    if let Some(sandbox) = sandbox {
        if !control.stop {
            prepare(&host, sandbox.as_ref(), control.allow_hosts)?;
        } else if !sandbox.status().is_running() {
            return Ok(print_line(format!("the {backend} gateway is not running")).map(|()| ExitCode::SUCCESS)?);
        }
        let flags = [("--attach", control.attach), ("--restart", control.restart), ("--stop", control.stop)];
        return run_inside(&host, sandbox.as_ref(), &backend.to_string(), &flags);
    }
    if control.allow_hosts {
        host::refuse_inside_sandbox().context("--allow-hosts")?;
    }
    let gateway = Gateway::new(&host, backend);
    let outcome = match control.stop {
        true if gateway.stop()? => "is stopped".into(),
        true => "is not running".into(),
        false if start(&gateway, control.restart)? => {
            format!("is started, in the tmux session {}", backend.session())
        }
        false => "is running already".into(),
    };
    print_line(format!("the {backend} gateway {outcome}"))?;
    if control.attach {
        gateway.attach()?;
    }
    Ok(ExitCode::SUCCESS)
}

fn status(place: &SandboxOrHost, as_json: bool) -> Result<()> {
    let statuses: Vec<GatewayStatus> = match find(place)? {
        (host, None) => Backend::ALL.map(|backend| Gateway::new(&host, backend).status()).into(),
        (_, Some(sandbox)) if !sandbox.status().is_running() => Backend::ALL.map(GatewayStatus::stopped).into(),
        (host, Some(sandbox)) => {
            let (_, answer) =
                sandbox.inside()?.run_inside(&host, &["gateway", "status", "--json"].map(String::from), "")?;
            let name = &sandbox.entry().name;
            let advice = || format!("{name} gave no report; if its Palisade is older: palisade sandbox upgrade {name}");
            serde_json::from_str(&answer).ok().with_context(advice)?
        }
    };
    if as_json {
        return print_json(&statuses);
    }
    let row = |it: &GatewayStatus| {
        let health = |health: Health| json!(health).as_str().unwrap_or_default().to_owned();
        let (restarts, age) =
            (it.restarts.map(|count| count.to_string()), it.heartbeat_age.map(|age| format!("{age} s ago")));
        [it.backend.to_string(), health(it.status), or_dash(restarts), or_dash(age)]
    };
    Ok(print_table(["BACKEND", "STATUS", "RESTARTS", "HEARTBEAT"], statuses.iter().map(row))?)
}
