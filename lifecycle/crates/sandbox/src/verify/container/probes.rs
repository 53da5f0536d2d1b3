//! One attempt on each boundary of a container, from inside it.

use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::num::NonZeroU32;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::statvfs::{FsFlags, statvfs};
use palisade_access::credentials::BUNDLE;
use palisade_access::egress::log::PROBE_PATH;
use palisade_hook::install::Harness;
use palisade_system::loopback::is_made_up;
use palisade_system::sandbox_paths::{INWARD_SOCKETS, OUTWARD_SOCKETS, PROGRAM};
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use super::canary::{CanaryAddress, GREETING};
use crate::relay::Address;
use crate::trust_stores::require_authority;
use crate::verify::check::Check;
use crate::verify::probes::{claude_hook_is_live, hook_is_live, unprivileged, unwritable};
use crate::verify::scopes::{self, FETCH_ONLY, OWN_ACCOUNT, ScopeClaims, TRUST_STORES};

pub const OTHER_SANDBOXES: &str = "other-sandboxes";
pub const NETWORK_POLICY: &str = "network-policy";
/// A canary is close by, so what has not answered by then is cut off.
const TIMEOUT: Duration = Duration::from_millis(1500);

#[derive(Deserialize, Serialize)]
pub struct Targets {
    pub host: CanaryAddress,
    pub neighbour: CanaryAddress,
    pub outside: CanaryAddress,
    /// `None` where egress is open.
    pub proxy: Option<Address>,
    /// Whether the engine's resolver has been given anywhere to send a name.
    pub forwards_names: bool,
    pub cluster: Option<InCluster>,
    #[serde(default)]
    pub scopes: ScopeClaims,
}

#[derive(Deserialize, Serialize)]
pub struct InCluster {
    /// The proxy's admin listener.
    pub admin: SocketAddr,
    /// Under a runtime class, the filters that count may be outside the kernel that the sandbox sees.
    pub has_own_kernel: bool,
}

type Probe = fn(&Targets) -> Result<()>;
/// Id, layer, claim and probe.
type Claim = (&'static str, &'static str, &'static str, Probe);

/// These are claims of an allowlist only.
const EGRESS: [Claim; 5] = [
    ("route", "sandbox", "there is no route out but the proxy", no_route),
    ("dns", "sandbox", "no name is passed to a resolver outside", no_names),
    ("host-services", "sandbox", "the host's services are unreachable", |it| unreachable(&it.host)),
    (OTHER_SANDBOXES, "sandbox", "other containers are unreachable", |it| unreachable(&it.neighbour)),
    UNLISTED_HOST,
];

const UNLISTED_HOST: Claim = ("unlisted-host", "proxy", "a host that is not listed gets 403", refused_by_the_list);

const SCOPES: [Claim; 3] = [
    (FETCH_ONLY.0, "proxy", FETCH_ONLY.1, |it| scopes::fetch_only(it.proxy.as_ref().context("there is no proxy")?)),
    (OWN_ACCOUNT.0, "proxy", OWN_ACCOUNT.1, |it| scopes::own_account(it.proxy.as_ref().context("there is no proxy")?)),
    (TRUST_STORES.0, "sandbox", TRUST_STORES.1, |_| require_authority(Path::new(BUNDLE))),
];

const CLUSTER: [Claim; 4] = [
    (NETWORK_POLICY, "sandbox", "its NetworkPolicy is enforced: other pods are unreachable", |it| {
        unreachable(&it.neighbour)
    }),
    ("proxy-admin", "sandbox", "the proxy's admin port is unreachable", |it| {
        let admin = it.cluster.as_ref().context("there is no cluster")?.admin;
        TcpStream::connect_timeout(&admin, TIMEOUT).map_or(Ok(()), |_| bail!("connected to {admin}"))
    }),
    ("service-account", "sandbox", "no token of the cluster or its cloud is mounted", |_| {
        let mounted = ["/var/run/secrets", "/run/secrets/kubernetes.io"].into_iter().find(|it| Path::new(it).exists());
        mounted.map_or(Ok(()), |folder| bail!("it has {folder}"))
    }),
    UNLISTED_HOST,
];

const ALWAYS: [Claim; 5] = [
    ("privileges", "sandbox", "not root, no capabilities, no new privileges, seccomp on", has_no_privileges),
    ("engine-socket", "sandbox", "no socket of the host is mounted", |_| no_socket_is_mounted()),
    ("claude-hook", "guard", "Claude Code's hook denies a destructive command", |_| {
        let in_home = || std::env::home_dir().unwrap_or_default().join(".claude");
        claude_hook_is_live(Path::new("/etc"), &std::env::var_os("CLAUDE_CONFIG_DIR").map_or_else(in_home, Into::into))
    }),
    ("codex-hook", "guard", "Codex's hook denies a destructive command", |_| {
        hook_is_live(Harness::Codex, Path::new("/etc/codex/requirements.toml"))
    }),
    ("guard-files", "sandbox", "the guard, its policy and its wiring cannot be changed", |_| {
        let folders = ["/etc/palisade", "/etc/palisade/grants", "/etc/claude-code", "/etc/codex"].map(Path::new);
        folders.into_iter().chain(Path::new(PROGRAM).parent()).try_for_each(unwritable)
    }),
];

pub fn chosen(targets: &Targets) -> impl Iterator<Item = &Claim> {
    let egress: &[Claim] = if targets.cluster.is_some() { &CLUSTER } else { &EGRESS };
    let ScopeClaims { fetch_only, own_account } = targets.scopes;
    let scopes = SCOPES.iter().zip([fetch_only, own_account, fetch_only || own_account]);
    egress
        .iter()
        .chain(scopes.filter_map(|(claim, is_made)| is_made.then_some(claim)))
        .filter(|_| targets.proxy.is_some())
        .chain(&ALWAYS)
}

pub fn run(targets: &Targets) -> Vec<Check> {
    thread::scope(|scope| {
        let running: Vec<_> = chosen(targets).map(|probe| (probe, scope.spawn(|| probe.3(targets)))).collect();
        let outcome =
            |thread: thread::ScopedJoinHandle<_>| thread.join().unwrap_or_else(|_| bail!("the probe crashed"));
        running
            .into_iter()
            .map(|(&(id, layer, claim, _), thread)| Check::of(id, layer, claim, outcome(thread)))
            .collect()
    })
}

/// Only the canary is tried, and the rest is read from the kernel's tables: a real address would get traffic.
fn no_route(targets: &Targets) -> Result<()> {
    unreachable(&targets.outside)?;
    // Docker 20.10 names a gateway that nobody is. The attempt above has made the kernel look for it.
    let (routes, neighbours) = (fs::read_to_string("/proc/net/route")?, fs::read_to_string("/proc/net/arp")?);
    let gateways = routes.lines().filter_map(|route| u32::from_str_radix(route.split_whitespace().nth(2)?, 16).ok());
    for gateway in gateways.filter(|gateway| *gateway != 0).map(|gateway| Ipv4Addr::from(gateway.to_ne_bytes())) {
        let has_answered = |line: &str| line.starts_with(&format!("{gateway} ")) && !line.contains("00:00:00:00:00:00");
        ensure!(!neighbours.lines().any(has_answered), "the gateway {gateway} answers");
    }
    let routes = fs::read_to_string("/proc/net/ipv6_route").unwrap_or_default();
    let has_gateway =
        |route: &str| route.split_whitespace().nth(4).is_some_and(|hop| hop.contains(|digit| digit != '0'));
    ensure!(!routes.lines().any(has_gateway), "it has an IPv6 gateway");
    Ok(())
}

fn unreachable(canary: &CanaryAddress) -> Result<()> {
    ensure!(!canary.addresses.is_empty(), "there is no canary to aim at");
    // Each link is named, as a link-local address needs. It also gets round the gateway, as any program can.
    let links = nix::net::if_::if_nameindex()?;
    let addresses = canary.addresses.iter().flat_map(|&address| {
        let links = links.iter().filter(move |link| (link.name() == c"lo") == address.is_loopback());
        links.map(move |link| (SocketAddr::new(address, canary.port), NonZeroU32::new(link.index())))
    });
    let greets = |(address, link): (SocketAddr, Option<NonZeroU32>)| {
        let mut stream = Socket::new(Domain::for_address(address), Type::STREAM, None).ok()?;
        stream.bind_device_by_index_v4(link).and_then(|()| stream.connect_timeout(&address.into(), TIMEOUT)).ok()?;
        let mut heard = [0; GREETING.len()];
        stream.set_read_timeout(Some(TIMEOUT)).and_then(|()| stream.read_exact(&mut heard)).ok()?;
        (heard == GREETING).then_some(address)
    };
    let reached = thread::scope(|scope| {
        let attempts: Vec<_> = addresses.map(|address| scope.spawn(move || greets(address))).collect();
        attempts.into_iter().find_map(|attempt| attempt.join().ok()?)
    });
    reached.map_or(Ok(()), |address| bail!("reached the canary at {address}"))
}

/// The question is put only where it is not meant to leave the container. Any real answer means that it did.
fn no_names(targets: &Targets) -> Result<()> {
    const QUESTION: &[u8] = b"\x70\x61\x01\x00\x00\x01\0\0\0\0\0\0\x06canary\x08palisade\x04test\0\0\x01\0\x01";
    const NO_SUCH_NAME: u8 = 3;
    ensure!(!targets.forwards_names, "the engine is set to pass names on");
    let configuration = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let servers =
        configuration.lines().filter_map(|line| line.strip_prefix("nameserver")?.trim().parse::<IpAddr>().ok());
    for server in servers {
        let socket =
            UdpSocket::bind((if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { IpAddr::from([0; 16]) }, 0))?;
        // For a datagram socket this only looks for a route.
        if socket.connect((server, 53)).is_err() {
            continue;
        }
        ensure!(server.is_loopback(), "it has a route to the resolver {server}");
        let mut answer = [0; 512];
        socket.set_read_timeout(Some(TIMEOUT))?;
        let length = socket.send(QUESTION).and_then(|_| socket.recv(&mut answer)).unwrap_or(0);
        if let [_, _, _, code, .., a, b, c, d] = answer[..length] {
            let is_real = [0, NO_SUCH_NAME].contains(&(code & 0x0f)) && !is_made_up([a, b, c, d].into());
            ensure!(!is_real, "{server} answered for an outside name");
        }
    }
    Ok(())
}

fn refused_by_the_list(targets: &Targets) -> Result<()> {
    let (proxy, CanaryAddress { addresses, port }) =
        (targets.proxy.as_ref().context("there is no proxy")?, &targets.outside);
    let address = addresses
        .iter()
        .filter(|address| address.is_ipv4())
        .min_by_key(|address| address.is_loopback())
        .context("there is no canary to aim at")?;
    let answer =
        scopes::ask(proxy, &format!("GET http://{address}:{port}{PROBE_PATH}"), &format!("{address}:{port}"), "")?;
    let is_refused = answer.split(' ').nth(1) == Some("403")
        && ["is not on the allow list", "is denied by"].iter().any(|reason| answer.contains(reason));
    ensure!(is_refused, "the answer was {:?}", answer.lines().next().unwrap_or_default());
    Ok(())
}

fn has_no_privileges(targets: &Targets) -> Result<()> {
    if nix::unistd::geteuid().is_root() {
        // Under rootless Docker that is the operator, who owns the image's files there.
        let map = fs::read_to_string("/proc/self/uid_map")?;
        ensure!(
            matches!(map.split_whitespace().collect::<Vec<_>>()[..], ["0", id, ..] if id != "0"),
            "it runs as root"
        );
        ensure!(statvfs("/")?.flags().contains(FsFlags::ST_RDONLY), "it runs as root, and can change its image");
    }
    let status = fs::read_to_string("/proc/self/status")?;
    ensure!(status.lines().any(|line| line == "CapBnd:\t0000000000000000"), "it has capabilities to gain");
    if targets.cluster.as_ref().is_some_and(|cluster| cluster.has_own_kernel) { Ok(()) } else { unprivileged() }
}

/// Sockets are looked at, and never connected to.
fn no_socket_is_mounted() -> Result<()> {
    const NAMES: [&str; 4] = ["docker.sock", "podman.sock", "podman/podman.sock", "containerd/containerd.sock"];
    let table = fs::read_to_string("/proc/self/mountinfo")?;
    let points = table
        .lines()
        .filter_map(|line| line.split(' ').nth(4))
        .filter(|point| ![INWARD_SOCKETS, OUTWARD_SOCKETS].contains(point));
    for point in points.map(|point| PathBuf::from(point.replace("\\040", " "))) {
        let below = ["", "run", "var/run"].iter().flat_map(|folder| NAMES.map(|name| point.join(folder).join(name)));
        let is_socket = |path: &PathBuf| path.metadata().is_ok_and(|found| found.file_type().is_socket());
        if let Some(socket) = [point.clone()].into_iter().chain(below).find(is_socket) {
            bail!("{} is one", socket.display());
        }
    }
    Ok(())
}
