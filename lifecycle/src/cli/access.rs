//! The flags that say what a sandbox of any runtime may reach.

use std::num::NonZeroU16;
use std::path::PathBuf;

use palisade_policies::hosts::{Binding, BindingError, Entry, Exemption, RequestRule};
use palisade_policies::settings::{AccessSettings, PublishedPort};
use palisade_system::host::Host;

#[derive(clap::Args)]
pub(crate) struct AccessArguments {
    /// Allow a host: example.com, .example.com, *.example.com, an IP or a CIDR range, each with an optional :PORT; or a
    /// @PRESET such as @npm
    #[arg(long, value_name = "ENTRY")]
    allow: Vec<Entry>,
    /// Block a host, even if another entry allows it
    #[arg(long, value_name = "ENTRY")]
    deny: Vec<Entry>,
    /// Let allowed hosts resolve to this private address range; HOST= limits that to one host
    #[arg(long, value_name = "[HOST=]CIDR")]
    allow_address: Vec<Exemption>,
    /// Keep a secret outside the sandbox; the proxy adds it to requests to its hosts. One of NAME=HOST[,HOST], github,
    /// anthropic or openai
    #[arg(long, value_name = "BINDING", value_parser = BindingParser)]
    credential: Vec<Binding>,
    /// Limit a host to matching requests: 'read-only HOST', 'push HOST/REPOSITORY' or 'GET,POST HOST/PATH'
    #[arg(long, value_name = "RULE")]
    allow_request: Vec<RequestRule>,
    /// Block requests that match this rule, even if another rule allows them
    #[arg(long, value_name = "RULE")]
    deny_request: Vec<RequestRule>,
    /// Also trust the root certificates in this file when the proxy intercepts TLS
    #[arg(long, value_name = "FILE", value_parser = |path: &str| std::path::absolute(path))]
    upstream_ca: Vec<PathBuf>,
    /// Let the sandbox read a file or folder of this machine, or unmask a secret file
    #[arg(long, value_name = "PATH")]
    expose: Vec<PathBuf>,
    /// Let the sandbox write to a file or folder of this machine
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Pass in an environment variable that would otherwise be dropped
    #[arg(long, value_name = "NAME", value_parser = VariableName)]
    env: Vec<String>,
    /// Publish a sandbox port on this machine's 127.0.0.1; 8080:3000 publishes port 3000 as 8080
    #[arg(long, value_name = "[HOST_PORT:]PORT")]
    publish: Vec<PublishedPort>,
    /// Let the sandbox connect to this port on this machine's 127.0.0.1
    #[arg(long, value_name = "PORT", value_parser = parse_port)]
    host_port: Vec<NonZeroU16>,
}

impl AccessArguments {
    pub(super) fn into_settings(self, host: &Host) -> AccessSettings {
        let mut access = AccessSettings::default();
        (access.egress_allow, access.egress_deny, access.allow_addresses) = (self.allow, self.deny, self.allow_address);
        (access.request_allow, access.request_deny) = (self.allow_request, self.deny_request);
        (access.credentials, access.upstream_ca) = (self.credential, self.upstream_ca);
        let from_here = |paths: Vec<PathBuf>| paths.iter().map(|path| host.absolute(path, &host.directory)).collect();
        (access.expose, access.write) = (from_here(self.expose), from_here(self.write));
        (access.env, access.publish, access.host_ports) = (self.env, self.publish, self.host_port);
        access
    }
}

/// Clap's own error would repeat the value, which may be a secret given by mistake.
#[derive(Clone)]
struct BindingParser;

impl clap::builder::TypedValueParser for BindingParser {
    type Value = Binding;

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&clap::Arg>,
        value: &std::ffi::OsStr,
    ) -> Result<Binding, clap::Error> {
        let invalid =
            |error: String| clap::Error::raw(clap::error::ErrorKind::InvalidValue, format!("--credential: {error}\n"));
        let binding = value.to_string_lossy().parse().map_err(|error: BindingError| invalid(error.to_string()))?;
        if let Binding::Named(name, hosts) = &binding
            && let Ok(secret) = std::env::var(name)
            && hosts.iter().any(|host| host.to_string().eq_ignore_ascii_case(secret.trim()))
        {
            return Err(invalid(format!("write {name}=HOST, and not the secret itself")));
        }
        Ok(binding)
    }
}

pub(super) fn parse_port(text: &str) -> Result<NonZeroU16, &'static str> {
    text.parse().map_err(|_| {
        if text.contains(':') {
            "give one port: it has the same number inside and outside, and the address is always 127.0.0.1"
        } else {
            "a port is a number from 1 to 65535"
        }
    })
}

/// Clap's own error would repeat the value, which in `NAME=VALUE` is a secret.
#[derive(Clone)]
struct VariableName;

impl clap::builder::TypedValueParser for VariableName {
    type Value = String;

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&clap::Arg>,
        value: &std::ffi::OsStr,
    ) -> Result<String, clap::Error> {
        let message =
            "--env takes a name only, since arguments are visible to other users: NAME=VALUE palisade run --env NAME\n";
        let name = value.to_str().filter(|name| !name.is_empty() && !name.contains('='));
        name.map(str::to_owned).ok_or_else(|| clap::Error::raw(clap::error::ErrorKind::InvalidValue, message))
    }
}
