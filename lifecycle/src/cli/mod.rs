//! The command line. Each module here parses and prints; the work lives in modules named for the domain.

mod proxy;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "palisade", version, about)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Run the allowlist proxy by itself
    #[command(subcommand)]
    Proxy(proxy::Command),
}

pub(crate) fn main() -> ExitCode {
    let outcome = match Cli::parse().verb {
        Verb::Proxy(command) => proxy::run(command),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("palisade: {error:#}");
        ExitCode::FAILURE
    })
}
