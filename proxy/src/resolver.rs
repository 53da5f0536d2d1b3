//! Names to addresses: the caller's fixed answers, then the hosts file, then DNS with its cache.
//!
//! It never calls the C library's resolver, which blocks a thread and can crash a static binary in a foreign image.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr;
use palisade_policies::hosts::{Host, Name};
use palisade_policies::text;

use crate::failure::Failure;
use crate::lock::lock;

const HOSTS_FILE: &str = "/etc/hosts";
const DNS_SETTINGS: &str = "/etc/resolv.conf";
/// A laptop changes networks under a running proxy, so those files are looked at again this often.
const RECHECK: Duration = Duration::from_secs(1);
const MAX_TTL: Duration = Duration::from_secs(3600);
const MAX_NEGATIVE_TTL: Duration = Duration::from_secs(10);
/// Some resolvers never answer for one family. Once the other has, it gets this long, and IPv4 more because more
/// networks have only that.
const WAIT_FOR_V6: Duration = Duration::from_millis(250);
const WAIT_FOR_V4: Duration = Duration::from_secs(2);

pub(crate) type Table = HashMap<Name, Vec<IpAddr>>;

/// The addresses that a proxy with no fixed answers would find for a host.
pub async fn lookup(host: &Host) -> std::io::Result<Vec<IpAddr>> {
    Resolver::default().resolve(host).await.map_err(|failure| std::io::Error::other(format!("{host} {failure}")))
}

#[derive(Default)]
pub(crate) struct Resolver {
    pub(crate) fixed: Table,
    /// In place of the system's, if there are any.
    pub(crate) servers: Vec<SocketAddr>,
    system: Mutex<Option<(Instant, Arc<System>)>>,
}

/// What the system's files said when they were last changed.
struct System {
    modified: [Option<SystemTime>; 2],
    hosts: Table,
    dns: OnceLock<TokioResolver>,
}

impl Resolver {
    pub(crate) async fn resolve(&self, host: &Host) -> Result<Vec<IpAddr>, Failure> {
        let name = match host {
            Host::Address(address) => return Ok(vec![*address]),
            Host::Name(name) => name,
        };
        let system = self.system();
        if let Some(addresses) = self.fixed.get(name).or_else(|| system.hosts.get(name)) {
            return Ok(addresses.clone());
        }
        // A failure is not kept: it may only be that descriptors have run out.
        let dns = match system.dns.get() {
            Some(dns) => dns,
            None => {
                let made = self.dns().map_err(|error| Failure::Unresolved(format!("{DNS_SETTINGS}: {error}")))?;
                system.dns.get_or_init(|| made)
            }
        };
        // The name that was allowed is the name that is asked for: search domains complete single labels only.
        let mut query = rr::Name::from_labels(name.as_str().split('.').map(str::as_bytes))
            .map_err(|error| Failure::Unresolved(error.to_string()))?;
        query.set_fqdn(name.as_str().contains('.'));
        match Box::pin(both_families(dns, query)).await {
            Ok(addresses) => Ok(addresses),
            Err(error) if error.is_no_records_found() => Err(Failure::Unresolved("no such host".into())),
            Err(error) => Err(Failure::Unresolved(error.to_string())),
        }
    }

    fn system(&self) -> Arc<System> {
        let mut known = lock(&self.system);
        if let Some((checked, system)) = &*known
            && checked.elapsed() < RECHECK
        {
            return Arc::clone(system);
        }
        let modified = [HOSTS_FILE, DNS_SETTINGS].map(|path| fs::metadata(path).and_then(|file| file.modified()).ok());
        let unchanged = known.take().map(|(_, system)| system).filter(|system| system.modified == modified);
        let fresh = |bytes: &[u8]| {
            Arc::new(System { modified, hosts: parse_hosts(&text::decode(bytes).text), dns: OnceLock::new() })
        };
        let system = match unchanged.map_or_else(|| fs::read(HOSTS_FILE).map(|bytes| fresh(&bytes)), Ok) {
            Ok(system) => system,
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => fresh(&[]),
            Err(_) => return fresh(&[]),
        };
        *known = Some((Instant::now(), Arc::clone(&system)));
        system
    }

    fn dns(&self) -> Result<TokioResolver, NetError> {
        let mut builder = if self.servers.is_empty() {
            TokioResolver::builder_tokio()?
        } else {
            let servers = self.servers.iter().map(|address| {
                let mut server = NameServerConfig::udp_and_tcp(address.ip());
                server.connections.iter_mut().for_each(|connection| connection.port = address.port());
                server
            });
            let config = ResolverConfig::from_name_servers(servers.collect());
            TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
        };
        let options = builder.options_mut();
        options.use_hosts_file = ResolveHosts::Never;
        options.positive_max_ttl = Some(MAX_TTL);
        options.negative_max_ttl = Some(MAX_NEGATIVE_TTL);
        builder.build()
    }
}

/// IPv6 first.
async fn both_families(dns: &TokioResolver, name: rr::Name) -> Result<Vec<IpAddr>, NetError> {
    let ask = async |kind| {
        let answer = dns.lookup(name.clone(), kind).await?;
        Ok::<Vec<IpAddr>, NetError>(answer.answers().iter().filter_map(|record| record.data.ip_addr()).collect())
    };
    let (mut v4, mut v6) = (pin!(ask(rr::RecordType::A)), pin!(ask(rr::RecordType::AAAA)));
    let (first, other, wait) = tokio::select! {
        answer = &mut v4 => (answer, v6, WAIT_FOR_V6),
        answer = &mut v6 => (answer, v4, WAIT_FOR_V4),
    };
    let Some(mut addresses) = first.ok().filter(|addresses| !addresses.is_empty()) else { return other.await };
    addresses.extend(tokio::time::timeout(wait, other).await.into_iter().flatten().flatten());
    addresses.sort_by_key(IpAddr::is_ipv4);
    Ok(addresses)
}

/// Read here rather than by the DNS client, which would still ask the network for the family that a line lacks.
fn parse_hosts(text: &str) -> Table {
    let mut table = Table::new();
    for line in text.lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let Some(Ok(address)) = words.next().map(str::parse) else { continue };
        for name in words.filter_map(|word| word.parse().ok()) {
            table.entry(name).or_default().push(address);
        }
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_file_gives_every_alias_and_both_families() {
        let table = parse_hosts("# a\r\n127.0.0.2\tA.test b.test # c.test\r\n::1 a.test\nnonsense d.test\n");
        assert_eq!(table["a.test"], ["127.0.0.2".parse::<IpAddr>().unwrap(), "::1".parse().unwrap()]);
        assert_eq!(table["b.test"].len(), 1);
        assert_eq!(table.len(), 2);
    }
}
