//! `palisade remote create`, `exec` and `rm`

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, value_parser};
use palisade_remote::ledger::{Ledger, Row};
use palisade_remote::machines::Machines;
use palisade_remote::providers::{MachineSpec, ProviderRegistry};
use palisade_remote::streams::Streams;
use palisade_system::display::quoted;
use palisade_system::untrusted_output::Relay;
use serde_json::json;

use super::consent::consent;
use crate::cli::output::{Format, print_json, print_line};
use crate::terminal::{OPERATOR, print_notice};

#[derive(Args)]
pub(in crate::cli) struct Create {
    /// The hosting provider: e2b, boat, box, exedev, vercel, agro-console, ssh, or an adapter's name
    provider: String,
    /// A label to refer to the machine by
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    label: Option<String>,
    /// The image or template to boot [default: the provider's]
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// The machine's size, as the provider names it
    #[arg(long)]
    size: Option<String>,
    /// How long the machine runs before the provider stops it
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u32).range(1..=2_592_000))]
    ttl: Option<u32>,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub(in crate::cli) struct Exec {
    /// The machine's label, its ID or the start of its ID
    machine: String,
    /// Stop waiting for the command after this many seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = value_parser!(u64).range(1..=86_400))]
    timeout: u64,
    /// The command and its arguments. For a pipeline: -- sh -c 'A | B'
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

#[derive(Args)]
pub(in crate::cli) struct Remove {
    /// The machine's label, its ID or the start of its ID
    machine: String,
    /// Also destroy the machine and all its data
    #[arg(long = "box")]
    destroy: bool,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn create(arguments: Create) -> Result<ExitCode> {
    let Create { provider: name, label, image, size, ttl, yes, format } = arguments;
    let (provider, ledger) = (ProviderRegistry::load(OPERATOR)?.open(&name)?, Ledger::locate()?);
    let mut spec = MachineSpec::new("palisade-", "%m%d-%H%M%S", "palisade".into())?;
    (spec.image, spec.size, spec.seconds) = (image, size, ttl);
    provider.validate(&spec)?;
    let namesake = ledger.read()?.rows().into_iter().find(|row| label.is_some() && row.label == label);
    if let Some(row) = namesake {
        bail!(
            "{} has that label; choose another, or destroy that machine: palisade remote rm {} --box",
            row.id,
            quoted(&row.id)
        );
    }
    provider.preflight().with_context(|| format!("{name} is not ready"))?;
    consent(yes, &format!("Create a machine on {name}? It may be billed."), "add --yes")?;
    let machines = Machines { ledger: &ledger, provider: &*provider, operator: OPERATOR };
    let id = machines.create(&spec, label.as_deref())?;
    if format.json {
        print_json(&ledger.read()?.raw_rows().iter().find(|row| row["sandboxId"] == id))?;
    } else {
        print_line(&id)?;
        print_notice(format_args!("next: palisade remote exec {} -- uname -a", quoted(label.as_ref().unwrap_or(&id))));
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn exec(arguments: &Exec) -> Result<ExitCode> {
    let ledger = Ledger::locate()?;
    let row = ledger.read()?.find(&arguments.machine)?.with_context(|| unknown(&arguments.machine))?;
    ensure!(row.state.is_live(), "{} is {}; make another: palisade remote create", row.id, row.state.name());
    let words: Vec<String> = arguments.command.iter().map(|word| quoted(word)).collect();
    let limit = Duration::from_secs(arguments.timeout);
    let streams = Streams { stdout: &mut Relay::to(io::stdout()), stderr: &mut Relay::to(io::stderr()), limit };
    let provider = ProviderRegistry::load(OPERATOR)?.open(&row.provider)?;
    let machines = Machines { ledger: &ledger, provider: &*provider, operator: OPERATOR };
    let status = machines.exec(&row, &words.join(" "), streams)?;
    Ok(u8::try_from(status).map_or(ExitCode::FAILURE, ExitCode::from))
}

pub(super) fn remove(arguments: &Remove) -> Result<ExitCode> {
    match (take_out(arguments), arguments.format.json) {
        (Ok(row), true) => print_json(&json!({"ok": true, "removed": row.id, "boxStopped": arguments.destroy}))?,
        (Ok(row), false) if arguments.destroy => {
            print_line(format!("destroyed {}, and removed it from the ledger", row.id))?
        }
        (Ok(row), false) if row.state.is_live() => {
            print_line(format!("removed {} from the ledger; the machine is left on {}", row.id, row.provider))?;
        }
        (Ok(row), false) => print_line(format!("removed {} from the ledger", row.id))?,
        (Err(error), true) => {
            print_json(&json!({"ok": false, "error": format!("{error:#}")}))?;
            return Ok(ExitCode::FAILURE);
        }
        // A row's provider is no part of the command line, so an unknown one is no usage error.
        (Err(error), false) => bail!("{error:#}"),
    }
    Ok(ExitCode::SUCCESS)
}

fn take_out(arguments: &Remove) -> Result<Row> {
    let (ledger, wanted) = (Ledger::locate()?, &arguments.machine);
    let row = ledger.read()?.find(wanted)?;
    // The start of an id must not win over the whole name of a sandbox here.
    let is_exact = row.as_ref().is_some_and(|row| row.id == *wanted || row.label.as_ref() == Some(wanted));
    ensure!(
        is_exact || !is_local(wanted),
        "{wanted} is a sandbox on this computer; to delete it: palisade destroy {wanted}"
    );
    let row = row.with_context(|| unknown(wanted))?;
    if arguments.destroy {
        let provider = ProviderRegistry::load(OPERATOR)?.open(&row.provider)?;
        let question = format!("Destroy {} on {}, with all that is on it?", row.id, row.provider);
        consent(arguments.yes, &question, &format!("palisade remote rm {} --box --yes", quoted(&row.id)))?;
        provider.destroy(&row.id).with_context(|| format!("{} was not destroyed, and its row is kept", row.id))?;
    }
    ledger.change(|snapshot| snapshot.remove(&row.id))?;
    Ok(row)
}

fn is_local(name: &str) -> bool {
    let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    is_name && palisade_system::state::StateHome::existing().is_some_and(|state| state.sandboxes().join(name).is_dir())
}

fn unknown(wanted: &str) -> String {
    format!("no machine in the ledger matches {wanted}; to see them: palisade remote list")
}
