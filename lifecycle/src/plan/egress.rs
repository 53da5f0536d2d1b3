//! The hosts that a sandbox may reach, with every preset resolved.

use anyhow::{Result, bail};
use ipnet::IpNet;
use palisade_policies::hosts::{Entry, List, Preset};
use palisade_policies::settings::AccessSettings;
use palisade_proxy::Policy;

use crate::state::StateHome;
use crate::{presets, report};

pub(crate) struct Egress {
    pub(crate) list: List,
    pub(crate) addresses: Vec<IpNet>,
    /// Passes the registries' addresses into the sandbox.
    pub(crate) environment: Vec<(String, String)>,
}

pub(crate) fn preset(name: &str) -> Option<Entry> {
    Preset::all().find(|preset| preset.name() == name).map(Entry::Preset)
}

impl Egress {
    /// `defaults` are what this sandbox needs beside `@github` and `@npm`. It may ask the operator a question.
    pub(crate) fn resolve(access: &AccessSettings, defaults: Vec<Entry>, state: &StateHome) -> Result<Self> {
        let mut wanted = access.egress_allow.clone();
        if access.egress_defaults != Some(false) {
            wanted.extend(["github", "npm"].into_iter().filter_map(preset).chain(defaults));
        }
        let mut allowed = presets::resolve(&wanted, state.path());
        if !allowed.unconfirmed.is_empty() {
            let places: Vec<String> = allowed.unconfirmed.iter().map(ToString::to_string).collect();
            let question = format!("Your package registry is at a private address: {}. Allow it?", places.join(", "));
            if report::confirm(question)? == Some(true) {
                allowed.unconfirmed.iter().try_for_each(|private| presets::confirm(private, state.path()))?;
                allowed = presets::resolve(&wanted, state.path());
            }
        }
        allowed.notices(&wanted).for_each(report::say);

        let denied = presets::resolve(&access.egress_deny, state.path());
        if let Some(warning) = denied.warnings.first() {
            bail!("access.egressDeny cannot be applied: {warning}");
        }
        Ok(Self {
            list: List { allow: allowed.entries, deny: denied.entries },
            addresses: [allowed.allow_addresses, access.allow_addresses.clone()].concat(),
            environment: allowed.environment,
        })
    }

    pub(crate) fn policy(&self) -> Result<Policy> {
        let entries = Policy::builder().allow(self.list.allow.clone()).deny(self.list.deny.clone());
        Ok(entries.allow_addresses(self.addresses.clone()).build()?)
    }
}
