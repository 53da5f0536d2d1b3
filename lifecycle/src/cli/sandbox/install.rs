//! `palisade sandbox install`: its flags, and the choice of runtime.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, Args, ValueEnum};
use palisade_policies::settings::{Cpus, EgressMode, ImageMode, Memory, Runtime, Settings};
use palisade_policies::text;
use palisade_sandbox::image_reference;
use palisade_sandbox::long_lived::Name;
use palisade_sandbox::runtime::Questions;
use palisade_sandbox::support::Feature;
use palisade_system::host::Host;
use palisade_system::{display, paths};

use super::kubernetes;
use super::request::InstallRequest;
use crate::cli::access::{AccessArguments, parse_port};
use crate::cli::context::open_registry;
use crate::linux_program;
use crate::runtimes::RUNTIMES;
use crate::terminal;

#[derive(Clone, Copy, ValueEnum)]
enum Choice {
    /// Docker, with Compose
    Docker,
    /// Podman, rootless or not, with Docker Compose
    Podman,
    /// Pods in a cluster, through kubectl
    Kubernetes,
    /// NVIDIA OpenShell, which does its own isolation and has no guard
    Openshell,
    /// Accepted only so that the error can say what to use instead.
    #[value(hide = true)]
    Microsandbox,
}

#[derive(Args)]
pub(crate) struct Install {
    /// The runtime that hosts the sandbox
    #[arg(value_enum)]
    runtime: Choice,
    /// The sandbox's name; an existing sandbox of that name is updated [default: the checkout's sandbox, else the first
    /// unused sbx-N]
    #[arg(long)]
    name: Option<Name>,
    /// Mount this folder as the sandbox's project, at /home/sandbox/harness
    #[arg(long, alias = "repo", value_name = "DIR")]
    checkout: Option<PathBuf>,
    /// Work in this task (a separate git worktree and branch) instead of the checkout itself
    #[arg(long, value_name = "NAME")]
    task: Option<palisade_tasks::TaskName>,
    /// Store the sandbox's home in this folder instead of a volume
    #[arg(long, value_name = "DIR")]
    home_mount: Option<PathBuf>,
    /// Ask no questions, and use the defaults
    #[arg(long, short)]
    yes: bool,
    /// Change the location of the sandbox's home, even though it already has one; no files are copied
    #[arg(long)]
    force: bool,
    /// Restart the sandbox if the change requires it, which ends its running programs
    #[arg(long)]
    restart: bool,

    /// Use this Linux image, which needs a shell; with no value, the image in the settings [default: an image that
    /// Palisade builds]
    #[arg(long, value_name = "REF", help_heading = "Image")]
    image: Option<Option<String>>,
    /// Use this release number as the image's tag
    #[arg(long, value_name = "X.Y.Z", value_parser = image_reference::parse_version, help_heading = "Image")]
    version: Option<String>,
    /// Build the default image on this Debian image
    #[arg(long, value_name = "REF", conflicts_with_all = ["image", "version"], help_heading = "Image")]
    base: Option<String>,
    /// Fail instead of building an image
    #[arg(long, help_heading = "Image")]
    no_build: bool,
    /// Run the image's ENTRYPOINT and CMD at each start, in the background and as the sandbox's user
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set, help_heading = "Image")]
    entrypoint: Option<bool>,
    /// A static Linux build of palisade to use in the containers [default: this program]
    #[arg(long, value_name = "PATH", help_heading = "Image")]
    linux_binary: Option<PathBuf>,

    /// How many CPUs the sandbox may use; 0 means no limit
    #[arg(long, value_name = "N", help_heading = "Container")]
    cpus: Option<Cpus>,
    /// How much memory the sandbox may use, such as 4G; 0 means no limit
    #[arg(long, value_name = "SIZE", help_heading = "Container")]
    memory: Option<Memory>,
    /// Apply this Compose file on top of the generated one
    #[arg(long, value_name = "FILE", help_heading = "Container")]
    compose_override: Vec<PathBuf>,
    /// Accept a weakening of the sandbox that the audit reported under this name
    #[arg(long, value_name = "NAME", help_heading = "Container")]
    acknowledge: Vec<String>,
    /// Start even on a machine where the journal cannot run. Git hooks that the sandbox creates then reach this machine
    #[arg(long, help_heading = "Container")]
    allow_no_journal: bool,

    /// How the sandbox reaches the network; `open` allows every host and uses no proxy [default: allowlist]
    #[arg(long, value_name = "MODE", value_parser = egress_modes(), help_heading = "Access")]
    egress: Option<EgressMode>,
    /// Accept SSH logins to the sandbox on this machine's 127.0.0.1
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set, help_heading = "Access")]
    ssh: Option<bool>,
    /// The port for SSH logins [default: 2222]
    #[arg(long, value_name = "PORT", value_parser = parse_port, help_heading = "Access")]
    ssh_port: Option<NonZeroU16>,
    /// A file of public keys that may log in by SSH [default: your ~/.ssh/id_*.pub]
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    ssh_key: Vec<PathBuf>,
    /// Mount the container engine's socket, which lets the sandbox take over this machine
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set, help_heading = "Access")]
    docker_socket: Option<bool>,
    #[command(flatten, next_help_heading = "Access")]
    access: AccessArguments,
    #[command(flatten, next_help_heading = "Kubernetes")]
    kubernetes: kubernetes::Flags,
}

fn egress_modes() -> impl TypedValueParser<Value = EgressMode> {
    PossibleValuesParser::new(["allowlist", "open"])
        .map(|mode| if mode == "open" { EgressMode::Open } else { EgressMode::Allowlist })
}

impl Install {
    fn into_settings(self, host: &Host, runtime: Runtime) -> Result<Settings> {
        let from_here = |path: &PathBuf| paths::resolve(&host.absolute(path, &host.directory));
        let mut flags = Settings::default();
        flags.runtime = Some(runtime);
        flags.kubernetes = self.kubernetes.into_settings();
        flags.checkout = self.checkout.as_ref().map(from_here);
        flags.storage.home_path = self.home_mount.as_ref().map(from_here);
        flags.image.mode =
            self.image.as_ref().map(|_| ImageMode::Image).or(self.base.as_ref().map(|_| ImageMode::Build));
        (flags.image.reference, flags.image.base) = (self.image.flatten(), self.base);
        flags.image.entrypoint = self.entrypoint;
        (flags.limits.cpus, flags.limits.memory) = (self.cpus, self.memory);
        flags.compose_overrides = self.compose_override.iter().map(from_here).collect();
        flags.acknowledge = self.acknowledge;
        flags.journal.required = self.allow_no_journal.then_some(false);
        flags.access = self.access.into_settings(host);
        let read = |file: &PathBuf| {
            text::read(&from_here(file), 1024 * 1024).with_context(|| format!("--ssh-key {}", display::path(file)))
        };
        let keys: Vec<String> =
            self.ssh_key.iter().map(|file| Ok(read(file)?.trim().to_owned())).collect::<Result<_>>()?;
        let access = &mut flags.access;
        access.ssh = self.ssh.or((self.ssh_port.is_some() || !keys.is_empty()).then_some(true));
        access.ssh_authorized_keys = (!keys.is_empty()).then(|| keys.join("\n"));
        (access.egress, access.ssh_port, access.docker_socket) = (self.egress, self.ssh_port, self.docker_socket);
        Ok(flags)
    }
}

pub(super) fn install(arguments: Install) -> Result<ExitCode> {
    let (host, registry) = open_registry()?;
    let runtime = match arguments.runtime {
        Choice::Docker => Runtime::Docker,
        Choice::Podman => Runtime::Podman,
        Choice::Kubernetes => Runtime::Kubernetes,
        Choice::Openshell => Runtime::Openshell,
        Choice::Microsandbox => {
            bail!(
                "microsandbox is not a Palisade runtime; to install its program msb: palisade tool install \
                 microsandbox"
            )
        }
    };
    let runtime = RUNTIMES.get(runtime)?;
    let options = runtime.install_options();
    ensure!(
        runtime.support().honours(Feature::Cluster) || arguments.kubernetes == kubernetes::Flags::default(),
        "the flags under \"Kubernetes\" in --help, including --dry-run, are for that runtime alone"
    );
    ensure!(
        options.takes_linux_binary || arguments.linux_binary.is_none(),
        "--linux-binary is for docker and podman alone"
    );
    if arguments.yes || options.questions == Questions::Never {
        terminal::never_ask();
    }
    let dry_run = arguments.kubernetes.dry_run;
    let task = arguments.task.clone();
    ensure!(
        task.is_none() || matches!(arguments.runtime, Choice::Docker | Choice::Podman),
        "--task is for docker and podman alone, since only their broker can confine a task to its own branch"
    );
    let mut request = InstallRequest {
        runtime,
        name: arguments.name.clone(),
        version: arguments.version.clone(),
        force: arguments.force,
        has_wizard: options.questions == Questions::Wizard && !arguments.yes,
        binary: options
            .takes_linux_binary
            .then(|| linux_program::choose(arguments.linux_binary.clone()))
            .transpose()?,
        may_build_image: !arguments.no_build,
        may_end_programs: arguments.restart,
        flags: arguments.into_settings(&host, runtime.id())?,
    };
    let _task = task.map(|name| crate::cli::task::give_to_sandbox(&host, &name, &mut request.flags)).transpose()?;
    if dry_run { request.dry_run(&host, &registry) } else { request.install(&host, &registry) }
}
