//! The command line. Each module here parses and prints; the work lives in modules named for the domain.

mod access;
mod auth;
mod catalog;
mod choices;
mod completions;
mod compose;
mod config;
mod context;
mod copy;
mod daily;
mod detach;
mod diff;
mod doctor;
mod durations;
mod egress;
mod fleet;
mod gateway;
mod git_maintenance;
mod guard;
mod guard_records;
mod held;
mod help;
pub(crate) mod hook_install;
mod import;
mod internal;
mod journal;
mod langfuse;
mod live;
mod man_pages;
mod node;
mod output;
mod own_repo;
mod place;
mod pod;
mod port;
mod project;
mod proxy;
#[cfg(test)]
mod reference;
mod remote;
mod requests;
mod run;
mod runs;
pub(crate) mod sandbox;
mod secret;
mod secret_input;
mod self_upgrade;
mod storage;
mod target;
mod task;
mod undo;
mod vendor;
mod verify;
mod watch;
mod workspace;

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use palisade_agents::catalog::CatalogKind;

use self::output::Format;
use crate::terminal::print_notice;

#[derive(Parser)]
#[command(name = "palisade", version, about)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
    /// Log each step, and each program that Palisade runs, to standard error
    #[arg(long, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// Run an agent, a command or a shell in a sandbox for this project
    Run(Box<run::Arguments>),
    /// Watch all sandboxes live, and answer their requests
    Watch(watch::Arguments),
    /// List this project's runs, or show the report of one
    Runs(runs::Arguments),
    /// List and answer sandboxes' requests for permission, from a script
    Requests(requests::Arguments),
    /// Attach this terminal to a detached run, or to a long-lived sandbox's tmux
    Attach(daily::SandboxArgument),
    /// Freeze every process of a running sandbox
    Pause(fleet::Several),
    /// Resume a paused sandbox
    Resume(fleet::Several),
    /// List, publish and withdraw the ports of a running sandbox
    Port(port::Arguments),
    /// Create a palisade.toml for this project
    Init(project::Init),
    /// Build this project's container image, and print its name
    Build(project::Build),
    /// Review and approve the settings in this project's palisade.toml
    Trust(project::Trust),
    /// Show what a run changed in this project
    Diff(diff::Arguments),
    /// Undo what a run changed in this project
    Undo(undo::Arguments),
    /// Review a sandbox's changes to hooks and settings, which need your approval
    Held(held::Arguments),
    /// Review, merge and remove tasks: the worktrees that `run --task` creates
    #[command(subcommand)]
    Task(task::Command),
    /// Check the guard's hooks, the settings and the sandbox runtimes
    Doctor(Format),
    /// See which hosts were blocked, and edit the allowlist while a sandbox runs
    #[command(subcommand)]
    Egress(egress::Command),
    /// Test that each of a sandbox's security boundaries holds
    Verify(verify::Arguments),
    /// Manage long-lived sandboxes in containers
    #[command(subcommand)]
    Sandbox(sandbox::Command),
    /// Open a shell in a sandbox
    Shell(daily::Shell),
    /// Start a long-lived sandbox
    Start(fleet::Several),
    /// End a run, or stop a long-lived sandbox and keep its data
    Stop(fleet::Forwarded),
    /// Restart a long-lived sandbox with its current settings
    Restart(fleet::Confirmed),
    /// Print a sandbox's output; on a terminal, keep following it
    Logs(daily::Logs),
    /// List this project's sandboxes, or a long-lived sandbox's containers
    Ps(daily::Ps),
    /// Delete a long-lived sandbox and its home
    Destroy(fleet::Confirmed),
    /// Copy a file or a folder into or out of a long-lived sandbox
    Cp(copy::Copy),
    /// Install coding agents, in a sandbox or on this machine
    #[command(subcommand)]
    Harness(catalog::Command),
    /// Install tools, in a sandbox or on this machine
    #[command(subcommand)]
    Tool(catalog::Command),
    /// Print a sandbox's Compose file, or add Palisade to your own Compose project
    #[command(subcommand)]
    Compose(compose::Command),
    /// Install the guard in agents, check commands against it, and read its log
    #[command(subcommand)]
    Guard(guard::Command),
    /// Run and manage the allowlist proxy as a standalone service
    #[command(subcommand)]
    Proxy(proxy::Command),
    /// Show, set and import settings
    #[command(subcommand)]
    Config(config::Command),
    /// Store and read secrets
    #[command(subcommand)]
    Secret(secret::Command),
    /// Show and prune the data that Palisade stores for each project
    Storage(storage::Arguments),
    /// Save a checkpoint, then run a git operation that the guard denies
    #[command(subcommand)]
    GitMaintenance(crate::git_maintenance::Operation),
    /// Manage machines at hosting providers, and test Palisade on them
    #[command(subcommand)]
    Remote(remote::Command),
    /// Create or update .palisade/, a team's shared rules, host lists and agent shims
    Vendor(vendor::Arguments),
    /// Clone and list workspaces: checkouts that Palisade keeps in ~/.palisade
    #[command(subcommand)]
    Workspace(workspace::Command),
    /// Set up, check or disable agents' tracing to Langfuse
    #[command(subcommand)]
    Langfuse(langfuse::Command),
    /// Keep an agent's chat bridge running in tmux
    #[command(subcommand)]
    Gateway(gateway::Command),
    /// Upgrade Palisade, the same way that it was installed
    #[command(visible_alias = "update")]
    SelfUpgrade(self_upgrade::Arguments),
    /// Print a shell completion script
    Completions {
        /// The shell to print the script for
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command
    ManPages {
        /// The folder to write the pages to, such as ~/.local/share/man/man1
        folder: PathBuf,
    },
    /// Sign in to agro-console, a service that hosts remote machines
    #[command(subcommand)]
    Auth(auth::Command),
    /// Create, list and delete nodes: machines hosted by agro-console
    #[command(subcommand)]
    Node(node::Command),

    #[command(flatten)]
    Internal(internal::Command),
}

pub(crate) fn main() -> ExitCode {
    let parsed = help::grouped(Cli::command()).try_get_matches().and_then(|matches| Cli::from_arg_matches(&matches));
    let cli = parsed.unwrap_or_else(|error| refuse(&error));
    if cli.verbose {
        crate::verbose::start();
    }
    dispatch(cli.verb).unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        if error.chain().count() > 1
            || error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != ErrorKind::BrokenPipe)
        {
            print_notice(format_args!("{error:#}"));
        }
        ExitCode::FAILURE
    })
}

fn refuse(error: &clap::Error) -> ! {
    let words = Vec::from_iter(std::env::args_os().skip(1).take(2).map(|word| word.to_string_lossy().into_owned()));
    let Some(tip) = help::tip(&words).filter(|_| error.kind() == clap::error::ErrorKind::InvalidSubcommand) else {
        error.exit()
    };
    print_notice(tip);
    std::process::exit(error.exit_code())
}

/// Runs the verb that `words` start with.
fn run_words(words: Vec<std::ffi::OsString>) -> Result<ExitCode> {
    dispatch(Cli::parse_from(["palisade".into()].into_iter().chain(words)).verb)
}

fn dispatch(verb: Verb) -> Result<ExitCode> {
    match verb {
        Verb::Run(arguments) => run::run(*arguments),
        Verb::Watch(arguments) => watch::run(arguments),
        Verb::Runs(arguments) => runs::run(&arguments),
        Verb::Requests(arguments) => requests::run(&arguments),
        Verb::Attach(which) => live::attach(&which),
        Verb::Pause(which) => fleet::set_paused(&which, true),
        Verb::Resume(which) => fleet::set_paused(&which, false),
        Verb::Port(arguments) => port::run(&arguments),
        Verb::Init(arguments) => project::init(&arguments),
        Verb::Build(arguments) => project::build(&arguments),
        Verb::Held(arguments) => held::run(&arguments),
        Verb::Task(command) => task::run(&command),
        Verb::Trust(arguments) => project::trust(&arguments),
        Verb::Verify(arguments) => verify::run(arguments),
        Verb::Sandbox(command) => sandbox::run(command),
        Verb::Shell(arguments) => daily::shell(&arguments),
        Verb::Start(which) => fleet::start(&which),
        Verb::Stop(arguments) => fleet::stop(&arguments),
        Verb::Restart(arguments) => fleet::restart(&arguments),
        Verb::Logs(arguments) => daily::logs(&arguments),
        Verb::Ps(arguments) => daily::ps(&arguments),
        Verb::Destroy(arguments) => fleet::destroy(&arguments),
        Verb::Cp(arguments) => copy::copy(&arguments),
        Verb::Harness(command) => catalog::run(CatalogKind::Harness, command),
        Verb::Tool(command) => catalog::run(CatalogKind::Tool, command),
        Verb::Compose(command) => compose::run(command),
        Verb::Egress(command) => egress::run(command),
        Verb::Guard(command) => guard::run(command),
        Verb::Proxy(command) => proxy::run(command),
        Verb::Diff(arguments) => diff::run(arguments),
        Verb::Undo(arguments) => undo::run(arguments),
        Verb::Doctor(format) => doctor::run(&format),
        Verb::Config(command) => config::run(command),
        Verb::Secret(command) => secret::run(command),
        Verb::Storage(arguments) => storage::run(&arguments),
        Verb::GitMaintenance(operation) => git_maintenance::run(&operation),
        Verb::Remote(command) => remote::run(command),
        Verb::Vendor(arguments) => vendor::run(&arguments),
        Verb::Workspace(command) => workspace::run(command),
        Verb::Langfuse(command) => langfuse::run(command),
        Verb::Gateway(command) => gateway::run(command),
        Verb::SelfUpgrade(arguments) => self_upgrade::run(&arguments),
        Verb::Completions { shell } => completions::run(shell, Cli::command()),
        Verb::ManPages { folder } => man_pages::run(&folder, Cli::command()),
        Verb::Auth(command) => auth::run(command),
        Verb::Node(command) => node::run(command),
        Verb::Internal(command) => internal::run(command, run_words),
    }
}
