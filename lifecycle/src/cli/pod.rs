//! The hidden verbs of a pod. A palisade on the operator's machine calls those of an image, so they keep their shape.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use palisade_kubernetes::inside;

use super::context::RunWords;

#[derive(Subcommand)]
pub(super) enum Command {
    #[command(name = inside::PROVISION_VERB)]
    Provision,
    Init {
        address_variable: String,
    },
    Proxy {
        #[arg(last = true)]
        options: Vec<OsString>,
    },
    Stash {
        name: String,
    },
    Enter {
        #[arg(long)]
        stash: Option<String>,
        #[arg(long)]
        variable: Vec<String>,
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    Await,
    Connects {
        address: SocketAddr,
    },
}

pub(super) fn run(command: Command, run_words: RunWords) -> Result<ExitCode> {
    match command {
        Command::Provision => inside::provision()?,
        Command::Init { address_variable } => inside::init(&address_variable)?,
        Command::Proxy { options } => return run_words(inside::serve_words(options)?),
        Command::Stash { name } => inside::stash(&name)?,
        Command::Enter { stash, variable, command } => inside::enter(stash.as_deref(), &variable, &command)?,
        Command::Await => inside::await_live_config()?,
        Command::Connects { address } => inside::connects(address)?,
    }
    Ok(ExitCode::SUCCESS)
}
