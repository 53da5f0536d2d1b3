//! What is checked before anything about a sandbox changes.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use palisade_policies::settings::{AccessSettings, EgressMode, Settings};
use palisade_sandbox::long_lived::SandboxEntry;
use palisade_sandbox::long_lived::folders::{require_shareable, require_shareable_home};
use palisade_sandbox::spec::Ports;
use palisade_sandbox::user::User;
use palisade_system::host::Host;
use palisade_system::{display, paths};

use super::ports::PortPlan;
use super::sandbox::ComposeSandbox;
use crate::compose::services::{ENGINE_SOCKET, Home};
use crate::{Engine, EngineKind, ssh};

pub(super) fn is_open(access: &AccessSettings) -> Result<bool> {
    let is_open = access.egress == Some(EgressMode::Open);
    ensure!(
        !is_open || access.egress_deny.is_empty(),
        "with open egress there is no proxy to apply access.egressDeny; use --egress allowlist, or remove those entries"
    );
    ensure!(
        !is_open || access.credentials.is_empty() && access.request_allow.is_empty() && access.request_deny.is_empty(),
        "with open egress there is no proxy for credentials and request rules; use --egress allowlist, or remove them"
    );
    Ok(is_open)
}

pub(super) fn home(
    sandbox: &ComposeSandbox,
    settings: &Settings,
    checkout: Option<&Path>,
    host: &Host,
) -> Result<Home> {
    let Some(folder) = settings.storage.home_path.as_ref().and_then(|path| sandbox.entry.locate(path)) else {
        let Some(volume) = settings.storage.home_volume.clone().filter(|name| !name.is_empty()) else {
            return Ok(Home::Own);
        };
        ensure!(
            sandbox.engine.inspect("volume", &volume)?.is_some(),
            "storage.homeVolume: there is no volume {volume}"
        );
        let users = sandbox.engine.output(&["ps", &format!("--filter=volume={volume}"), "--format", "{{.Names}}"])?;
        let own = container_name(&sandbox.entry, settings)?;
        if let Some(other) = users.lines().find(|name| *name != own) {
            let kind = sandbox.engine.kind;
            bail!("the container {other} runs on the same home, {volume}; stop it first: {kind} stop {other}");
        }
        return Ok(Home::Volume(volume));
    };
    require_shareable_home(&folder, checkout, host).map(|()| Home::Folder(folder))
}

/// Where each path that the sandbox writes or is made from leads. An agent that writes a folder above one could have
/// put a link in its place, so one that leads elsewhere than at the last start is refused.
pub(super) fn places(
    entry: &SandboxEntry,
    settings: &Settings,
    checkout: Option<&Path>,
    host: &Host,
    earlier: Option<&super::applied::Applied>,
) -> Result<BTreeMap<PathBuf, PathBuf>> {
    let own = settings.checkout.iter().chain(&settings.storage.home_path).chain(&settings.compose_overrides);
    let mut places: BTreeMap<_, _> = own.filter_map(|path| Some((path.clone(), entry.locate(path)?))).collect();
    let opened = |path: &PathBuf| paths::resolve(&host.absolute(path, checkout.unwrap_or(&entry.folder)));
    places.extend(settings.access.write.iter().map(|path| (path.clone(), opened(path))));
    let has_moved = |(path, now): &(&PathBuf, &PathBuf)| {
        earlier.and_then(|it| it.places.get(*path)).is_some_and(|before| before != *now)
    };
    match places.iter().find(has_moved) {
        Some((path, now)) => bail!(
            "{} now leads to {}; if that is intended, set that path instead with `palisade config set --sandbox {}`",
            display::path(path),
            display::path(now),
            entry.name
        ),
        None => Ok(places),
    }
}

/// Engines want two characters.
pub(super) fn container_name(entry: &SandboxEntry, settings: &Settings) -> Result<String> {
    let own = if entry.name.as_str().len() > 1 { entry.name.to_string() } else { format!("palisade-{}", entry.name) };
    let name = settings.container_name.clone().unwrap_or(own);
    let is_name = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    ensure!(is_name, "containerName takes letters, digits, `_`, `.` and `-`");
    Ok(name)
}

pub(super) fn require_free_name(sandbox: &ComposeSandbox, container: &str) -> Result<()> {
    let present = sandbox.engine.inspect("container", container)?;
    ensure!(
        present.is_none_or(|it| sandbox.owns(&it["Config"]["Labels"])),
        "the container {container} exists and is not this sandbox's; choose another name with --name"
    );
    Ok(())
}

/// `held` are those that the running sandbox has already.
pub(super) fn ports(access: &AccessSettings, held: &[u16], host: &Host) -> Result<Ports> {
    let (ports, ssh_port) = (Ports::resolve(access, None)?, ssh::port(access));
    let is_skipped =
        |port| Some(port) == ssh_port && host.variable("SANDBOX_SSH_PORT_CHECK").is_some_and(|value| value == "off");
    for &port in ports.published.keys().filter(|port| !held.contains(port) && !is_skipped(**port)) {
        // An engine that is root can take a port that we may not.
        if TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse)
        {
            let setting = if Some(port) == ssh_port { "choose another with --ssh-port" } else { "publish another" };
            bail!("port {port} of 127.0.0.1 is in use; stop the program that is using it, or {setting}");
        }
    }
    Ok(ports)
}

pub(super) fn require_possible_when_rootless(engine: Engine, access: &AccessSettings, ports: &Ports) -> Result<()> {
    if !engine.is_rootless_docker() {
        return Ok(());
    }
    ensure!(
        ssh::port(access).is_none(),
        "access.ssh does not work on rootless Docker: there the sandbox's user is root without capabilities, which \
         OpenSSH's server cannot be. Use `palisade shell`, or Podman"
    );
    // A container would relay it, and there none is in this machine's network.
    match PortPlan::of(ports, None).fixed.of_host.first() {
        Some(port) => bail!("rootless Docker cannot pass this machine's port {port} to a sandbox; use another port"),
        None => Ok(()),
    }
}

/// The socket to mount, and the group that may use it.
pub(super) fn engine_socket(engine: Engine, access: &AccessSettings, host: &Host) -> Result<Option<(PathBuf, u32)>> {
    if access.docker_socket != Some(true) {
        return Ok(None);
    }
    let socket = match engine.kind {
        EngineKind::Docker if !engine.shares_our_kernel() => return Ok(Some((ENGINE_SOCKET.into(), 0))),
        EngineKind::Docker => {
            // Rootless Docker is most often chosen by a context, which DOCKER_HOST overrules.
            let named = match host.variable("DOCKER_HOST") {
                Some(address) => address.to_string_lossy().into_owned(),
                None => engine.output(&["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"])?,
            };
            PathBuf::from(named.strip_prefix("unix://").unwrap_or(ENGINE_SOCKET))
        }
        EngineKind::Podman => {
            let own = host.variable("XDG_RUNTIME_DIR").filter(|_| engine.is_rootless_podman());
            Path::new(own.unwrap_or("/run".as_ref())).join("podman/podman.sock")
        }
    };
    let found = socket.metadata().ok().filter(|found| found.file_type().is_socket());
    let found = found.with_context(|| {
        format!("access.dockerSocket: {} is not a socket; start the container engine's socket", socket.display())
    })?;
    Ok(Some((socket, engine.user_inside(User { id: found.uid(), group: found.gid() }).group)))
}

pub(super) fn engine_socket_warning(entry: &SandboxEntry) -> String {
    format!(
        "WARNING: the engine's socket is mounted, so whatever runs in {0} can take over this machine.\nNeither the \
         allowlist nor the sandbox can prevent that. To turn that off:\n  palisade config set access.dockerSocket \
         false --sandbox {0} && palisade restart {0}",
        entry.name
    )
}

/// The operator's own Compose files.
pub(super) fn overrides(entry: &SandboxEntry, settings: &Settings) -> Result<Vec<PathBuf>> {
    let overrides: Vec<PathBuf> = settings.compose_overrides.iter().filter_map(|file| entry.locate(file)).collect();
    if let Some(missing) = overrides.iter().find(|file| !file.is_file()) {
        bail!(
            "there is no Compose file {}; if it is gone permanently, change composeOverrides with `config set`",
            display::path(missing)
        );
    }
    Ok(overrides)
}

pub(super) fn require_checkout(checkout: &Path, host: &Host) -> Result<()> {
    ensure!(
        checkout.is_dir(),
        "the checkout {} is not a folder; name another with `sandbox install --checkout`",
        display::path(checkout)
    );
    require_shareable("the checkout", checkout, host)
}
