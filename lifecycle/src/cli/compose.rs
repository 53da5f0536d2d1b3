//! `palisade compose`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use palisade_containers::overlay::{self, OverlayRequest};
use palisade_process::exit_code;
use palisade_sandbox::runtime::View;
use palisade_system::host::Host;

use super::daily::ForwardedArguments;
use crate::terminal::OPERATOR;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Print a sandbox's resolved Compose file
    Config(ForwardedArguments),
    /// Generate a Compose overlay that puts one of your own services behind the guard and the proxy
    Overlay {
        /// The Compose service that runs the agent
        #[arg(long, value_name = "NAME")]
        service: String,
        /// The project's Compose file; repeatable [default: those that Compose finds]
        #[arg(long, short, value_name = "FILE")]
        file: Vec<PathBuf>,
        /// Accept a way around the proxy that the audit reported under this name
        #[arg(long, value_name = "NAME")]
        acknowledge: Vec<String>,
        /// A static Linux build of palisade to use in the containers [default: this program]
        #[arg(long, value_name = "PATH")]
        linux_binary: Option<PathBuf>,
    },
}

pub(super) fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Config(arguments) => config(&arguments),
        Command::Overlay { service, file, acknowledge, linux_binary } => {
            let binary = crate::linux_program::choose(linux_binary)?;
            let request = OverlayRequest { service, files: file, acknowledged: acknowledge, binary };
            write!(io::stdout(), "{}", overlay::generate(&Host::current(OPERATOR)?, request)?)?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn config(arguments: &ForwardedArguments) -> Result<ExitCode> {
    arguments.which.connect()?.1.show(View::ComposeFile, &arguments.arguments).map(exit_code)
}
