//! `palisade proxy serve`

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum, value_parser};
use palisade_access::credentials::{InterceptionDir, machine_roots};
use palisade_policies::hosts::{Entry, Exemption, List, Name};
use palisade_proxy::{AccessLog, Limits, LogFormat, Parent, Policy, ProxyBuilder};
use palisade_proxy_service::observer::SocketObserver;
use palisade_proxy_service::{Endpoint, PolicySources, Service};

use super::service_log::SERVICE_LOG;

const PARENT_VARIABLE: &str = "PALISADE_PARENT_PROXY";
const YEAR: u64 = 365 * 24 * 3600;

#[derive(Args)]
pub(crate) struct Options {
    /// Listen for CONNECT, plain HTTP and SOCKS5 on IP:PORT or a Unix socket's path; repeatable
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3128")]
    listen: Vec<Endpoint>,
    /// The file mode of the Unix sockets given to --listen
    #[arg(long, value_name = "OCTAL", default_value = "600", value_parser = parse_mode)]
    socket_mode: u32,
    /// Serve health, metrics and reload at this address, which clients must not be able to reach
    #[arg(long, value_name = "ADDR")]
    admin: Option<Endpoint>,
    /// Validate and summarise the lists, then exit
    #[arg(long)]
    check: bool,

    /// Read hosts from this file, one per line, with `!` before a denied one; reloaded when it changes; repeatable
    #[arg(long, value_name = "FILE", help_heading = "Policy")]
    allow_file: Vec<PathBuf>,
    /// Allow a host, .domain, *.domain, **.domain, IP or CIDR range, with an optional :PORT; or a @preset
    #[arg(long, value_name = "ENTRY", help_heading = "Policy")]
    allow: Vec<Entry>,
    /// Block a host, even if another entry allows it
    #[arg(long, value_name = "ENTRY", help_heading = "Policy")]
    deny: Vec<Entry>,
    /// Let allowed hosts resolve to this private address range; HOST= limits that to one host
    #[arg(long, value_name = "[HOST=]CIDR", help_heading = "Policy")]
    allow_address: Vec<Exemption>,
    /// Read --allow-address ranges from this file, one per line; reloaded when it changes; repeatable
    #[arg(long, value_name = "FILE", help_heading = "Policy")]
    allow_address_file: Vec<PathBuf>,
    /// Require TLS with a matching server name on this port too, as on port 443
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(1..), help_heading = "Policy")]
    tls_port: Vec<u16>,
    /// Audit mode: allow unlisted hosts, and record them in FILE as an allowlist
    #[arg(long, value_name = "FILE", help_heading = "Policy")]
    audit: Option<PathBuf>,
    /// The command that a 403 response suggests for allowing a blocked host; the host is appended
    #[arg(long, value_name = "COMMAND", default_value = "palisade proxy serve --allow", help_heading = "Policy")]
    allow_hint: String,
    /// The command that a 403 response suggests for allowing a private address; the address is appended
    #[arg(
        long,
        value_name = "COMMAND",
        default_value = "palisade proxy serve --allow-address",
        help_heading = "Policy"
    )]
    address_hint: String,

    /// Intercept TLS to apply the credentials and request rules in this folder; reloaded when it changes
    #[arg(long, value_name = "FOLDER", help_heading = "Interception")]
    intercept: Option<PathBuf>,
    /// Also trust these root certificates for intercepted hosts; repeatable
    #[arg(long, value_name = "FILE", requires = "intercept", help_heading = "Interception")]
    upstream_ca: Vec<PathBuf>,

    /// Resolve a name to a fixed address; the address is still checked against the policy
    #[arg(long, value_name = "NAME=ADDRESS", value_parser = parse_fixed_address, help_heading = "Route")]
    resolve: Vec<(Name, IpAddr)>,
    /// Use this DNS server instead of the system's
    #[arg(long, value_name = "IP[:PORT]", value_parser = parse_name_server, help_heading = "Route")]
    dns: Vec<SocketAddr>,
    /// Send traffic through this parent proxy; put a URL with a password in PALISADE_PARENT_PROXY instead
    #[arg(long, value_name = "URL", help_heading = "Route")]
    parent: Option<String>,
    /// Connect to hosts that match this entry directly, not through the parent proxy
    #[arg(long, value_name = "ENTRY", help_heading = "Route")]
    parent_except: Vec<Entry>,

    /// Log each tunnel and request to this file; `-` is standard output
    #[arg(long, value_name = "FILE", help_heading = "Log")]
    access_log: Option<PathBuf>,
    /// The format of the access log
    #[arg(long, value_name = "FORMAT", default_value = "squid", requires = "access_log", help_heading = "Log")]
    log_format: Format,
    /// Rotate the access log to FILE.1 at this size; 0 disables rotation
    #[arg(long, value_name = "BYTES", default_value_t = AccessLog::DEFAULT_ROTATION, help_heading = "Log")]
    log_rotate: u64,

    /// The socket of a sandbox's monitor
    #[arg(long, hide = true)]
    observer: Option<PathBuf>,

    /// The maximum number of client connections; further clients get 503
    #[arg(long, value_name = "N", default_value_t = Limits::default().connections, help_heading = "Limits")]
    #[arg(value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..))]
    max_connections: usize,
    /// The time limit for each step of connection setup: the request, the outgoing connection and the TLS ClientHello
    #[arg(long, value_name = "SECONDS", default_value_t = Limits::default().setup.as_secs(), help_heading = "Limits")]
    #[arg(value_parser = value_parser!(u64).range(1..=YEAR))]
    setup_timeout: u64,
    /// Close a connection after this long without traffic
    #[arg(long, value_name = "SECONDS", default_value_t = Limits::default().idle.as_secs(), help_heading = "Limits")]
    #[arg(value_parser = value_parser!(u64).range(1..=YEAR))]
    idle_timeout: u64,
    /// How long open connections may continue after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value_t = 8, help_heading = "Limits")]
    #[arg(value_parser = value_parser!(u64).range(..=YEAR))]
    drain: u64,
    /// The number of threads that carry traffic
    #[arg(long, value_name = "N", default_value = "1", help_heading = "Limits")]
    threads: NonZeroUsize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// Squid's access log format
    Squid,
    /// One JSON object per line
    Json,
}

pub(super) fn run(options: Options) -> Result<()> {
    for written in options.access_log.iter().chain(&options.audit).filter_map(|path| path.canonicalize().ok()) {
        if options
            .allow_file
            .iter()
            .chain(&options.allow_address_file)
            .any(|list| list.canonicalize().is_ok_and(|list| list == written))
        {
            bail!(
                "{} is an --allow-file, so clients must not be able to add to it; name another file",
                written.display()
            );
        }
    }
    let fixed = Policy::builder()
        .allow_addresses(options.allow_address.iter().cloned())
        .tls_ports(options.tls_port.iter().copied())
        .audit(options.audit.is_some());
    let given = List { allow: options.allow.clone(), deny: options.deny.clone(), ..List::default() };
    let lists =
        PolicySources::new(fixed, given, options.allow_file.clone(), options.allow_address_file.clone(), SERVICE_LOG);
    let lists = lists
        .intercepting(options.intercept.as_ref().map(|path| InterceptionDir::at(path, options.upstream_ca.clone())))?;
    if options.check {
        return Ok(crate::cli::output::print_line(lists.check()?)?);
    }
    let service = Service {
        listeners: options.listen.clone(),
        socket_mode: options.socket_mode,
        admin: options.admin.clone(),
        audit: options.audit.clone(),
        drain: Duration::from_secs(options.drain),
        threads: options.threads,
        operator: SERVICE_LOG,
    };
    service.run(lists, |builder| options.configure(builder))
}

impl Options {
    fn configure(self, mut builder: ProxyBuilder) -> Result<ProxyBuilder> {
        if let Some(parent) = self.parent()? {
            builder = builder.parent(parent);
        }
        if let Some(path) = &self.access_log {
            let format = match self.log_format {
                Format::Squid => LogFormat::Squid,
                Format::Json => LogFormat::Json,
            };
            let log = AccessLog::open(path, format)
                .with_context(|| format!("cannot write to {}; give --access-log another path", path.display()))?;
            builder = builder.access_log(log.rotate_at(Some(self.log_rotate).filter(|&bytes| bytes > 0)));
        }
        if let Some(socket) = self.observer {
            builder = builder.observer(SocketObserver::start(socket)?);
        }
        let mut limits = Limits::default();
        limits.connections = self.max_connections;
        limits.setup = Duration::from_secs(self.setup_timeout);
        limits.idle = Duration::from_secs(self.idle_timeout);
        builder = self.resolve.into_iter().fold(builder, |builder, (name, address)| builder.resolve(name, address));
        builder = self.dns.into_iter().fold(builder, ProxyBuilder::name_server);
        let builder = builder.roots(|| machine_roots().ok());
        Ok(builder.limits(limits).allow_hint(self.allow_hint).address_hint(self.address_hint))
    }

    /// Parsed here and not by clap, whose errors repeat the value.
    fn parent(&self) -> Result<Option<Parent>> {
        let variable = std::env::var_os(PARENT_VARIABLE).filter(|url| !url.is_empty());
        let parent: Parent = match (&self.parent, variable) {
            (Some(url), _) => url.parse().context("--parent")?,
            (None, Some(url)) => url.to_string_lossy().parse().context(PARENT_VARIABLE)?,
            (None, None) if self.parent_except.is_empty() => return Ok(None),
            (None, None) => bail!("--parent-except needs a parent; add --parent URL"),
        };
        if self.parent.is_some() && parent.has_credentials() {
            bail!("every user can read a program's arguments; put a URL with credentials in {PARENT_VARIABLE}");
        }
        Ok(Some(parent.except(self.parent_except.iter().cloned())?))
    }
}

fn parse_mode(text: &str) -> Result<u32> {
    u32::from_str_radix(text, 8).ok().filter(|&mode| mode <= 0o777).context("write a mode such as 660")
}

fn parse_fixed_address(text: &str) -> Result<(Name, IpAddr)> {
    let (name, address) = text.split_once('=').context("write NAME=ADDRESS")?;
    Ok((name.parse()?, address.trim_matches(['[', ']']).parse()?))
}

fn parse_name_server(text: &str) -> Result<SocketAddr> {
    Ok(text.parse().or_else(|_| text.parse().map(|address| SocketAddr::new(address, 53)))?)
}
