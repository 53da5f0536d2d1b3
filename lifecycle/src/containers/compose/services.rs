//! The services of a sandbox: a hardened base, and an addition for each thing that it may reach.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use palisade_access::egress::Egress;
use palisade_access::egress::proxy_dirs::{ADDRESSES_FILE, INTERCEPTED_FOLDER, LIST_FILE, LOG_FILE, ProxyDirs};
use palisade_policies::hosts::parse_authority;
use palisade_policies::settings::{Cpus, LimitSettings, Memory};
use palisade_system::loopback::may_mean_this_machine;
use palisade_system::sandbox_paths::{HOME, PROGRAM};

use super::model::{Healthcheck, Logging, Mount, Network, Project, Service, Volume, map};
use crate::containers::inside::{Address, INIT_VERB, Route};
use crate::containers::limits::PROCESS_LIMIT;
use crate::containers::{EngineKind, OWNER_LABEL, User, proxy_image};
use crate::terminal::OPERATOR;

pub(crate) const SANDBOX: &str = "sandbox";
pub(crate) const PROXY: &str = "proxy";
const HOST_PORTS: &str = "host-ports";
const HOME_VOLUME: &str = "home";
pub(super) const INNER: &str = "inner";
pub(crate) const OUTER: &str = "outer";
/// In the one folder that the proxy's container can write. A unix socket, so that no client has a route to it.
pub(crate) const ADMIN: &str = "/dev/shm/admin.sock";
pub(crate) const ENGINE_SOCKET: &str = "/var/run/docker.sock";
/// Sockets that the sandbox connects to, and those that it listens on. Each is a volume that only its listener writes.
pub(crate) const OUTWARD: &str = "/run/palisade/outward";
pub(crate) const INWARD: &str = "/run/palisade/inward";
const PROXY_PORT: u16 = 3128;
/// Relays listen from here up: above the ports that Linux hands out, and out of a dev server's way.
const FIRST_DOOR: u16 = 61000;

pub(crate) enum Home {
    Own,
    Folder(PathBuf),
    /// Someone else's volume.
    Volume(String),
}

/// What the services that Palisade adds have in common.
pub(crate) struct Helpers<'a> {
    pub(crate) kind: EngineKind,
    pub(crate) owner: &'a Path,
    pub(crate) image: &'a str,
    pub(crate) user: User,
    pub(crate) restarts: bool,
}

/// What the proxy's container is given.
pub(crate) struct Gate<'a> {
    pub(crate) proxy_dirs: &'a ProxyDirs,
    pub(crate) options: Vec<String>,
    pub(crate) mounts: Vec<Mount>,
}

pub(crate) struct Description<'a> {
    pub(crate) helpers: Helpers<'a>,
    pub(crate) name: &'a str,
    pub(crate) container: &'a str,
    pub(crate) image: &'a str,
    pub(crate) home: Home,
    pub(crate) directory: &'a Path,
    pub(crate) environment: BTreeMap<String, String>,
    pub(crate) mounts: Vec<Mount>,
    /// Changes with what a running container would not see change, so that Compose makes it anew.
    pub(crate) revision: String,
    pub(crate) limits: &'a LimitSettings,
    /// `None` where egress is open.
    pub(crate) gate: Option<Gate<'a>>,
    pub(crate) ports: &'a Ports,
    pub(crate) runs_sshd: bool,
    /// The socket, and the group that may use it.
    pub(crate) engine_socket: Option<(PathBuf, u32)>,
}

#[derive(Default)]
pub(crate) struct Ports {
    pub(crate) published: BTreeSet<u16>,
    pub(crate) of_host: BTreeSet<u16>,
}

impl Ports {
    fn free_from(&self, first: u16) -> impl Iterator<Item = u16> {
        (first..=u16::MAX).filter(|port| !self.published.contains(port) && !self.of_host.contains(port))
    }

    /// Where the sandbox finds the proxy.
    pub(crate) fn proxy(&self, kind: EngineKind) -> (&'static str, u16) {
        match kind {
            EngineKind::Docker => (PROXY, PROXY_PORT),
            EngineKind::Podman => ("127.0.0.1", self.free_from(PROXY_PORT).next().unwrap_or(PROXY_PORT)),
        }
    }

    /// Each published port, with the one that its relays listen on.
    fn doors(&self) -> impl Iterator<Item = (u16, u16)> {
        self.published.iter().copied().zip(self.free_from(FIRST_DOOR))
    }
}

impl Helpers<'_> {
    pub(super) fn hardened(&self) -> Service {
        let mut security_opt = vec!["no-new-privileges:true"];
        // Under SELinux the other way to read a checkout is to relabel the operator's files.
        security_opt.extend((self.kind == EngineKind::Podman).then_some("label=disable"));
        Service {
            labels: map([(OWNER_LABEL, &self.owner.to_string_lossy())]),
            init: Some(true),
            restart: Some(if self.restarts { "unless-stopped" } else { "no" }),
            user: Some(self.user.to_string()),
            cap_drop: vec!["ALL"],
            security_opt,
            pids_limit: Some(PROCESS_LIMIT),
            logging: Some(Logging { driver: "json-file", options: map([("max-size", "16m")]) }),
            ..Service::default()
        }
    }

    fn service(&self) -> Service {
        Service {
            image: Some(self.image.into()),
            entrypoint: vec![proxy_image::BINARY.into(), INIT_VERB.into()],
            read_only: Some(true),
            ..self.hardened()
        }
    }

    /// It listens on the socket `listen`, or else on its internal network.
    pub(super) fn proxy(&self, gate: Gate, routes: &[Route], listen: Option<&str>) -> Service {
        let mut proxy = self.service();
        proxy.entrypoint.extend(routes.iter().map(Route::to_flag));
        proxy.entrypoint.extend(listen.is_none().then(|| format!("--listen-inside={PROXY_PORT}")));
        let serve = format!(
            "-- proxy serve --admin={ADMIN} --allow-file=/lists/{LIST_FILE} \
             --allow-address-file=/lists/{ADDRESSES_FILE} --access-log=/log/{LOG_FILE} --log-format=json \
             --log-rotate={} --drain=1",
            ProxyDirs::ROTATE_AT
        );
        proxy.entrypoint.extend(serve.split(' ').map(String::from).chain(gate.options));
        proxy.entrypoint.extend(listen.map(|socket| format!("--listen={socket}")));
        proxy.volumes =
            vec![Mount::bind(&gate.proxy_dirs.lists, "/lists"), Mount::bind(&gate.proxy_dirs.log, "/log").writable()];
        proxy.volumes.extend(gate.mounts);
        proxy
    }

    /// The proxy between two networks. `inward` gives the address of a published port, from that port and its door.
    pub(super) fn bridging_proxy(&self, gate: Gate, ports: &Ports, inward: impl Fn(u16, u16) -> Address) -> Service {
        let routes: Vec<_> =
            ports.doors().map(|(port, door)| Route(Address::everywhere(door), inward(port, door))).collect();
        Service {
            ports: ports.doors().map(on_hosts_loopback).collect(),
            sysctls: map([("net.ipv4.ip_forward", "0")]),
            ..self.proxy(gate, &routes, None)
        }
    }
}

fn on_hosts_loopback((port, door): (u16, u16)) -> String {
    format!("127.0.0.1:{port}:{door}")
}

/// With an address on its bridge, an internal network would still reach the host's own services.
pub(super) fn closed_network() -> Network {
    Network { internal: Some(true), driver_opts: map([("com.docker.network.bridge.inhibit_ipv4", "true")]) }
}

/// Some engines forward an internal network's DNS queries to the host's resolver.
pub(crate) const NO_RESOLVER: &str = "127.0.0.1";

fn socket(folder: &str, name: impl ToString) -> Address {
    Address::Unix(Path::new(folder).join(name.to_string()))
}

struct Assembly<'a> {
    helpers: Helpers<'a>,
    ports: &'a Ports,
    project: Project,
    sandbox: Service,
}

impl Service {
    pub(super) fn within(self, limits: &LimitSettings) -> Self {
        let memory = limits.memory.and_then(Memory::limit).map(|bytes| format!("{bytes}b"));
        Self {
            pids_limit: limits.processes.map(NonZeroU32::get).or(self.pids_limit),
            cpus: limits.cpus.and_then(Cpus::limit),
            memswap_limit: memory.clone(),
            mem_limit: memory,
            ..self
        }
    }
}

impl Description<'_> {
    pub(crate) fn render(self) -> Result<String> {
        let mut sandbox = Service {
            image: Some(self.image.into()),
            container_name: Some(self.container.into()),
            hostname: Some(self.name.into()),
            entrypoint: [PROGRAM, INIT_VERB]
                .into_iter()
                .chain(self.runs_sshd.then_some("--sshd"))
                .map(String::from)
                .collect(),
            healthcheck: Some(Healthcheck { disable: true }),
            working_dir: Some(self.directory.into()),
            environment: self.environment,
            volumes: self.mounts,
            pids_limit: Some(PROCESS_LIMIT),
            ..self.helpers.hardened()
        }
        .within(self.limits);
        sandbox.labels.insert("palisade.revision".into(), self.revision);
        let mut assembly = Assembly { helpers: self.helpers, ports: self.ports, project: Project::default(), sandbox };
        assembly.home(self.home);
        match (self.gate, assembly.helpers.kind) {
            (None, _) => assembly.open_egress(),
            (Some(gate), EngineKind::Docker) => assembly.internal_network(gate),
            (Some(gate), EngineKind::Podman) => assembly.no_network(gate),
        }
        assembly.host_ports();
        if let Some((socket, group)) = self.engine_socket {
            assembly.sandbox.volumes.push(Mount::bind(socket, ENGINE_SOCKET).writable());
            assembly.sandbox.group_add.push(group.to_string());
        }
        assembly.project.services.insert(SANDBOX.into(), assembly.sandbox);
        assembly.project.render()
    }
}

impl Assembly<'_> {
    fn home(&mut self, home: Home) {
        let volume = match home {
            Home::Folder(folder) => return self.sandbox.volumes.insert(0, Mount::bind(folder, HOME).writable()),
            Home::Volume(name) => Volume { name: Some(name), external: Some(true), ..Volume::default() },
            Home::Own => Volume { labels: self.helpers.hardened().labels, ..Volume::default() },
        };
        self.project.volumes.insert(HOME_VOLUME.into(), volume);
        self.sandbox.volumes.insert(0, Mount::volume(HOME_VOLUME, HOME).writable());
    }

    fn relay(&mut self, from: Address, to: Address) {
        self.sandbox.entrypoint.push(Route(from, to).to_flag());
    }

    /// Through a relay, since most dev servers listen on loopback only.
    fn open_doors(&mut self) {
        for (port, door) in self.ports.doors() {
            self.relay(Address::everywhere(door), Address::Loopback(port));
        }
    }

    fn open_egress(&mut self) {
        self.open_doors();
        self.sandbox.ports = self.ports.doors().map(on_hosts_loopback).collect();
        if self.helpers.kind == EngineKind::Docker {
            self.sandbox.extra_hosts = vec!["host.docker.internal:host-gateway"];
        }
    }

    fn internal_network(&mut self, gate: Gate) {
        self.open_doors();
        let mut proxy = self.helpers.bridging_proxy(gate, self.ports, |_, door| Address::Named(SANDBOX.into(), door));
        proxy.networks = vec![INNER.into(), OUTER.into()];
        self.project.services.insert(PROXY.into(), proxy);
        self.project.networks.extend([(INNER.into(), closed_network()), (OUTER.into(), Network::default())]);
        self.sandbox.networks = vec![INNER.into()];
        self.sandbox.dns = vec![NO_RESOLVER];
        self.sandbox.depends_on.push(PROXY.into());
    }

    fn no_network(&mut self, gate: Gate) {
        let inbound = |&port: &u16| Route(Address::Loopback(port), socket(INWARD, port));
        let routes: Vec<Route> = self.ports.published.iter().map(inbound).collect();
        let mut proxy = self.helpers.proxy(gate, &routes, Some(&format!("{OUTWARD}/{PROXY}")));
        proxy.network_mode = Some("host");
        proxy.volumes.push(self.share(OUTWARD).writable());
        self.relay(Address::Loopback(self.ports.proxy(EngineKind::Podman).1), socket(OUTWARD, PROXY));
        if !routes.is_empty() {
            let inward = self.socket_volume(INWARD);
            proxy.volumes.push(inward.clone());
            self.sandbox.volumes.push(inward.writable());
            routes.into_iter().for_each(|Route(port, socket)| self.relay(socket, port));
        }
        self.project.services.insert(PROXY.into(), proxy);
        self.sandbox.network_mode = Some("none");
        self.sandbox.depends_on.push(PROXY.into());
    }

    /// A container of their own, because only one in the host's network reaches the host's loopback.
    fn host_ports(&mut self) {
        if self.ports.of_host.is_empty() {
            return;
        }
        let mut relay = Service { network_mode: Some("host"), ..self.helpers.service() };
        // Podman 4 can fail when it is asked for two containers at once.
        relay
            .depends_on
            .extend(self.sandbox.depends_on.iter().filter(|_| self.helpers.kind == EngineKind::Podman).cloned());
        relay.volumes.push(self.share(OUTWARD).writable());
        for &port in &self.ports.of_host {
            // Elsewhere the engine's host is a virtual machine.
            let service = if cfg!(target_os = "linux") {
                Address::Loopback(port)
            } else {
                Address::Named("host.docker.internal".into(), port)
            };
            relay.entrypoint.push(Route(socket(OUTWARD, port), service).to_flag());
            self.relay(Address::Loopback(port), socket(OUTWARD, port));
        }
        self.project.services.insert(HOST_PORTS.into(), relay);
        self.sandbox.depends_on.push(HOST_PORTS.into());
    }

    /// A socket volume that the sandbox sees read-only.
    fn share(&mut self, folder: &str) -> Mount {
        let mount = self.socket_volume(folder);
        if !self.sandbox.volumes.iter().any(|present| present.target == mount.target) {
            self.sandbox.volumes.push(mount.clone());
        }
        mount
    }

    /// In memory, because a new volume on disk is root's.
    fn socket_volume(&mut self, folder: &str) -> Mount {
        let name = folder.rsplit('/').next().unwrap_or(folder);
        let driver_opts = map([("type", "tmpfs"), ("device", "tmpfs"), ("o", "mode=0777")]);
        self.project.volumes.insert(name.into(), Volume { driver_opts, ..Volume::default() });
        Mount::volume(name, folder)
    }
}

/// `place` is the flag that takes `palisade egress` to this proxy.
pub(crate) fn proxy_options(kind: EngineKind, place: &str, egress: &Egress, intercepts: bool) -> Result<Vec<String>> {
    let allow = format!("palisade egress allow {place}");
    let mut options = vec![format!("--allow-hint={allow}"), format!("--address-hint={allow} --address")];
    options.extend(intercepts.then(|| format!("--intercept=/lists/{INTERCEPTED_FOLDER}")));
    let Some(parent) = egress.parent(OPERATOR)? else { return Ok(options) };
    if parent.has_credentials() {
        bail!("your proxy variables hold a password, which would show in `{kind} inspect`; use `palisade run`");
    }
    if kind == EngineKind::Docker && may_mean_this_machine(&parse_authority(&parent.to_string())?.0) {
        bail!(
            "your proxy variables name {parent}, and a container cannot reach this machine's loopback; \
             set HTTPS_PROXY to an address that it can reach, or use `palisade run`"
        );
    }
    options.push(format!("--parent=http://{parent}"));
    options.extend(parent.exceptions().into_iter().flatten().map(|entry| format!("--parent-except={entry}")));
    Ok(options)
}
