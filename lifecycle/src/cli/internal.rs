//! The hidden verbs, under which this program runs as a part of a sandbox or on behalf of another command.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use palisade_agents::login;
use palisade_containers::inside::{archive, tether};
use palisade_containers::long_lived::{RECOVER_VERB, keys, logins, monitor, supervisor};
#[cfg(target_os = "linux")]
use palisade_containers::one_off;
use palisade_containers::root::{self, ROOT_VERB};
use palisade_containers::{inside, project_image, sidecar, trust};
use palisade_journal::storage::{SWEEP_VERB, Storage, sweep};
use palisade_process::exit_code;
use palisade_sandbox::long_lived::unsaved;
use palisade_sandbox::long_lived::{Name, Registry};
use palisade_sandbox::relay::{Address, Route};
use palisade_sandbox::verify;
use palisade_system::host::Host;
use palisade_system::state::StateHome;

use super::context::RunWords;
use crate::runtimes::RUNTIMES;
use crate::terminal::OPERATOR;

#[derive(Subcommand)]
pub(super) enum Command {
    #[cfg(target_os = "linux")]
    #[command(name = palisade_native::ENTER_VERB, hide = true)]
    Enter { channel: i32 },
    #[cfg(target_os = "linux")]
    #[command(name = palisade_native::TRIAL_VERB, hide = true)]
    TryNamespaces,
    #[command(name = verify::PROBE_VERB, hide = true)]
    Probe,
    #[command(name = verify::container::PROBE_VERB, hide = true)]
    ProbeContainer,
    #[command(name = verify::container::CANARY_VERB, hide = true)]
    Canary,
    #[command(name = inside::INIT_VERB, hide = true)]
    Init {
        #[arg(long)]
        route: Vec<Route>,
        #[arg(long)]
        sshd: bool,
        /// The proxy for the connections that are redirected.
        #[arg(long)]
        gateway: Option<Address>,
        /// Adds a `--listen` with this port to that verb.
        #[arg(long)]
        listen_inside: Option<u16>,
        /// A verb to go on with.
        #[arg(last = true)]
        then: Vec<OsString>,
    },
    #[cfg(target_os = "linux")]
    #[command(name = one_off::INIT_VERB, hide = true)]
    OneOff,
    #[command(name = project_image::PROVISION_VERB, hide = true)]
    Provision {
        #[arg(value_parser = ["packages", "agents", "mirrors", "relay"])]
        step: Option<String>,
    },
    #[command(name = inside::PREPARE_VERB, hide = true)]
    Prepare,
    #[cfg(target_os = "linux")]
    #[command(name = palisade_containers::redirect::REDIRECT_VERB, hide = true)]
    Redirect,
    #[command(name = keys::LEND_VERB, hide = true)]
    LendKeys { name: Name },
    #[command(name = monitor::MONITOR_VERB, hide = true)]
    Monitor { name: Name },
    #[command(name = supervisor::SUPERVISE_VERB, hide = true)]
    Supervise { name: Name },
    #[command(name = tether::TETHER_VERB, hide = true)]
    Tether {
        file: PathBuf,
        #[arg(long)]
        spare_nohup: bool,
    },
    #[command(name = tether::DETACH_VERB, hide = true)]
    Detach {
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// With no path, these two mean the home.
    #[command(name = archive::PACK_VERB, hide = true)]
    Pack { path: Option<PathBuf> },
    #[command(name = archive::UNPACK_VERB, hide = true)]
    Unpack { target: Option<PathBuf>, name: Option<PathBuf> },
    #[command(name = super::detach::KEEP_VERB, hide = true)]
    KeepTerminal {
        folder: PathBuf,
        #[arg(last = true)]
        words: Vec<OsString>,
    },
    #[command(name = trust::TRUST_VERB, hide = true)]
    TrustStores,
    #[command(name = ROOT_VERB, hide = true)]
    Root {
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    #[command(name = palisade_containers::uncovered::UNCOVERED_VERB, hide = true)]
    Uncovered,
    #[command(name = unsaved::VERB, hide = true)]
    Unsaved,
    #[command(name = verify::container::journal::JOURNAL_PROBE_VERB, hide = true)]
    ProbeJournal,
    #[cfg(target_os = "linux")]
    #[command(name = sidecar::BROKER_VERB, hide = true)]
    Broker {
        #[arg(long)]
        namespace: bool,
    },
    #[command(name = login::refresh::REFRESH_VERB, hide = true)]
    RefreshLogin,
    #[command(name = login::home::HOME_VERB, hide = true)]
    HomeLogins,
    #[command(name = login::keeper::KEEPER_VERB, hide = true)]
    KeepLogins {
        #[arg(long)]
        claude: Option<PathBuf>,
        #[arg(long)]
        codex: Option<PathBuf>,
        #[arg(long)]
        roots: PathBuf,
        #[arg(long)]
        tokens: PathBuf,
    },
    #[command(name = palisade_keys::helper::VERB, hide = true)]
    Keys(palisade_keys::helper::Helper),
    #[command(name = RECOVER_VERB, hide = true)]
    Recover { name: Name },
    #[command(name = super::completions::NAMES_VERB, hide = true)]
    SandboxNames,
    #[command(name = super::completions::TASKS_VERB, hide = true)]
    TaskNames,
    #[command(name = SWEEP_VERB, hide = true)]
    Sweep,
    #[command(name = palisade_kubernetes::inside::POD_VERB, hide = true, subcommand)]
    Pod(super::pod::Command),
}

pub(super) fn run(command: Command, run_words: RunWords) -> Result<ExitCode> {
    match command {
        #[cfg(target_os = "linux")]
        Command::Enter { channel } => return Ok(palisade_native::enter(channel, OPERATOR)?),
        #[cfg(target_os = "linux")]
        Command::TryNamespaces => return Ok(palisade_native::try_namespaces()),
        Command::Probe => verify::probe()?,
        Command::ProbeContainer => verify::container::probe()?,
        Command::Canary => verify::container::canary()?,
        Command::Init { route, sshd, gateway, listen_inside, mut then } => {
            if let Some(port) = listen_inside {
                then.extend(
                    inside::internal_addresses()?.iter().map(|address| format!("--listen={address}:{port}").into()),
                );
            }
            inside::start(route, sshd, gateway, OPERATOR)?;
            return if then.is_empty() { inside::idle() } else { run_words(then) };
        }
        #[cfg(target_os = "linux")]
        Command::OneOff => return one_off::init(OPERATOR),
        Command::Provision { step } => project_image::provision(step.as_deref(), OPERATOR)?,
        Command::Prepare => inside::prepare()?,
        #[cfg(target_os = "linux")]
        Command::Redirect => palisade_sandbox::transparent::redirect::install()?,
        Command::LendKeys { name } => {
            let (host, registry) = super::context::open_registry()?;
            keys::serve(&registry.entry(name), &host)?
        }
        Command::Monitor { name } => {
            let (host, registry) = (Host::current(OPERATOR)?, Registry::open(&StateHome::open()?)?);
            monitor::serve(&registry.entry(name), &host)?
        }
        Command::Supervise { name } => {
            supervisor::serve(&Registry::open(&StateHome::open()?)?.entry(name), &Host::current(OPERATOR)?)?
        }
        Command::Tether { file, spare_nohup } => tether::watch(&file, spare_nohup)?,
        Command::Detach { command } => tether::detach(&command)?,
        Command::Pack { path } => {
            // Standard output by itself would be flushed at each line end.
            let output = BufWriter::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
            match path {
                Some(path) => {
                    let name = super::copy::name_of(&path)?;
                    archive::pack(&fs_err::canonicalize(&path)?, name, &|_| false, output)?;
                }
                None => OPERATOR.notify_each(archive::pack_home(output)?),
            }
        }
        Command::Unpack { target, name } => match target.zip(name) {
            Some((target, name)) => archive::unpack(io::stdin().lock(), &target, &name, || Ok(()))?,
            None => archive::restore_home(io::stdin().lock())?,
        },
        Command::KeepTerminal { folder, words } => return super::detach::keep(&folder, words),
        Command::TrustStores => trust::list_stores()?,
        Command::Root { command } => return root::run(&command).map(exit_code),
        Command::Uncovered => palisade_containers::uncovered::answer()?,
        Command::Unsaved => unsaved::list()?,
        Command::ProbeJournal => verify::container::journal::attempt(sidecar::write_through_broker)?,
        #[cfg(target_os = "linux")]
        Command::Broker { namespace } => sidecar::serve(namespace)?,
        Command::RefreshLogin => login::refresh::serve()?,
        Command::HomeLogins => login::home::serve()?,
        Command::KeepLogins { claude, codex, roots, tokens } => {
            logins::keep([claude, codex], &roots, &tokens, OPERATOR)?
        }
        Command::Keys(helper) => return helper.run(),
        Command::Pod(command) => return super::pod::run(command, run_words),
        Command::Recover { name } => drop(RUNTIMES.lock_sandbox(&Registry::open(&StateHome::open()?)?.entry(name))?),
        Command::Sweep => sweep::run(&Storage::here()?)?,
        Command::SandboxNames => super::completions::list_names()?,
        Command::TaskNames => super::completions::list_tasks()?,
    }
    Ok(ExitCode::SUCCESS)
}
