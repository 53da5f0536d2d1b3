//! The `palisade` command.

mod cli;
mod presets;
mod proxy_image;
mod proxy_service;

use std::process::ExitCode;

fn main() -> ExitCode {
    cli::main()
}
