//! What is checked before anything about a sandbox changes.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{AccessFlags, access};
use palisade_policies::settings::{AccessSettings, EgressMode, Settings};
use palisade_project;
use palisade_system::host::Host;
use palisade_system::terminal::say;
use palisade_system::{display, paths};

use super::Sandbox;
use crate::containers::compose::services::{ENGINE_SOCKET, Home, Ports};
use crate::containers::{Engine, EngineKind, User, ssh};
use crate::sandboxes::SandboxEntry;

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

/// A folder that a sandbox will write.
pub(super) fn require_fit(what: &str, folder: &Path, host: &Host) -> Result<()> {
    const RESERVED: [&str; 6] = ["/home", "/opt", "/root", "/sbin", "/srv", "/usr/local"];
    let reserved = RESERVED.iter().any(|top| folder == Path::new(top)).then_some("belongs to the system");
    match palisade_project::why_not_shareable(folder, host).or(reserved) {
        Some(problem) => bail!("{what} {} {problem}; name a folder of its own", display::path(folder)),
        None => Ok(()),
    }
}

pub(super) fn home(sandbox: &Sandbox, settings: &Settings, checkout: Option<&Path>, host: &Host) -> Result<Home> {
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
    require_fit_home(&folder, checkout, host).map(|()| Home::Folder(folder))
}

pub(crate) fn require_fit_home(folder: &Path, checkout: Option<&Path>, host: &Host) -> Result<()> {
    require_fit("the home", folder, host)?;
    // Masks and read-only files would be in sight by the other path.
    let overlaps = checkout.is_some_and(|checkout| checkout.starts_with(folder) || folder.starts_with(checkout));
    ensure!(!overlaps, "the home {} overlaps the checkout; name a folder outside it", display::path(folder));
    ensure!(folder.is_dir() || !folder.exists(), "the home {} is not a folder", display::path(folder));
    let is_closed = |above: &&Path| !above.is_dir() || access(*above, AccessFlags::W_OK).is_err();
    if let Some(above) = folder.ancestors().find(|it| it.exists()).filter(|it| *it != folder).filter(is_closed) {
        bail!("the home {} cannot be made in {}; name another", display::path(folder), display::path(above));
    }
    // Only a folder that is new or empty is given to the sandbox's user.
    let (user, shown) = (User::fitting(checkout.or(Some(folder))), display::quoted(&display::path(folder)));
    let is_empty = folder.read_dir().is_ok_and(|mut files| files.next().is_none());
    ensure!(
        folder
            .metadata()
            .ok()
            .is_none_or(|found| found.uid() == user.id || (is_empty && nix::unistd::geteuid().is_root())),
        "the home {shown} is not the sandbox user's; name a new folder, or hand it over: chown -R {user} {shown}"
    );
    Ok(())
}

/// Where each path that the sandbox writes or is made from leads. An agent that writes a folder above one could have
/// put a link in its place, so one that leads elsewhere than at the last start is refused.
pub(super) fn places(
    entry: &SandboxEntry,
    settings: &Settings,
    checkout: Option<&Path>,
    host: &Host,
    earlier: Option<&super::Applied>,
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
            "{} now leads to {}; if you mean that, put that path in its place with `palisade config set --sandbox {}`",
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

pub(super) fn require_free_name(sandbox: &Sandbox, container: &str) -> Result<()> {
    let present = sandbox.engine.inspect("container", container)?;
    ensure!(
        present.is_none_or(|it| sandbox.owns(&it["Config"]["Labels"])),
        "the container {container} exists and is not this sandbox's; choose another name with --name"
    );
    Ok(())
}

/// `held` are those that the running sandbox has already.
pub(super) fn ports(access: &AccessSettings, held: &[u16], host: &Host) -> Result<Ports> {
    let numbers = |ports: &[std::num::NonZeroU16]| ports.iter().map(|port| port.get()).collect();
    let mut ports = Ports { published: numbers(&access.publish), of_host: numbers(&access.host_ports) };
    let ssh_port = ssh::port(access);
    if let Some(port) = ssh_port.filter(|port| !ports.published.insert(*port)) {
        bail!("port {port} is given to both SSH and --publish; choose another with --ssh-port");
    }
    if let Some(port) = ports.published.intersection(&ports.of_host).next() {
        bail!("port {port} is both published and given to --host-port; choose one direction");
    }
    let is_skipped =
        |port| Some(port) == ssh_port && host.variable("SANDBOX_SSH_PORT_CHECK").is_some_and(|value| value == "off");
    for &port in ports.published.iter().filter(|port| !held.contains(port) && !is_skipped(**port)) {
        // An engine that is root can take a port that we may not.
        if TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse)
        {
            let setting = if Some(port) == ssh_port { "choose another with --ssh-port" } else { "publish another" };
            bail!("port {port} of 127.0.0.1 is in use; stop what holds it, or {setting}");
        }
    }
    Ok(ports)
}

/// The socket to mount, and the group that may use it.
pub(super) fn engine_socket(engine: Engine, access: &AccessSettings, host: &Host) -> Result<Option<(PathBuf, u32)>> {
    if access.docker_socket != Some(true) {
        return Ok(None);
    }
    let socket = match engine.kind {
        EngineKind::Docker if !cfg!(target_os = "linux") => return Ok(Some((ENGINE_SOCKET.into(), 0))),
        EngineKind::Docker => {
            let named = host.variable("DOCKER_HOST").and_then(|value| value.to_str()?.strip_prefix("unix://"));
            PathBuf::from(named.unwrap_or(ENGINE_SOCKET))
        }
        EngineKind::Podman => {
            let own = host.variable("XDG_RUNTIME_DIR").filter(|_| engine.is_rootless());
            Path::new(own.unwrap_or("/run".as_ref())).join("podman/podman.sock")
        }
    };
    let found = socket.metadata().ok().filter(|found| found.file_type().is_socket());
    let found = found
        .with_context(|| format!("access.dockerSocket: {} is not a socket; start the engine's", socket.display()))?;
    Ok(Some((socket, found.gid())))
}

pub(super) fn warn_of_engine_socket(entry: &SandboxEntry) {
    say(format_args!(
        "WARNING: the engine's socket is mounted, so whatever runs in {0} can take over this machine.\n\
         Neither the allowlist nor the sandbox holds against it. To turn that off:\n  \
         palisade config set access.dockerSocket false --sandbox {0} && palisade restart {0}",
        entry.name
    ));
}
