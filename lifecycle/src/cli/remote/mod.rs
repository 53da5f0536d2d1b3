//! `palisade remote`

mod attach;
mod check;
pub(super) mod consent;
mod gc;
mod list;
mod machine;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use palisade_process::interrupt;
use palisade_remote::UsageError;
use palisade_system::host::refuse_inside_sandbox;

use self::consent::by_signal;
use super::output::Format;
use crate::terminal::print_notice;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Create a machine at a provider, and record it in the ledger (the local list of remote machines)
    Create(machine::Create),
    /// List the recorded machines, and ask their providers which still exist
    List(list::Arguments),
    /// Run a command on a machine
    Exec(machine::Exec),
    /// Resume a remote machine, and print a token-protected URL for its agentproto daemon
    Attach(attach::Arguments),
    /// Remove a machine from the ledger; with --box, also destroy it
    Rm(machine::Remove),
    /// Find the remote machines whose session or check has ended; with --apply, destroy them
    Gc(gc::Arguments),
    /// Create a machine, run a check on it, then destroy it
    Check(check::Arguments),
    /// Create a machine, restart it, and check that Palisade still works
    RestartTest(check::RestartTest),
    /// Print a Markdown table that compares providers, from the logs of earlier checks
    Summarize {
        /// The folder of logs [default: MATRIX_OUT, else ./matrix-evidence]
        folder: Option<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
}

pub(super) fn run(command: Command) -> Result<ExitCode> {
    refuse_inside_sandbox()?;
    let outcome = match command {
        Command::Create(arguments) => machine::create(arguments),
        Command::List(arguments) => list::run(&arguments),
        Command::Exec(arguments) => machine::exec(&arguments),
        Command::Attach(arguments) => attach::run(&arguments),
        Command::Rm(arguments) => machine::remove(&arguments),
        Command::Gc(arguments) => gc::run(&arguments),
        Command::Check(arguments) => check::run(&arguments),
        Command::RestartTest(arguments) => check::restart_test(&arguments),
        Command::Summarize { folder, format } => check::summarize(folder, &format),
    };
    match outcome {
        Err(error) if error.is::<UsageError>() || interrupt::check().is_err() => {
            print_notice(format_args!("{error:#}"));
            Ok(by_signal().unwrap_or(ExitCode::from(2)))
        }
        outcome => outcome,
    }
}
