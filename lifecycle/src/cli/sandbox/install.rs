//! `palisade sandbox install` and `upgrade`

use std::io::{self, Write};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, Args, ValueEnum};
use palisade_policies::settings::{Cpus, EgressMode, ImageMode, ImageSettings, Layer, Memory, Runtime, Settings};
use palisade_policies::text;

use super::{kubernetes, openshell, wizard};
use crate::cli::access::{AccessArguments, parse_port};
use crate::containers::image::{self, Freshness};
use crate::containers::{Engine, Kind, USER_NAME, ssh};
use crate::host::{self, Host};
use crate::plan::egress::Egress;
use crate::sandboxes::{self, Change, Entry, Layers, Name, Registry, Started, Turn, checkout};
use crate::{report, runtimes};

#[derive(Clone, Copy, ValueEnum)]
enum Choice {
    /// Docker, with Compose
    Docker,
    /// Podman, rootless or not, with Docker Compose
    Podman,
    /// Pods in a cluster, through kubectl
    Kubernetes,
    /// NVIDIA OpenShell, with its own boundary and no guard
    Openshell,
    /// Known only so that it can be refused with the way on.
    #[value(hide = true)]
    Microsandbox,
}

#[derive(Args)]
pub(crate) struct Install {
    /// What the sandbox is made with
    #[arg(value_enum)]
    runtime: Choice,
    /// What to call it; an existing name applies the changes to that one [default: the checkout's sandbox, else the first unused sbx-N]
    #[arg(long)]
    name: Option<Name>,
    /// Work on this folder, live, at /home/sandbox/harness
    #[arg(long, alias = "repo", value_name = "DIR")]
    checkout: Option<PathBuf>,
    /// Keep the home in this folder, in place of a volume
    #[arg(long, value_name = "DIR")]
    home_mount: Option<PathBuf>,
    /// Ask nothing, and keep every default
    #[arg(long, short)]
    yes: bool,
    /// Change where the home is, although the sandbox has one
    #[arg(long)]
    force: bool,

    /// Any Linux image with a shell; bare, the one in the settings [default: one that is built here]
    #[arg(long, value_name = "REF", help_heading = "Image")]
    image: Option<Option<String>>,
    /// Use this release as the image's tag
    #[arg(long, value_name = "X.Y.Z", value_parser = image::parse_version, help_heading = "Image")]
    version: Option<String>,
    /// Build the default image on this Debian image
    #[arg(long, value_name = "REF", conflicts_with_all = ["image", "version"], help_heading = "Image")]
    base: Option<String>,
    /// Fail rather than build an image
    #[arg(long, help_heading = "Image")]
    no_build: bool,
    /// A static Linux build of palisade for the containers [default: this program]
    #[arg(long, value_name = "PATH", help_heading = "Image")]
    linux_binary: Option<PathBuf>,

    /// The most processors' time that it may use; 0 is no limit
    #[arg(long, value_name = "N", help_heading = "Container")]
    cpus: Option<Cpus>,
    /// The most memory that it may use, such as 4G; 0 is no limit
    #[arg(long, value_name = "SIZE", help_heading = "Container")]
    memory: Option<Memory>,
    /// Apply this Compose file over the generated one
    #[arg(long, value_name = "FILE", help_heading = "Container")]
    compose_override: Vec<PathBuf>,
    /// Accept a loosening that an audit has named
    #[arg(long, value_name = "NAME", help_heading = "Container")]
    acknowledge: Vec<String>,

    /// `open` gives it the whole network, and no proxy [default: allowlist]
    #[arg(long, value_name = "MODE", value_parser = egress_modes(), help_heading = "Access")]
    egress: Option<EgressMode>,
    /// Take SSH logins on this machine's 127.0.0.1
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set, help_heading = "Access")]
    ssh: Option<bool>,
    /// Their port [default: 2222]
    #[arg(long, value_name = "PORT", value_parser = parse_port, help_heading = "Access")]
    ssh_port: Option<NonZeroU16>,
    /// The public keys that may log in [default: your ~/.ssh/id_*.pub]
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    ssh_key: Vec<PathBuf>,
    /// Mount the engine's socket, with which the sandbox can take over this machine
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

#[derive(Args)]
pub(crate) struct Upgrade {
    /// Which sandbox
    name: Option<Name>,
    /// Use this release as the image's tag. Without it, an image that was built here is built again
    #[arg(long, value_name = "X.Y.Z", value_parser = image::parse_version)]
    version: Option<String>,
    /// A static Linux build of palisade for the containers [default: this program]
    #[arg(long, value_name = "PATH")]
    linux_binary: Option<PathBuf>,
    /// On Kubernetes, take guard and proxy from this image
    #[arg(long, value_name = "REF", conflicts_with = "linux_binary")]
    proxy_image: Option<String>,
}

impl Install {
    fn into_settings(self, host: &Host, runtime: Runtime) -> Result<Settings> {
        let from_here = |path: &PathBuf| host::resolve(&host.absolute(path, &host.directory));
        let mut flags = Settings::default();
        flags.runtime = Some(runtime);
        flags.kubernetes = self.kubernetes.into_settings();
        flags.checkout = self.checkout.as_ref().map(from_here);
        flags.storage.home_path = self.home_mount.as_ref().map(from_here);
        flags.image.mode =
            self.image.as_ref().map(|_| ImageMode::Image).or(self.base.as_ref().map(|_| ImageMode::Build));
        (flags.image.reference, flags.image.base) = (self.image.flatten(), self.base);
        (flags.limits.cpus, flags.limits.memory) = (self.cpus, self.memory);
        flags.compose_overrides = self.compose_override.iter().map(from_here).collect();
        flags.acknowledge = self.acknowledge;
        flags.access = self.access.into_settings(host);
        let read = |file: &PathBuf| {
            text::read(&from_here(file), 1024 * 1024).with_context(|| format!("--ssh-key {}", report::path(file)))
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
    let (host, registry) = super::open()?;
    if arguments.yes {
        report::never_ask();
    }
    match arguments.runtime {
        Choice::Docker => on_engine(&host, &registry, Kind::Docker, arguments),
        Choice::Podman => on_engine(&host, &registry, Kind::Podman, arguments),
        Choice::Kubernetes => {
            ensure!(
                arguments.linux_binary.is_none(),
                "a cluster takes the program from --proxy-image, not --linux-binary"
            );
            let (name, version, force) = (arguments.name.clone(), arguments.version.clone(), arguments.force);
            let (dry_run, flags) = (arguments.kubernetes.dry_run, arguments.into_settings(&host, Runtime::Kubernetes)?);
            kubernetes::install(&host, &registry, kubernetes::Request { name, flags, version, force, dry_run })
        }
        Choice::Openshell => {
            ensure!(
                arguments.linux_binary.is_none() && arguments.kubernetes == kubernetes::Flags::default(),
                "--linux-binary and the flags under \"Kubernetes\" in --help, --dry-run too, are not for openshell"
            );
            let (name, version) = (arguments.name.clone(), arguments.version.clone());
            let flags = arguments.into_settings(&host, Runtime::Openshell)?;
            return openshell::install(&host, &registry, name, version, flags);
        }
        Choice::Microsandbox => {
            bail!(
                "microsandbox is not a runtime of Palisade's; for its program msb: palisade tool install microsandbox"
            )
        }
    }
    .map(|()| ExitCode::SUCCESS)
}

fn on_engine(host: &Host, registry: &Registry, kind: Kind, arguments: Install) -> Result<()> {
    ensure!(
        arguments.kubernetes == kubernetes::Flags::default(),
        "the flags under \"Kubernetes\" in --help, --dry-run too, are not for {kind}"
    );
    let engine = Engine::connect(kind)?;
    ensure!(
        arguments.yes || report::can_ask(),
        "there is no terminal for the questions; to keep every default, add --yes"
    );
    let (asks, force, version, name) =
        (!arguments.yes, arguments.force, arguments.version.clone(), arguments.name.clone());
    let freshness = if arguments.no_build { Freshness::Unbuilt } else { Freshness::AsConfigured };
    let binary = Some(arguments.linux_binary.clone().map_or_else(std::env::current_exe, Ok)?);
    let mut flags = arguments.into_settings(host, kind.runtime())?;

    let (entry, turn) = choose_entry(registry, name, flags.checkout.as_deref(), engine, asks)?;
    require_same_runtime(&entry, &kind.to_string())?;
    let present = finish_flags(host, &entry, &mut flags)?;
    if asks {
        wizard::ask(host, &present, &mut flags)?;
    }
    let access = &mut flags.access;
    if access.ssh.or(present.access.ssh) == Some(true) && present.access.ssh_authorized_keys.is_none() {
        access.ssh_authorized_keys = access.ssh_authorized_keys.take().or_else(|| ssh::own_keys(&host.home));
    }
    settle(&entry, &present, &mut flags, version, force)?;
    let edit = |settings: &mut Settings| {
        settings.overlay(flags.clone());
        Ok(())
    };
    let started = sandboxes::apply(&entry, host, Change { edit: &edit, binary, freshness, restarts: false }, &turn)?;
    summarize(&entry, &started)
}

/// An entry that has never been started may still change engines, which is for `apply` to judge.
pub(super) fn require_same_runtime(entry: &Entry, wanted: &str) -> Result<()> {
    let Some(present) = entry.exists().then(|| runtimes::of(entry.clone())).transpose()? else { return Ok(()) };
    let (present, is_engine) = (present.runtime(), |runtime: &str| Kind::from_str(runtime, false).is_ok());
    ensure!(
        present == wanted || (is_engine(&present) && is_engine(wanted)),
        "{} runs on {present}, which also holds its home; choose another name with --name",
        entry.name
    );
    Ok(())
}

/// Adds what no flag gives. Returns the settings that hold without the flags.
pub(super) fn finish_flags(host: &Host, entry: &Entry, flags: &mut Settings) -> Result<Settings> {
    let present = Layers::of(entry)?.load_trusted()?;
    flags.name = Some(entry.name.to_string());
    if !entry.exists() && present.timezone.is_none() {
        flags.timezone = Some(wizard::own_timezone(host));
    }
    Ok(present)
}

/// Applies `--version`, and refuses to move a home without `--force`.
pub(super) fn settle(
    entry: &Entry,
    present: &Settings,
    flags: &mut Settings,
    version: Option<String>,
    force: bool,
) -> Result<()> {
    let mut wanted = present.clone();
    wanted.overlay(flags.clone());
    if let Some(version) = version {
        flags.image.reference = Some(at_version(&wanted.image, &version)?);
    }
    sandboxes::require_same_home(entry, present, &wanted, force)
}

fn choose_entry(
    registry: &Registry,
    name: Option<Name>,
    checkout: Option<&Path>,
    engine: Engine,
    asks: bool,
) -> Result<(Entry, Turn)> {
    let with_turn = |entry: Entry| sandboxes::take_turn(&entry).map(|turn| (entry, turn));
    if let Some(name) = name {
        return with_turn(registry.entry(name));
    }
    let has_checkout =
        |entry: &Entry| checkout.is_some() && entry.checkout().is_ok_and(|its| its.as_deref() == checkout);
    let (entry, turn) = match registry.entries()?.into_iter().find(has_checkout) {
        Some(entry) => with_turn(entry)?,
        None => {
            registry.unused(|name| engine.inspect("container", name.as_str()).is_ok_and(|found| found.is_some()))?
        }
    };
    match asks.then(|| wizard::name(&entry.name)).transpose()? {
        Some(name) if name != entry.name => {
            drop(turn);
            with_turn(registry.entry(name))
        }
        _ => Ok((entry, turn)),
    }
}

fn at_version(settings: &ImageSettings, version: &str) -> Result<String> {
    match &settings.reference {
        Some(reference) if !image::is_built(settings) => Ok(image::at_version(reference, version)),
        _ => bail!(
            "this sandbox's image is built here, and has no releases; leave out --version, or install with --image=REF"
        ),
    }
}

pub(super) fn upgrade(arguments: Upgrade) -> Result<()> {
    let (host, registry) = super::open()?;
    let entry = registry.find(arguments.name)?;
    let turn = sandboxes::take_turn(&entry)?;
    let present = Layers::of(&entry)?.load_trusted()?;
    let reference = arguments.version.map(|version| at_version(&present.image, &version)).transpose()?;
    let edit = |settings: &mut Settings| {
        settings.image.reference = reference.clone().or(settings.image.reference.take());
        settings.kubernetes.proxy_image = arguments.proxy_image.clone().or(settings.kubernetes.proxy_image.take());
        Ok(())
    };
    let sandbox = runtimes::connect(entry.clone())?;
    let takes_image = sandbox.runtime() == crate::kubernetes::RUNTIME;
    ensure!(takes_image || arguments.proxy_image.is_none(), "--proxy-image is for Kubernetes; use --linux-binary");
    let image = sandbox.upgrade(&host, &edit, arguments.linux_binary, &turn)?;
    Ok(writeln!(io::stdout(), "{} is ready, on {image}", entry.name)?)
}

/// `egress` is `None` where it is open.
pub(super) fn announce_reach(entry: &Entry, egress: Option<&Egress>) -> Result<()> {
    let (name, mut output) = (&entry.name, io::stdout().lock());
    let words = |entries: Vec<String>| if entries.is_empty() { "nothing".into() } else { entries.join(" ") };
    match egress {
        None => writeln!(output, "{name} is ready. Its egress is open: it may reach every host, this machine too")?,
        Some(egress) => {
            writeln!(
                output,
                "{name} is ready. It may reach: {}",
                words(egress.reachable().iter().map(ToString::to_string).collect())
            )?;
            if !egress.list.deny.is_empty() {
                writeln!(
                    output,
                    "It is denied: {}",
                    words(egress.list.deny.iter().map(ToString::to_string).collect())
                )?;
            }
        }
    }
    Ok(())
}

fn summarize(entry: &Entry, Started { applied, egress }: &Started) -> Result<()> {
    announce_reach(entry, egress.as_ref())?;
    let (name, mut output) = (&entry.name, io::stdout().lock());
    match &applied.checkout {
        Some(checkout) => writeln!(output, "{} is live at {}", report::path(&checkout.root), checkout::WORKSPACE)?,
        None => writeln!(output, "It has no checkout: clone your code inside, or add --name {name} --checkout DIR")?,
    }
    for &port in &applied.published {
        if Some(port) == applied.ssh_port {
            writeln!(output, "SSH: ssh -p {port} {USER_NAME}@127.0.0.1")?;
        } else {
            writeln!(output, "Its port {port} is at 127.0.0.1:{port}")?;
        }
    }
    Ok(writeln!(output, "next: palisade shell {name}")?)
}
