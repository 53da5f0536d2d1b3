//! The `[access]` table: what a sandbox may reach.

use std::num::NonZeroU16;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::PublishedPort;
use crate::hosts::{Binding, Entry, Exemption, RequestRule, TemporaryEntry};
use crate::layer::{Layer, add_new, adds_to};

/// How a sandbox reaches other hosts.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum EgressMode {
    /// Only through the proxy, to allowed hosts.
    Allowlist,
    /// Directly to any host, with no proxy.
    Open,
}

/// The hosts, files, ports and secrets that a sandbox may use. Flags of `palisade run` add to these lists.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct AccessSettings {
    /// How the sandbox reaches the network. Default: `allowlist`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress: Option<EgressMode>,
    /// Whether the built-in default hosts are allowed too. Default: `true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress_defaults: Option<bool>,
    /// Hosts that the sandbox may reach, such as `docs.example.com`, `*.example.com` or the preset `@npm`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub egress_allow: Vec<Entry>,
    /// Hosts that are allowed until a given time, such as `example.com until 2026-01-31T09:00Z`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    pub egress_temporary: Vec<TemporaryEntry>,
    /// Hosts that are blocked, even if another entry allows them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub egress_deny: Vec<Entry>,
    /// Private address ranges that allowed hosts may resolve to: `HOST=CIDR` for one host, or `CIDR` for all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    pub allow_addresses: Vec<Exemption>,
    /// Secrets that stay outside the sandbox, which the proxy adds to requests to their hosts. Each is
    /// `NAME=HOST[,HOST]`, `github`, `anthropic` or `openai`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub credentials: Vec<Binding>,
    /// Rules for the requests that are allowed, such as `read-only HOST` or `GET,POST HOST/PATH`. Once a rule names a
    /// host, all other requests to that host are blocked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub request_allow: Vec<RequestRule>,
    /// Rules for the requests that are blocked, even if another rule allows them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub request_deny: Vec<RequestRule>,
    /// Files of extra root certificates that the proxy trusts when it intercepts TLS.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub upstream_ca: Vec<PathBuf>,
    /// Files and folders of this machine that the sandbox may read, and secret files to unmask.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub expose: Vec<PathBuf>,
    /// Files and folders of this machine that the sandbox may write to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub write: Vec<PathBuf>,
    /// Names of environment variables to pass in that would otherwise be dropped.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<String>,
    /// Sandbox ports to publish on this machine's 127.0.0.1: `3000`, or `"8080:3000"` to publish port 3000 as 8080.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub publish: Vec<PublishedPort>,
    /// Ports on this machine's 127.0.0.1 that the sandbox may connect to, such as a database's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub host_ports: Vec<NonZeroU16>,
    /// Whether a long-lived sandbox accepts SSH logins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh: Option<bool>,
    /// The port for SSH logins, on this machine's 127.0.0.1. Default: 2222.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh_port: Option<NonZeroU16>,
    /// Whether SSH also accepts the password stored in the secret `SANDBOX_PASSWORD`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh_password_auth: Option<bool>,
    /// The public keys that may log in by SSH, one per line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh_authorized_keys: Option<String>,
    /// Whether to mount the container engine's socket, which lets the sandbox take over this machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub docker_socket: Option<bool>,
    /// Whether programs in a native sandbox may create user namespaces, as browsers do for their own sandbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nested_namespaces: Option<bool>,
}

impl Layer for AccessSettings {
    fn overlay(&mut self, later: Self) {
        self.egress = later.egress.or(self.egress);
        self.ssh = later.ssh.or(self.ssh);
        self.ssh_port = later.ssh_port.or(self.ssh_port);
        self.ssh_password_auth = later.ssh_password_auth.or(self.ssh_password_auth);
        self.ssh_authorized_keys = later.ssh_authorized_keys.or(self.ssh_authorized_keys.take());
        self.docker_socket = later.docker_socket.or(self.docker_socket);
        self.nested_namespaces = later.nested_namespaces.or(self.nested_namespaces);
        self.egress_defaults = later.egress_defaults.or(self.egress_defaults);
        add_new(&mut self.egress_allow, later.egress_allow);
        add_new(&mut self.egress_temporary, later.egress_temporary);
        add_new(&mut self.egress_deny, later.egress_deny);
        add_new(&mut self.allow_addresses, later.allow_addresses);
        add_new(&mut self.credentials, later.credentials);
        add_new(&mut self.request_allow, later.request_allow);
        add_new(&mut self.request_deny, later.request_deny);
        add_new(&mut self.upstream_ca, later.upstream_ca);
        add_new(&mut self.expose, later.expose);
        add_new(&mut self.write, later.write);
        add_new(&mut self.env, later.env);
        add_new(&mut self.publish, later.publish);
        add_new(&mut self.host_ports, later.host_ports);
    }

    fn tighten(&mut self, project: Self) -> Vec<String> {
        // Taken apart whole, so that a new field cannot be added without deciding what it does here.
        let Self {
            egress,
            ssh,
            ssh_port,
            ssh_password_auth,
            ssh_authorized_keys,
            docker_socket,
            nested_namespaces,
            egress_defaults,
            egress_allow,
            egress_temporary,
            egress_deny,
            allow_addresses,
            credentials,
            request_allow,
            request_deny,
            upstream_ca,
            expose,
            write,
            env,
            publish,
            host_ports,
        } = project;
        let turns_on = |asked: Option<bool>, granted: Option<bool>| asked == Some(true) && granted != asked;
        let loosening = [
            ("egress", egress == Some(EgressMode::Open) && self.egress != egress),
            ("egressDefaults", egress_defaults == Some(true) && self.egress_defaults == Some(false)),
            ("egressAllow", adds_to(&self.egress_allow, &egress_allow)),
            ("egressTemporary", adds_to(&self.egress_temporary, &egress_temporary)),
            ("allowAddresses", adds_to(&self.allow_addresses, &allow_addresses)),
            ("credentials", adds_to(&self.credentials, &credentials)),
            ("requestAllow", adds_to(&self.request_allow, &request_allow)),
            ("upstreamCa", adds_to(&self.upstream_ca, &upstream_ca)),
            ("expose", adds_to(&self.expose, &expose)),
            ("write", adds_to(&self.write, &write)),
            ("env", adds_to(&self.env, &env)),
            ("publish", adds_to(&self.publish, &publish)),
            ("hostPorts", adds_to(&self.host_ports, &host_ports)),
            ("ssh", turns_on(ssh, self.ssh)),
            ("sshPort", ssh_port.is_some() && ssh_port != self.ssh_port),
            ("sshPasswordAuth", turns_on(ssh_password_auth, self.ssh_password_auth)),
            ("sshAuthorizedKeys", ssh_authorized_keys.is_some() && ssh_authorized_keys != self.ssh_authorized_keys),
            ("dockerSocket", turns_on(docker_socket, self.docker_socket)),
            ("nestedNamespaces", turns_on(nested_namespaces, self.nested_namespaces)),
        ];
        let if_off = |asked: Option<bool>| asked.filter(|on| !on);
        self.overlay(Self {
            egress: egress.filter(|mode| *mode == EgressMode::Allowlist),
            egress_defaults: if_off(egress_defaults),
            ssh: if_off(ssh),
            ssh_password_auth: if_off(ssh_password_auth),
            docker_socket: if_off(docker_socket),
            nested_namespaces: if_off(nested_namespaces),
            egress_deny,
            request_deny,
            ..Self::default()
        });
        loosening.iter().filter(|(_, loosens)| *loosens).map(|(field, _)| format!("access.{field}")).collect()
    }
}
