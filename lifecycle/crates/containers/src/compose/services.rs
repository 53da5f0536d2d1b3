//! The services of a sandbox: a hardened base, and an addition for each thing that it may reach.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use palisade_access::egress::Egress;
use palisade_access::egress::proxy_dirs::{INTERCEPTED_FOLDER, LOG_FILE, ProxyDirs};
use palisade_hook::monitor;
use palisade_policies::hosts::parse_authority;
use palisade_policies::settings::{Cpus, LimitSettings, Memory};
use palisade_proxy_service::command_line::ServeOptions;
use palisade_sandbox::hardening::Hardening;
use palisade_sandbox::relay::{Address, Route};
use palisade_sandbox::spec::{PROXY_PORT, Ports, SandboxSpec};
use palisade_sandbox::user::User;
use palisade_system::loopback::may_mean_this_machine;
use palisade_system::operator::Operator;
use palisade_system::sandbox_paths::{self, HOME, INWARD_SOCKETS, NAME_SERVER, OUTWARD_SOCKETS, PROGRAM};

use super::model::{Healthcheck, Logging, Mount, Network, Project, Service, Volume, map};
use crate::inside::INIT_VERB;
use crate::limits::PROCESS_LIMIT;
use crate::long_lived::logins::KeeperConfig;
use crate::{EngineKind, OWNER_LABEL};

pub(crate) const SANDBOX: &str = "sandbox";
pub(crate) const PROXY: &str = "proxy";
const HOST_PORTS: &str = "host-ports";
const LOGINS: &str = "logins";
pub(crate) const HOME_VOLUME: &str = "home";
pub(crate) const INNER: &str = "inner";
pub(crate) const OUTER: &str = "outer";
/// In the one folder that the proxy's container can write. A unix socket, so that no client has a route to it.
pub(crate) const ADMIN: &str = "/dev/shm/admin.sock";
pub(crate) const ENGINE_SOCKET: &str = "/var/run/docker.sock";
/// Relays listen from here up: above the ports that Linux hands out, and out of a dev server's way.
pub(crate) const FIRST_RELAY_PORT: u16 = 61000;

pub enum Home {
    Own,
    Folder(PathBuf),
    /// Someone else's volume.
    Volume(String),
}

/// What the checks before a start have settled about a sandbox's container.
pub(crate) struct Placement {
    pub container: String,
    pub home: Home,
    /// The engine's socket, and the group that may use it.
    pub(crate) engine_socket: Option<(PathBuf, u32)>,
}

/// What the proxy's container is given.
pub struct ProxyConfig {
    dirs: ProxyDirs,
    options: ServeOptions,
    /// The folder in which its sandbox's monitor listens for it.
    monitor: Option<PathBuf>,
}

impl ProxyConfig {
    /// `owner_flag` takes `palisade egress` to this proxy. Returns `None` where egress is open.
    pub fn of(
        spec: &SandboxSpec,
        kind: EngineKind,
        dirs: ProxyDirs,
        owner_flag: &str,
        operator: Operator,
    ) -> Result<Option<Self>> {
        let Some(egress) = &spec.network.egress else { return Ok(None) };
        let mut options = ServeOptions::for_sandbox("/lists", &format!("/log/{LOG_FILE}"), owner_flag);
        options.admin = Some(ADMIN.into());
        options.intercept = spec.network.credentials.as_ref().map(|_| format!("/lists/{INTERCEPTED_FOLDER}"));
        options.more.push(format!("--log-rotate={}", ProxyDirs::ROTATE_AT));
        options.more.extend(parent_options(kind, egress, operator)?);
        Ok(Some(Self { dirs, options, monitor: None }))
    }

    pub(crate) fn observed_from(mut self, monitor: Option<PathBuf>) -> Self {
        self.options.more.extend(monitor.as_ref().map(|_| format!("--observer=/monitor/{}", monitor::SOCKET)));
        Self { monitor, ..self }
    }
}

/// The options that send the proxy through the one that this machine's variables name.
fn parent_options(kind: EngineKind, egress: &Egress, operator: Operator) -> Result<Vec<String>> {
    let Some(parent) = egress.parent(operator)? else { return Ok(Vec::new()) };
    if parent.has_credentials() {
        bail!("your proxy variables hold a password, which would show in `{kind} inspect`; use `palisade run`");
    }
    if kind == EngineKind::Docker && may_mean_this_machine(&parse_authority(&parent.to_string())?.0) {
        bail!(
            "your proxy variables name {parent}, and a container cannot reach this machine's loopback; \
             set HTTPS_PROXY to an address that it can reach, or use `palisade run`"
        );
    }
    let exceptions = parent.exceptions().into_iter().flatten().map(|entry| format!("--parent-except={entry}"));
    Ok([format!("--parent={}", parent.url())].into_iter().chain(exceptions).collect())
}

/// The proxy's name on a sandbox's network. Under Podman a sandbox has no network, and a relay on its loopback.
pub(crate) fn proxy_name(kind: EngineKind) -> Option<&'static str> {
    (kind == EngineKind::Docker).then_some(PROXY)
}

/// Each published port's numbers on the host and in the sandbox, with the one that its relays listen on.
fn relay_ports(ports: &Ports) -> impl Iterator<Item = ((u16, u16), u16)> {
    ports.published.clone().into_iter().zip(ports.free_from(FIRST_RELAY_PORT))
}

/// What the services that Palisade adds have in common.
pub(crate) struct HelperServices<'a> {
    pub kind: EngineKind,
    pub owner: &'a Path,
    pub image: &'a str,
    pub user: User,
    pub restarts: bool,
}

impl HelperServices<'_> {
    fn hardened(&self, hardening: Hardening) -> Service {
        let hardening = Hardening { disables_labels: true, ..hardening };
        Service {
            labels: map([(OWNER_LABEL, &self.owner.to_string_lossy())]),
            init: Some(true),
            restart: Some(if self.restarts { "unless-stopped" } else { "no" }),
            user: Some(self.user.to_string()),
            read_only: hardening.read_only_root.then_some(true),
            cap_add: hardening.capabilities.to_vec(),
            cap_drop: vec![Hardening::DROPPED_CAPABILITIES],
            security_opt: hardening.security_options(),
            pids_limit: Some(PROCESS_LIMIT),
            logging: Some(Logging { driver: "json-file", options: map([("max-size", "16m")]) }),
            ..Service::default()
        }
    }

    fn service(&self) -> Service {
        Service {
            image: Some(self.image.into()),
            entrypoint: vec![sandbox_paths::HELPER_PROGRAM.into(), INIT_VERB.into()],
            ..self.hardened(Hardening::READ_ONLY)
        }
    }

    /// It listens on the socket `listen`, or else on its internal network.
    fn proxy(
        &self,
        ProxyConfig { dirs, options, monitor }: ProxyConfig,
        routes: &[Route],
        listen: Option<String>,
    ) -> Service {
        let mut proxy = self.service();
        proxy.entrypoint.extend(routes.iter().map(Route::to_flag));
        proxy.entrypoint.extend(listen.is_none().then(|| format!("--listen-inside={PROXY_PORT}")));
        proxy.entrypoint.push("--".into());
        proxy.entrypoint.extend(ServeOptions { listen, ..options }.command());
        proxy.volumes = vec![Mount::bind(dirs.lists, "/lists"), Mount::bind(dirs.log, "/log").writable()];
        proxy.volumes.extend(monitor.map(|folder| Mount::bind(folder, "/monitor")));
        proxy
    }

    /// The proxy between two networks. `inward` gives the address of a published port, from that port and its relay's.
    pub(crate) fn bridging_proxy(
        &self,
        config: ProxyConfig,
        ports: &Ports,
        inward: impl Fn(u16, u16) -> Address,
    ) -> Service {
        let routes: Vec<_> = relay_ports(ports)
            .map(|((_, port), relay_port)| Route(Address::everywhere(relay_port), inward(port, relay_port)))
            .collect();
        Service {
            ports: relay_ports(ports).map(on_hosts_loopback).collect(),
            sysctls: map([("net.ipv4.ip_forward", "0")]),
            ..self.proxy(config, &routes, None)
        }
    }
}

fn on_hosts_loopback(((port, _), relay_port): ((u16, u16), u16)) -> String {
    format!("127.0.0.1:{port}:{relay_port}")
}

/// With an address on its bridge, an internal network would still reach the host's own services.
pub(crate) fn closed_network() -> Network {
    Network { internal: Some(true), driver_opts: map([("com.docker.network.bridge.inhibit_ipv4", "true")]) }
}

/// Some engines forward an internal network's DNS queries to the host's resolver.
pub(crate) const NO_RESOLVER: &str = "127.0.0.1";

fn socket(folder: &str, name: impl ToString) -> Address {
    Address::Unix(Path::new(folder).join(name.to_string()))
}

/// Where a sandbox that has no network finds its proxy.
pub(crate) fn proxy_socket() -> Address {
    socket(OUTWARD_SOCKETS, PROXY)
}

struct ProjectBuilder<'a> {
    helpers: HelperServices<'a>,
    ports: &'a Ports,
    project: Project,
    sandbox: Service,
}

impl Service {
    pub(crate) fn within(self, limits: &LimitSettings, kind: EngineKind) -> Self {
        let memory = limits.memory.and_then(Memory::limit).map(|bytes| format!("{bytes}b"));
        Self {
            pids_limit: limits.processes.map(NonZeroU32::get).or(self.pids_limit),
            cpus: limits
                .cpus
                .and_then(Cpus::limit)
                .and_then(|count| crate::limits::available(crate::Engine { kind }, count)),
            memswap_limit: memory.clone(),
            mem_limit: memory,
            ..self
        }
    }
}

/// A long-lived sandbox as a Compose project.
pub(crate) struct SandboxProject<'a> {
    pub spec: &'a SandboxSpec,
    /// Those that the containers relay.
    pub(crate) ports: &'a Ports,
    pub(crate) placement: &'a Placement,
    pub(crate) shares_our_kernel: bool,
    pub(crate) helpers: HelperServices<'a>,
    pub name: &'a str,
    pub image: &'a str,
    pub(crate) mounts: Vec<Mount>,
    /// Changes with what a running container would not see change, so that Compose makes it anew.
    pub(crate) revision: String,
    pub proxy: Option<ProxyConfig>,
    pub(crate) keeper: Option<KeeperConfig>,
    /// The temporary folders that get a volume.
    pub(crate) temporary_folders: Vec<&'static str>,
}

impl SandboxProject<'_> {
    pub(crate) fn into_value(self) -> Result<serde_json::Value> {
        let sandbox = self.sandbox_service();
        let Self { spec, ports, placement, helpers, proxy, keeper, temporary_folders, shares_our_kernel, .. } = self;
        let mut builder = ProjectBuilder { helpers, ports, project: Project::default(), sandbox };
        builder.home(&placement.home);
        temporary_folders.into_iter().for_each(|folder| builder.keep(folder));
        match (proxy.zip(spec.proxy), builder.helpers.kind) {
            (None, _) => builder.open_egress(),
            (Some((proxy, _)), EngineKind::Docker) => builder.internal_network(proxy),
            (Some((proxy, (_, port))), EngineKind::Podman) => builder.no_network(proxy, port),
        }
        builder.host_ports(shares_our_kernel);
        keeper.into_iter().for_each(|keeper| builder.logins(keeper));
        if let Some((socket, group)) = &placement.engine_socket {
            builder.sandbox.volumes.push(Mount::bind(socket, ENGINE_SOCKET).writable());
            builder.sandbox.group_add.push(group.to_string());
        }
        builder.project.services.insert(SANDBOX.into(), builder.sandbox);
        let mut project = builder.project.to_value()?;
        if builder.helpers.kind == EngineKind::Docker && spec.proxy.is_none() {
            // Compose would make it anyway, and this way it gets a subnet.
            project["networks"] = serde_json::json!({"default": {}});
        }
        Ok(project)
    }

    fn sandbox_service(&self) -> Service {
        let sshd = (self.spec.settings.access.ssh == Some(true)).then_some("--sshd");
        // Root owns the image's files, and could move `/etc` and the guard's files aside.
        let hardening = if self.helpers.user == User::ROOT { Hardening::READ_ONLY } else { Hardening::WRITABLE };
        let mut sandbox = Service {
            image: Some(self.image.into()),
            container_name: Some(self.placement.container.clone()),
            hostname: Some(self.name.into()),
            entrypoint: [PROGRAM, INIT_VERB].into_iter().chain(sshd).map(String::from).collect(),
            healthcheck: Some(Healthcheck { disable: true }),
            working_dir: Some(self.spec.directory.clone()),
            environment: self.spec.text_environment(),
            volumes: self.mounts.clone(),
            ..self.helpers.hardened(hardening)
        };
        sandbox.labels.insert("palisade.revision".into(), self.revision.clone());
        sandbox.within(&self.spec.settings.limits, self.helpers.kind)
    }
}

impl ProjectBuilder<'_> {
    fn home(&mut self, home: &Home) {
        let volume = match home {
            Home::Folder(folder) => return self.sandbox.volumes.insert(0, Mount::bind(folder, HOME).writable()),
            Home::Volume(name) => Volume { name: Some(name.clone()), external: Some(true), ..Volume::default() },
            Home::Own => Volume { labels: self.helpers.hardened(Hardening::WRITABLE).labels, ..Volume::default() },
        };
        self.project.volumes.insert(HOME_VOLUME.into(), volume);
        self.sandbox.volumes.insert(0, Mount::volume(HOME_VOLUME, HOME).writable());
    }

    /// Agents put worktrees in a temporary folder, and those must outlast the container.
    fn keep(&mut self, folder: &str) {
        let (name, labels) = (folder[1..].replace('/', "-"), self.helpers.hardened(Hardening::WRITABLE).labels);
        self.sandbox.volumes.insert(0, Mount::volume(&name, folder).writable());
        self.project.volumes.insert(name, Volume { labels, ..Volume::default() });
    }

    fn relay(&mut self, from: Address, to: Address) {
        self.sandbox.entrypoint.push(Route(from, to).to_flag());
    }

    fn gateway_to(&mut self, proxy: Address) {
        self.sandbox.entrypoint.push(format!("--gateway={proxy}"));
    }

    /// Through a relay, since most dev servers listen on loopback only.
    fn relay_published_ports(&mut self) {
        for ((_, port), relay_port) in relay_ports(self.ports) {
            self.relay(Address::everywhere(relay_port), Address::Loopback(port));
        }
    }

    fn open_egress(&mut self) {
        self.relay_published_ports();
        self.sandbox.ports = relay_ports(self.ports).map(on_hosts_loopback).collect();
        if self.helpers.kind == EngineKind::Docker {
            self.sandbox.extra_hosts = vec!["host.docker.internal:host-gateway"];
        }
    }

    fn internal_network(&mut self, config: ProxyConfig) {
        self.relay_published_ports();
        let mut proxy =
            self.helpers.bridging_proxy(config, self.ports, |_, relay_port| Address::Named(SANDBOX.into(), relay_port));
        proxy.networks = vec![INNER.into(), OUTER.into()];
        self.project.services.insert(PROXY.into(), proxy);
        self.project.networks.extend([(INNER.into(), closed_network()), (OUTER.into(), Network::default())]);
        self.sandbox.networks = vec![INNER.into()];
        self.sandbox.dns = vec![NAME_SERVER];
        self.gateway_to(Address::Named(PROXY.into(), PROXY_PORT));
        self.sandbox.depends_on.push(PROXY.into());
    }

    fn no_network(&mut self, config: ProxyConfig, proxy_port: u16) {
        let inbound = |&port: &u16| Route(Address::Loopback(port), socket(INWARD_SOCKETS, port));
        let routes: Vec<Route> = self.ports.published.keys().map(inbound).collect();
        let mut proxy = self.helpers.proxy(config, &routes, Some(format!("{OUTWARD_SOCKETS}/{PROXY}")));
        proxy.network_mode = Some("host");
        proxy.volumes.push(self.share(OUTWARD_SOCKETS).writable());
        self.relay(Address::Loopback(proxy_port), proxy_socket());
        self.gateway_to(proxy_socket());
        if !routes.is_empty() {
            let inward = self.socket_volume(INWARD_SOCKETS);
            proxy.volumes.push(inward.clone());
            self.sandbox.volumes.push(inward.writable());
            for (on_host, &inside) in &self.ports.published {
                self.relay(socket(INWARD_SOCKETS, on_host), Address::Loopback(inside));
            }
        }
        self.project.services.insert(PROXY.into(), proxy);
        self.sandbox.network_mode = Some("none");
        self.sandbox.depends_on.push(PROXY.into());
    }

    /// A container of their own, because only one in the host's network reaches the host's loopback.
    fn host_ports(&mut self, shares_our_kernel: bool) {
        if self.ports.of_host.is_empty() {
            return;
        }
        let mut relay = Service { network_mode: Some("host"), ..self.helpers.service() };
        // Podman 4 can fail when it is asked for two containers at once.
        relay
            .depends_on
            .extend(self.sandbox.depends_on.iter().filter(|_| self.helpers.kind == EngineKind::Podman).cloned());
        relay.volumes.push(self.share(OUTWARD_SOCKETS).writable());
        for &port in &self.ports.of_host {
            // Elsewhere the engine's host is a virtual machine.
            let service = if shares_our_kernel {
                Address::Loopback(port)
            } else {
                Address::Named("host.docker.internal".into(), port)
            };
            relay.entrypoint.push(Route(socket(OUTWARD_SOCKETS, port), service).to_flag());
            self.relay(Address::Loopback(port), socket(OUTWARD_SOCKETS, port));
        }
        self.project.services.insert(HOST_PORTS.into(), relay);
        self.sandbox.depends_on.push(HOST_PORTS.into());
    }

    /// A container of their own, so that the proxy, which the sandbox talks to, has no refresh token and cannot write the
    /// agents' folders. It listens on nothing.
    fn logins(&mut self, KeeperConfig { command, mounts, parent }: KeeperConfig) {
        let mut keeper = Service { entrypoint: command, volumes: mounts, ..self.helpers.service() };
        keeper.environment.extend(parent.map(|parent| ("HTTPS_PROXY".into(), parent)));
        // The logins are the operator's, and a sandbox's user is never root.
        if nix::unistd::geteuid().is_root() {
            keeper.user = Some("0:0".into());
        }
        keeper.stop_grace_period = Some("2m");
        match self.helpers.kind {
            EngineKind::Docker => keeper.networks = vec![OUTER.into()],
            // Podman 4 can fail when it is asked for two containers at once.
            EngineKind::Podman => {
                (keeper.network_mode, keeper.depends_on) = (Some("host"), self.sandbox.depends_on.clone())
            }
        }
        self.project.services.insert(LOGINS.into(), keeper);
        self.sandbox.depends_on.push(LOGINS.into());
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
