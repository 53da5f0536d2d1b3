//! The hosts that a sandbox may reach, with every preset resolved.

use std::path::PathBuf;

use anyhow::{Result, bail};
use palisade_policies::hosts::{
    DomainScope, Entry, Exemption, Host, List, Pattern, Rule, RuleSet, Scope, TemporaryEntry,
};
use palisade_policies::settings::AccessSettings;
use palisade_proxy::{Destination, Parent, Policy, RequestKind};
use palisade_system::loopback;
use palisade_system::operator::Operator;
use palisade_system::state::StateHome;

use super::scopes;
use crate::credentials::request::hosts_of;
use crate::presets::{self, PrivateAddress, extend_with_new, preset};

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
        // A request rule names its host, and a binding only lists it.
        let ruled = access.request_allow.iter().map(|rule| rule.hosts().clone());
        let named = Vec::from_iter(access.egress_allow.iter().cloned().chain(ruled));
        let bound = access.credentials.iter().flat_map(hosts_of).map(Entry::Rule);
        let mut scoped = Vec::from_iter(bound.map(|entry| (scopes::of_bound(&entry), entry)));
        if access.egress_defaults != Some(false) {
            let defaults = ["github", "npm"].into_iter().filter_map(preset).chain(defaults);
            scoped.extend(defaults.map(|entry| (scopes::of_default(&entry), entry)));
        }
        let temporary = Vec::from_iter(access.egress_temporary.iter().filter(|it| !it.has_expired()));
        let others = scoped.iter().map(|(_, entry)| entry).chain(temporary.iter().map(|it| &it.entry));
        let wanted = Vec::from_iter(named.iter().chain(others).cloned());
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
        let mut list = List { deny: denied.entries, ..List::default() };
        extend_with_new(&mut list.allow, named.iter().flat_map(|entry| allowed.expand(entry)));
        for &TemporaryEntry { ref entry, until } in temporary {
            list.temporary.extend(allowed.expand(entry).into_iter().map(|entry| TemporaryEntry { entry, until }));
        }
        for (scope, entry) in &scoped {
            let hosts = allowed.expand(entry).into_iter().filter(|host| !list.allow.contains(host));
            extend_with_new(&mut list.scoped, hosts.map(|host| (*scope, host)));
        }
        Ok(Self {
            list,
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
                "{range} cannot be denied: your proxy {parent} resolves the names, so Palisade never sees their \
                 addresses; deny the hosts by name, or unset the proxy variables"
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
        self.list.listed().filter(|entry| !covers(&self.list.deny, &denied, entry)).collect()
    }

    /// The entries that are in force within `scope`, and not allowed by name.
    pub fn within(&self, scope: Scope) -> Vec<&Entry> {
        let named = RuleSet::new(self.list.allow.clone()).unwrap_or_default();
        let entries = self.list.scoped.iter().filter(|(own, _)| *own == scope).map(|(_, entry)| entry);
        entries.filter(|entry| !covers(&self.list.allow, &named, entry) && !self.denies(entry)).collect()
    }

    /// Whether its proxy has to open TLS for the list's sake.
    pub fn limits_requests(&self) -> bool {
        self.list.scoped.iter().any(|(scope, _)| scope.limits_requests())
    }

    /// What requests to an allowed host are limited to.
    pub fn scope_of(&self, host: Host, port: u16) -> Option<Scope> {
        self.policy().ok()?.decide(&Destination { host, port }, RequestKind::Tunnel).ok()?.scope()
    }

    pub fn denies(&self, entry: &Entry) -> bool {
        covers(&self.list.deny, &RuleSet::new(self.list.deny.clone()).unwrap_or_default(), entry)
    }

    pub fn allows(&self, entry: &Entry) -> bool {
        let listed = Vec::from_iter(self.list.listed().cloned());
        covers(&listed, &RuleSet::new(listed.clone()).unwrap_or_default(), entry) && !self.denies(entry)
    }

    /// Whether it takes any request, and not only those of the default list.
    pub fn allows_fully(&self, entry: &Entry) -> bool {
        let unlimited = self.list.scoped.iter().filter(|(scope, _)| !scope.limits_requests()).map(|(_, entry)| entry);
        let is_limited = |entry| self.list.scoped.iter().any(|(scope, it)| scope.limits_requests() && it == entry);
        let full = Vec::from_iter(self.list.named().chain(unlimited.filter(|it| !is_limited(*it))).cloned());
        covers(&full, &RuleSet::new(full.clone()).unwrap_or_default(), entry) && !self.denies(entry)
    }

    /// Whether an allow entry covers `host` on any port.
    pub fn lists(&self, host: &Host) -> bool {
        let without_port = |entry: &Entry| match entry {
            Entry::Rule(rule) => Entry::Rule(Rule { port: None, ..rule.clone() }),
            preset => preset.clone(),
        };
        RuleSet::new(self.list.listed().map(without_port)).is_ok_and(|rules| rules.find(host, &[None]).is_some())
    }

    pub fn policy(&self) -> Result<Policy> {
        let entries = Policy::builder().allow(self.list.allow.clone()).deny(self.list.deny.clone());
        let entries = entries.temporary(self.list.temporary.clone());
        Ok(entries.scoped(self.list.scoped.clone()).allow_addresses(self.addresses.clone()).build()?)
    }
}

/// Clients do not send these names to a proxy, so no entry can open them.
fn host_port_notice(entry: &Entry, access: &AccessSettings) -> Option<String> {
    let is_open = |port: &Option<u16>| access.host_ports.iter().any(|given| Some(given.get()) == *port);
    let port = loopback::relayed_port(entry).filter(|port| !is_open(port))?;
    let port = port.map_or("PORT".into(), |port| port.to_string());
    Some(format!(
        "inside the sandbox, {entry} is the sandbox itself; to reach this machine's port, use --host-port {port} or \
         access.hostPorts"
    ))
}

/// Whether `list`, whose rules are `rules`, holds `entry` by its own spelling or as a single host.
pub(super) fn covers(list: &[Entry], rules: &RuleSet, entry: &Entry) -> bool {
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
