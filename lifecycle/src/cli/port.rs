//! `palisade port`

use std::num::NonZeroU16;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Subcommand;
use palisade_access::settings;
use palisade_monitor::control;
use palisade_monitor::record::Record;
use palisade_policies::settings::{PublishedPort, Settings};
use palisade_sandbox::long_lived::{Name, Registry, SettingsLayers};
use palisade_system::host::Host;
use serde_json::{Value, json};

use super::output::{self, Format};
use super::target::{self, IfSeveral};
use crate::runtimes::RUNTIMES;
use crate::terminal::OPERATOR;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The sandbox's name [default: the one running in this project]
    #[arg(long, global = true, value_name = "NAME")]
    sandbox: Option<Name>,
}

#[derive(Subcommand)]
enum Command {
    /// List the ports that a running sandbox publishes on this machine
    List(Format),
    /// Publish a sandbox port on this machine's 127.0.0.1; a long-lived sandbox saves it in its settings
    Publish {
        /// The port; 8080:3000 publishes sandbox port 3000 as 8080, replacing any earlier mapping of 8080
        #[arg(value_name = "[HOST_PORT:]PORT")]
        port: PublishedPort,
    },
    /// Stop publishing a port, and close its connections
    Withdraw {
        /// The published port on this machine
        #[arg(value_name = "HOST_PORT", value_parser = super::access::parse_port)]
        port: NonZeroU16,
    },
}

pub(super) fn as_json(ports: &[PublishedPort]) -> Value {
    ports.iter().map(|port| json!({"host": port.on_host, "sandbox": port.inside})).collect()
}

/// Puts `new` in the place of a long-lived sandbox's own setting for that number, and in force.
fn change_stored(host: &Host, record: &Record, on_host: NonZeroU16, new: Option<PublishedPort>) -> Result<()> {
    let entry = Registry::open(&host.state)?.find(record.run.name.parse().ok())?;
    let (name, lock, sandbox) = (&entry.name, RUNTIMES.lock_sandbox(&entry)?, RUNTIMES.open(&entry)?);
    let edit = |settings: &mut Settings| {
        let ports = &mut settings.access.publish;
        let was_own = ports.extract_if(.., |port| port.on_host == on_host).count() > 0;
        ensure!(
            was_own || new.is_some(),
            "{name}'s own settings do not publish {on_host}; see: palisade config show --sandbox {name}"
        );
        ports.extend(new);
        Ok(())
    };
    settings::try_change(&entry.settings_file(), edit, || {
        ensure!(
            sandbox.apply_live(host, &lock)?.is_some_and(|pending| pending.iter().all(|it| it != "access.publish")),
            "that port changes only with a restart of {name}; see `palisade sandbox install --help` for --publish"
        );
        let is_left = SettingsLayers::of(&entry)?.load_trusted()?.access.publish.iter().any(|it| it.on_host == on_host);
        ensure!(
            new.is_some() || !is_left,
            "another file publishes {on_host} too; see: palisade config show --sandbox {name}"
        );
        Ok(())
    })
}

pub(super) fn run(Arguments { command, sandbox }: &Arguments) -> Result<ExitCode> {
    let host = Host::current(OPERATOR)?;
    ensure!(
        sandbox.is_some() || target::running_here(&host).len() < 2,
        "several sandboxes run in this project; choose one of `palisade ps` with --sandbox NAME"
    );
    let record = target::monitored(&host, sandbox.as_ref(), IfSeveral::Refuse)?;
    let line =
        |port: &PublishedPort| format!("port {} of {} is at 127.0.0.1:{}", port.inside, record.run.name, port.on_host);
    match *command {
        Command::List(Format { json }) => {
            let ports = record.command(&control::Command::Status)?.published;
            if json {
                output::print_json(&as_json(&ports))?;
            } else {
                ports.iter().try_for_each(|port| output::print_line(line(port)))?;
            }
        }
        Command::Publish { port } => {
            if target::is_run(&record) {
                record.command(&control::Command::Publish(port))?;
            } else {
                change_stored(&host, &record, port.on_host, Some(port))?;
            }
            output::print_line(line(&port))?;
        }
        Command::Withdraw { port } => {
            if target::is_run(&record) {
                record.command(&control::Command::Withdraw(port.get()))?;
            } else {
                change_stored(&host, &record, port, None)?;
            }
            output::print_line(format!("127.0.0.1:{port} is withdrawn"))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
