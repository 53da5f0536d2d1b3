//! `palisade remote check`, `restart-test` and `summarize`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use palisade_remote::check::{Check, CheckKind, CheckReport, RestartMode, summary};
use palisade_remote::matrix::output_folder;
use palisade_remote::providers::{Provider, ProviderRegistry};
use palisade_system::display;

use super::consent::{by_signal, consent};
use crate::cli::choices;
use crate::cli::output::{Format, print_json, print_line, succeeded};
use crate::terminal::{OPERATOR, print_notice};

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    #[command(flatten)]
    target: Target,
    /// The check to run: fresh-install, palisade-rows, cg-probe, or the path of a script
    #[arg(default_value = "fresh-install")]
    check: PathBuf,
    /// Only check that the account works, and list the features that the provider lacks
    #[arg(long, conflicts_with = "check")]
    preflight: bool,
}

#[derive(Args)]
pub(in crate::cli) struct RestartTest {
    #[command(flatten)]
    target: Target,
    /// How the test file is written to disk before the restart
    #[arg(value_parser = choices::restart_mode())]
    mode: RestartMode,
}

#[derive(Args)]
struct Target {
    /// The hosting provider: e2b, boat, box, exedev, vercel, agro-console, ssh, or an adapter's name
    provider: String,
    /// The Linux build of palisade to upload [default: this program, unless INSTALL_URL is set]
    #[arg(long, value_name = "PATH")]
    linux_binary: Option<PathBuf>,
    /// Do not ask for confirmation before creating a machine
    #[arg(long, short)]
    yes: bool,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    if !arguments.preflight {
        return run_check(&arguments.target, &CheckKind::Script(&arguments.check));
    }
    let provider = ProviderRegistry::load(OPERATOR)?.open(&arguments.target.provider)?;
    preflight(&*provider)?;
    print_line(format!("preflight ok: {}", provider.name()))?;
    let missing_capabilities: Vec<&str> =
        provider.missing_capabilities().into_iter().map(|capability| capability.description()).collect();
    print_notice(format_args!("{} cannot: {}", provider.name(), missing_capabilities.join("; ")));
    Ok(ExitCode::SUCCESS)
}

pub(super) fn restart_test(arguments: &RestartTest) -> Result<ExitCode> {
    run_check(&arguments.target, &CheckKind::Restart(arguments.mode))
}

fn preflight(provider: &dyn Provider) -> Result<()> {
    provider.preflight().with_context(|| format!("preflight failed: {}", provider.name()))
}

fn run_check(target: &Target, kind: &CheckKind) -> Result<ExitCode> {
    let provider = ProviderRegistry::load(OPERATOR)?.open(&target.provider)?;
    let check = Check::prepare(&*provider, kind, target.linux_binary.as_deref(), crate::linux_program::own)?;
    preflight(&*provider)?;
    consent(
        target.yes,
        &format!("Create a machine on {} for this check? It may be billed.", provider.name()),
        "add --yes",
    )?;
    // The terminal may be gone by now, and the run goes on without it.
    let announce = |log: &_| drop(print_line(format!("log: {}", display::path(log))));
    let CheckReport { log, passed, skipped, failed, problems } = check.run(OPERATOR, announce)?;
    problems.iter().for_each(print_notice);
    let names = if failed.is_empty() { String::new() } else { format!(" ({})", display::short_list(&failed, 8)) };
    print_notice(format_args!(
        "{passed} passed, {skipped} skipped, {} failed{names}; see {}",
        failed.len(),
        display::path(&log)
    ));
    Ok(by_signal().unwrap_or(succeeded(failed.is_empty() && problems.is_empty())))
}

pub(super) fn summarize(folder: Option<PathBuf>, format: &Format) -> Result<ExitCode> {
    let evidence = summary::read_logs(&folder.map_or_else(output_folder, Ok)?)?;
    if format.json {
        print_json(&evidence)?;
    } else {
        io::stdout().write_all(summary::markdown(&evidence).as_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}
