//! `palisade sandbox login`

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use palisade_agents::launch::Agent;
use palisade_agents::login::Source;
use palisade_policies::settings::Runtime;
use palisade_process::{Process, exit_code};
use palisade_sandbox::long_lived::Name;
use palisade_system::host::Host;
use palisade_system::programs::Programs;
use palisade_system::{disk, display};

use crate::cli::context::open_registry;
use crate::runtimes::RUNTIMES;
use crate::terminal::{OPERATOR, print_notice};

#[derive(Args)]
pub(in crate::cli) struct Login {
    /// The agent to log in to
    #[arg(value_parser = Agent::ALL.map(Agent::program))]
    agent: String,
    /// The sandbox's name [default: the only one, else this checkout's]
    name: Option<Name>,
    /// Delete the sandbox's own login, so that it uses this machine's login
    #[arg(long, conflicts_with = "arguments")]
    remove: bool,
    /// Extra arguments for the agent's login command, such as --device-auth
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

pub(super) fn login(Login { agent: program, name, remove, arguments }: Login) -> Result<ExitCode> {
    let agent = Agent::ALL.into_iter().find(|agent| agent.program() == program).context("there is no such agent")?;
    let entry = open_registry()?.1.find(name)?;
    let (name, runtime) = (&entry.name, RUNTIMES.open(&entry)?.runtime().id());
    ensure!(
        matches!(runtime, Runtime::Docker | Runtime::Podman),
        "a login cannot be refreshed for a sandbox on {runtime}; give it a key: palisade sandbox install {runtime} --name {name} --credential {}",
        if agent == Agent::Claude { "anthropic" } else { "openai" }
    );
    let own = Source::own(agent, &entry.folder);
    if remove {
        ensure!(own.folder.exists(), "{name} has no login of its own for {program}");
        disk::remove_tree(&own.folder)?;
        print_notice(format_args!("the login is deleted; to use the host's: palisade restart {name}"));
        return Ok(ExitCode::SUCCESS);
    }
    let mut command = Programs::outside(&Vec::from_iter(entry.checkout()?)).command(&program).with_context(|| {
        format!("the login is made on the host; to install {program}: palisade harness install {program} --host")
    })?;
    let folder = disk::private_directory(own.folder.clone())?;
    // Not in the checkout, whose settings a sandbox may have written.
    command.args(agent.log_in_arguments()).args(arguments).current_dir(&folder);
    command.envs(agent.login_folder_variables().iter().map(|variable| (variable, &folder)));
    let status = Process::new(command).spawn()?.wait()?;
    if status.success() {
        let has_login = own.exists(&Host::current(OPERATOR)?);
        ensure!(has_login, "{program} stored no login in {}; it may have used a keyring", display::path(&folder));
        print_notice(format_args!("the login is in {}; to use it: palisade restart {name}", display::path(&folder)));
    }
    Ok(exit_code(status))
}
