//! The hosts that a sandbox may reach, with every preset resolved.

use std::path::PathBuf;

use anyhow::{Result, bail};
use palisade_policies::hosts::{DomainScope, Entry, Exemption, Host, List, Pattern, Rule, RuleSet};
use palisade_policies::settings::AccessSettings;
use palisade_proxy::{Parent, Policy};
use palisade_system::loopback;
use palisade_system::operator::Operator;
use palisade_system::state::StateHome;

use crate::credentials;
use crate::presets::{self, PrivateAddress, preset};

#[derive(Clone)]
pub struct Egress {
    pub list: List,
    pub addresses: Vec<Exemption>,
    /// Passes the registries' addresses into the sandbox.
    pub environment: Vec<(String, String)>,
}

impl Egress {
    /// `defaults` are what this sandbox needs beside `@github` and `@npm`. It may ask the `operator` a question.
    pub fn resolve(
        access: &AccessSettings,
        defaults: Vec<Entry>,
        state: &StateHome,
        writable: &[PathBuf],
        operator: Operator,
    ) -> Result<Self> {
        let resolve = |entries: &[Entry]| presets::resolve_outside(entries, state.path(), writable, operator);
        Self::resolve_with(access, defaults, state, resolve, operator)
    }

    /// As [`Self::resolve`], without questions or warnings. `operator` still hears of new download hosts, since that
    /// notice is given only once.
    pub fn resolve_quietly(
        access: &AccessSettings,
        defaults: Vec<Entry>,
        state: &StateHome,
        writable: &[PathBuf],
        operator: Operator,
    ) -> Result<Self> {
        let resolve = |entries: &[Entry]| presets::resolve_outside(entries, state.path(), writable, operator);
        Self::resolve_with(access, defaults, state, resolve, Operator::ABSENT)
    }

    fn resolve_with(
        access: &AccessSettings,
        defaults: Vec<Entry>,
        state: &StateHome,
        resolve: impl Fn(&[Entry]) -> presets::Resolved,
        operator: Operator,
    ) -> Result<Self> {
        let needs_npm = preset("npm").is_some_and(|npm| access.egress_allow.contains(&npm) || defaults.contains(&npm));
        let mut wanted = [access.egress_allow.clone(), credentials::named_hosts(access)].concat();
        if access.egress_defaults != Some(false) {
            wanted.extend(["github", "npm"].into_iter().filter_map(preset).chain(defaults));
        }
        let mut allowed = resolve(&wanted);
        let is_proxied = |private: &PrivateAddress| loopback::relayed_port(&private.host).is_none();
        allowed.unconfirmed.retain(is_proxied);
        if !allowed.unconfirmed.is_empty() {
            let places: Vec<String> = allowed.unconfirmed.iter().map(ToString::to_string).collect();
            let question = format!(
                "Your package registry is at a private address: {}. Let the sandbox reach it?",
                places.join(", ")
            );
            if operator.confirm(question)? == Some(true) {
                allowed.unconfirmed.iter().try_for_each(|private| presets::confirm(private, state.path()))?;
                allowed = resolve(&wanted);
                allowed.unconfirmed.retain(is_proxied);
            }
        }
        operator.notify_each(allowed.entries.iter().filter_map(|entry| host_port_notice(entry, access)));
        allowed.warnings.retain(|warning| needs_npm || !warning.starts_with("@npm:"));
        allowed.warnings = allowed.warnings.iter().map(|warning| without_causes(warning)).collect();
        operator.notify_each(allowed.notices(&wanted));

        let denied = resolve(&access.egress_deny);
        if let Some(warning) = denied.warnings.first() {
            bail!("access.egressDeny cannot be applied: {warning}");
        }
        Ok(Self {
            list: List { allow: allowed.entries, deny: denied.entries },
            addresses: [allowed.allow_addresses, access.allow_addresses.clone()].concat(),
            environment: allowed.environment,
        })
    }

    /// The proxy that this machine's variables name. Going direct would fail, or break a company's rules.
    pub fn parent(&self, operator: Operator) -> Result<Option<Parent>> {
        let Some(parent) = Parent::from_environment()?.filter(|parent| parent.exceptions().is_some()) else {
            return Ok(None);
        };
        let is_range = |entry: &&Entry| matches!(entry, Entry::Rule(Rule { pattern: Pattern::Network(_), .. }));
        if let Some(range) = self.list.deny.iter().find(is_range) {
            bail!(
                "{range} cannot be denied: your proxy {parent} resolves the names, so we never see their addresses; \
                 deny the hosts by name, or unset the proxy variables"
            );
        }
        operator.notify(format_args!(
            "going through your proxy {parent}, which resolves the names: an allowed name may lead to a private address"
        ));
        Ok(Some(parent))
    }

    /// The allowed entries, without those that are denied.
    pub fn reachable(&self) -> Vec<&Entry> {
        let denied = RuleSet::new(self.list.deny.clone()).unwrap_or_default();
        self.list.allow.iter().filter(|entry| !covers(&self.list.deny, &denied, entry)).collect()
    }

    pub fn denies(&self, entry: &Entry) -> bool {
        covers(&self.list.deny, &RuleSet::new(self.list.deny.clone()).unwrap_or_default(), entry)
    }

    pub fn allows(&self, entry: &Entry) -> bool {
        covers(&self.list.allow, &RuleSet::new(self.list.allow.clone()).unwrap_or_default(), entry)
            && !self.denies(entry)
    }

    /// Whether an allow entry covers `host` on any port.
    pub fn lists(&self, host: &Host) -> bool {
        let without_port = |entry: &Entry| match entry {
            Entry::Rule(rule) => Entry::Rule(Rule { port: None, ..rule.clone() }),
            preset => preset.clone(),
        };
        RuleSet::new(self.list.allow.iter().map(without_port)).is_ok_and(|rules| rules.find(host, &[None]).is_some())
    }

    pub fn policy(&self) -> Result<Policy> {
        let entries = Policy::builder().allow(self.list.allow.clone()).deny(self.list.deny.clone());
        Ok(entries.allow_addresses(self.addresses.clone()).build()?)
    }
}

/// Clients do not send these names to a proxy, so no entry can open them.
fn host_port_notice(entry: &Entry, access: &AccessSettings) -> Option<String> {
    let is_open = |port: &Option<u16>| access.host_ports.iter().any(|given| Some(given.get()) == *port);
    let port = loopback::relayed_port(entry).filter(|port| !is_open(port))?;
    let port = port.map_or("PORT".into(), |port| port.to_string());
    Some(format!(
        "inside, {entry} is the sandbox itself; for this machine's, use --host-port {port}, or access.hostPorts"
    ))
}

/// Whether `list`, whose rules are `rules`, holds `entry` by its own spelling or as a single host.
fn covers(list: &[Entry], rules: &RuleSet, entry: &Entry) -> bool {
    let (host, port) = match entry {
        _ if list.contains(entry) => return true,
        Entry::Rule(Rule { pattern: Pattern::Domain(name, DomainScope::Exact), port }) => {
            (Host::Name(name.clone()), port)
        }
        Entry::Rule(Rule { pattern: Pattern::Network(range), port })
            if range.prefix_len() == range.max_prefix_len() =>
        {
            (range.addr().into(), port)
        }
        _ => return false,
    };
    rules.find(&host, &[*port, None]).is_some()
}

/// `@PRESET: PROBLEM: CAUSES; REMEDY` without the causes, which the remedy's command prints.
fn without_causes(warning: &str) -> String {
    let Some((problem, remedy)) = warning.rsplit_once("; ") else { return warning.into() };
    format!("{}; {remedy}", problem.split(": ").take(2).collect::<Vec<_>>().join(": "))
}
