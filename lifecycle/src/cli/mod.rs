//! The command line. Each module here parses and prints; the work lives in modules named for the domain.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "palisade", version, about)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {}

pub(crate) fn main() -> ExitCode {
    match Cli::try_parse() {
        Ok(cli) => match cli.verb {},
        Err(error) => error.exit(),
    }
}
