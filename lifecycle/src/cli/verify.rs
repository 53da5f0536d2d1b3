//! `palisade verify`

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use palisade_policies::text::printable;
use palisade_sandbox::long_lived::{self, Name};
use palisade_system::host::refuse_inside_sandbox;

use super::context::open_registry;
use super::output::succeeded;
use crate::run;
use crate::runtimes::RUNTIMES;
use crate::terminal::print_notice;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Test this running long-lived sandbox [default: a temporary native sandbox]
    name: Option<Name>,
    /// Test the running service of this project's Compose overlay
    #[arg(long, conflicts_with = "name")]
    overlay: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(arguments: Arguments) -> Result<ExitCode> {
    refuse_inside_sandbox()?;
    let checks = match arguments.name {
        None if arguments.overlay => palisade_containers::overlay::verify(&open_registry()?.0)?,
        None => {
            if let Some(first) = long_lived::entries().unwrap_or_default().first() {
                print_notice(format_args!(
                    "probing a native sandbox; for a long-lived one, name it: palisade verify {}",
                    first.name
                ));
            }
            run::verify::native()?
        }
        name => {
            let (host, registry) = open_registry()?;
            RUNTIMES.connect(&registry.find(name)?)?.verify(&host)?
        }
    };
    let mut output = io::stdout().lock();
    if arguments.json {
        writeln!(output, "{}", crate::cli::output::json_line(&serde_json::to_value(&checks)?))?;
    } else {
        for check in &checks {
            let detail = check.detail.as_deref().map(|detail| format!(": {}", printable(detail))).unwrap_or_default();
            writeln!(
                output,
                "{:4}  {:7}  {}{detail}",
                if check.holds { "ok" } else { "FAIL" },
                printable(&check.layer),
                printable(&check.claim)
            )?;
        }
    }
    Ok(succeeded(checks.iter().all(|check| check.holds)))
}
