//! The `[access]` table: what a sandbox may reach.

use std::num::NonZeroU16;
use std::path::PathBuf;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Layer, add_new};
use crate::hosts::{Entry, parse_network};

/// What a sandbox may reach. Each list has a flag of `palisade run` that adds to it.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct AccessSettings {
    /// Whether the default hosts are allowed too. Unset means yes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress_defaults: Option<bool>,
    /// Hosts that the proxy allows.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub egress_allow: Vec<Entry>,
    /// Hosts that it refuses, whatever allows them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub egress_deny: Vec<Entry>,
    /// Ranges to which an allowed name may resolve although they are not public.
    #[serde(deserialize_with = "read_ranges", serialize_with = "write_ranges", skip_serializing_if = "Vec::is_empty")]
    pub allow_addresses: Vec<IpNet>,
    /// Paths of the host to show read-only, or masks to lift.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub expose: Vec<PathBuf>,
    /// Paths of the host to make writable.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub write: Vec<PathBuf>,
    /// Variables to pass in although they would be dropped.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<String>,
    /// Ports of the sandbox to show on the host's loopback.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub publish: Vec<NonZeroU16>,
    /// Ports of the host's loopback to show in the sandbox.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub host_ports: Vec<NonZeroU16>,
}

fn read_ranges<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<IpNet>, D::Error> {
    Vec::<String>::deserialize(deserializer)?
        .iter()
        .map(|text| parse_network(text).map_err(de::Error::custom))
        .collect()
}

fn write_ranges<S: Serializer>(ranges: &[IpNet], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(ranges.iter().map(IpNet::to_string))
}

impl Layer for AccessSettings {
    fn overlay(&mut self, later: Self) {
        self.egress_defaults = later.egress_defaults.or(self.egress_defaults);
        add_new(&mut self.egress_allow, later.egress_allow);
        add_new(&mut self.egress_deny, later.egress_deny);
        add_new(&mut self.allow_addresses, later.allow_addresses);
        add_new(&mut self.expose, later.expose);
        add_new(&mut self.write, later.write);
        add_new(&mut self.env, later.env);
        add_new(&mut self.publish, later.publish);
        add_new(&mut self.host_ports, later.host_ports);
    }

    fn tighten(&mut self, project: Self) -> Vec<String> {
        // Taken apart whole, so that a new field cannot be added without deciding what it does here.
        let Self {
            egress_defaults,
            egress_allow,
            egress_deny,
            allow_addresses,
            expose,
            write,
            env,
            publish,
            host_ports,
        } = project;
        let loosening = [
            ("egressDefaults", egress_defaults == Some(true) && self.egress_defaults == Some(false)),
            ("egressAllow", adds_to(&self.egress_allow, &egress_allow)),
            ("allowAddresses", adds_to(&self.allow_addresses, &allow_addresses)),
            ("expose", adds_to(&self.expose, &expose)),
            ("write", adds_to(&self.write, &write)),
            ("env", adds_to(&self.env, &env)),
            ("publish", adds_to(&self.publish, &publish)),
            ("hostPorts", adds_to(&self.host_ports, &host_ports)),
        ];
        self.overlay(Self { egress_defaults: egress_defaults.filter(|on| !on), egress_deny, ..Self::default() });
        loosening.iter().filter(|(_, loosens)| *loosens).map(|(field, _)| format!("access.{field}")).collect()
    }
}

fn adds_to<T: PartialEq>(granted: &[T], asked: &[T]) -> bool {
    asked.iter().any(|item| !granted.contains(item))
}
