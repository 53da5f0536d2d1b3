//! What git runs inside, in place of its signing program and of ssh.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use palisade_process::Process;

use crate::{Endpoint, relay, signing};

pub const VERB: &str = "__keys";

#[derive(Args)]
pub struct Helper {
    endpoint: Endpoint,
    #[command(subcommand)]
    role: Role,
}

#[derive(Subcommand)]
enum Role {
    Ssh {
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
    SshKeygen {
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
    Gpg {
        /// `gpg` or `gpgsm`.
        program: String,
        /// The name of the operator's key.
        #[arg(long)]
        key: OsString,
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
}

impl Helper {
    pub fn run(self) -> Result<ExitCode> {
        match self.role {
            Role::Ssh { arguments } => relay::client::ssh(self.endpoint, &arguments),
            Role::SshKeygen { arguments } => signing::client::ssh_keygen(self.endpoint, &arguments),
            Role::Gpg { program, key, arguments } => signing::client::gpg(self.endpoint, &program, &key, &arguments),
        }
    }
}

/// Leaves the job to the sandbox's own program.
pub(crate) fn hand_over(program: &str, arguments: &[OsString]) -> Result<ExitCode> {
    Err(Process::new(Command::new(program).args(arguments)).exec()).with_context(|| not_installed(program))
}

pub(crate) fn not_installed(program: &str) -> String {
    format!("this needs {program}, which cannot be run in the sandbox; install it there")
}
