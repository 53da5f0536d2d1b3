//! Which secrets are to be bound, and to which hosts.

use anyhow::{Result, ensure};
use palisade_policies::hosts::{Binding, DomainScope, Entry, Host, Pattern, Rule, Service};
use palisade_policies::settings::AccessSettings;
use palisade_policies::text;
use palisade_proxy::{Credential, Destination};
use palisade_system::loopback::may_mean_this_machine;
use palisade_system::operator::Operator;

use crate::secrets::is_reserved;
use crate::secrets::{Key, Secret};

/// A key that the launched agent may send to its model.
pub struct ModelKey {
    /// The variable that holds it, or under which it would be rotated.
    pub name: String,
    /// For one in a file of the agent's: that file's name, and the value.
    pub in_file: Option<(&'static str, String)>,
    /// `None` where the model is not reached over TLS through the proxy.
    pub destination: Option<Destination>,
    /// For the value of a header that the operator named.
    pub any_header: bool,
}

#[derive(Clone)]
pub(super) struct CredentialRequest {
    /// What the operator is told. Those that share one share their value and placeholder.
    pub(super) label: String,
    /// The names under which the value is looked for, the foremost first.
    pub(super) keys: Vec<Key>,
    /// A value from an agent's file. The placeholder goes into that file, and into no variable.
    pub(super) given: Option<Secret>,
    pub(super) hosts: Vec<Rule>,
    /// Empty for any.
    pub(super) headers: &'static [&'static str],
    /// By the operator, so that it is an error if it cannot be bound.
    pub(super) is_asked: bool,
    pub(super) is_github: bool,
    /// A key that was stored for a vendor is not to go unasked to a gateway.
    pub(super) reads_stores: bool,
}

/// Those that models and their gateways take a key in.
const MODEL_HEADERS: [&str; 3] = ["authorization", "x-api-key", "api-key"];

pub(crate) fn hosts_of(binding: &Binding) -> Vec<Rule> {
    match binding {
        Binding::Named(_, hosts) => hosts.clone(),
        Binding::Service(service) => {
            let names = service.hosts.iter().filter_map(|host| host.parse().ok());
            names.map(|name| Rule { pattern: Pattern::Domain(name, DomainScope::Exact), port: None }).collect()
        }
        _ => Vec::new(),
    }
}

/// The operator's bindings, then the model's keys that have none. Each keeps its own headers.
pub(super) fn all(
    access: &AccessSettings,
    model_keys: Vec<ModelKey>,
    operator: Operator,
) -> Result<Vec<CredentialRequest>> {
    let is_passed_in = |key: &Key| access.env.iter().any(|name| name == key.as_str());
    let mut each = Vec::new();
    for binding in &access.credentials {
        let wanted = CredentialRequest::for_binding(binding)?;
        let passed = wanted.keys.iter().find(|key| is_passed_in(key));
        if let Some(key) = passed {
            anyhow::bail!(
                "{key} is both a credential, which stays outside the sandbox, and passed in with --env; choose one"
            );
        }
        each.push(wanted);
    }
    let for_model_key = model_keys.into_iter().filter_map(|key| CredentialRequest::for_model_key(key, operator));
    let for_binding: Vec<Key> = each.iter().flat_map(|wanted| wanted.keys.clone()).collect();
    let is_settled = |key: &Key| is_passed_in(key) || for_binding.contains(key);
    each.extend(for_model_key.filter(|wanted| match wanted.given {
        Some(_) => !wanted.hosts.is_empty() || !wanted.keys.iter().any(is_passed_in),
        None => !wanted.keys.iter().any(is_settled),
    }));

    let mut joined: Vec<CredentialRequest> = Vec::new();
    for mut wanted in each.iter().cloned() {
        for namesake in each.iter().filter(|other| other.label == wanted.label) {
            if namesake.keys.len() > wanted.keys.len() {
                wanted.keys.clone_from(&namesake.keys);
            }
            wanted.is_github |= namesake.is_github;
        }
        let is_same = |other: &&mut CredentialRequest| other.label == wanted.label && other.headers == wanted.headers;
        let Some(same) = joined.iter_mut().find(is_same) else {
            joined.push(wanted);
            continue;
        };
        let new: Vec<Rule> = wanted.hosts.into_iter().filter(|host| !same.hosts.contains(host)).collect();
        same.hosts.extend(new);
    }
    Ok(joined)
}

impl CredentialRequest {
    fn for_binding(binding: &Binding) -> Result<Self> {
        let (names, headers) = match binding {
            Binding::Service(service) => (service.variables, service.headers),
            Binding::Named(name, _) => (&[name.as_str()][..], &[][..]),
            other => anyhow::bail!("{other} is a kind of credential that this program does not know"),
        };
        let hosts = hosts_of(binding);
        for host in hosts.iter().filter_map(only_host) {
            ensure!(
                !may_mean_this_machine(&host),
                "{binding}: inside the sandbox that address is the sandbox itself, so no proxy sees requests to it"
            );
        }
        ensure!(
            !names.iter().any(|name| is_reserved(name)),
            "{binding}: the sandbox needs that variable with its real value, so it cannot be a credential"
        );
        Ok(Self {
            reads_stores: true,
            label: names.first().copied().unwrap_or_default().into(),
            keys: names.iter().map(|name| name.parse()).collect::<Result<_>>()?,
            given: None,
            hosts,
            headers,
            is_asked: true,
            is_github: *binding == Binding::Service(&Service::GITHUB),
        })
    }

    fn for_model_key(
        ModelKey { name, in_file, destination, any_header }: ModelKey,
        operator: Operator,
    ) -> Option<Self> {
        let host = destination.and_then(|to| match Entry::for_destination(&to.host, to.port) {
            Entry::Rule(rule) if to.port != 80 => Some(rule),
            _ => None,
        });
        let label = in_file.as_ref().map_or(name.clone(), |(file, _)| format!("{name} in {file}"));
        let given = in_file.as_ref().map(|(_, value)| value.trim());
        if given == Some("") {
            return None;
        }
        let (Ok(key), Ok(given)) = (name.parse(), given.map(Secret::new).transpose()) else {
            let label = text::printable(&label);
            operator.notify(format_args!(
                "{label} is not kept outside the sandbox: its name or value is not valid for a secret"
            ));
            return None;
        };
        let is_vendors = |host: &Rule| {
            [&Service::ANTHROPIC, &Service::OPENAI].iter().any(|it| hosts_of(&Binding::Service(it)).contains(host))
        };
        let reads_stores = host.as_ref().is_some_and(is_vendors);
        let (keys, hosts) = (vec![key], Vec::from_iter(host));
        Some(Self {
            label,
            keys,
            given,
            hosts,
            headers: if any_header { &[] } else { &MODEL_HEADERS },
            is_asked: false,
            is_github: false,
            reads_stores,
        })
    }

    /// A model's key that is too short to be a real one goes in, and the operator hears of it.
    pub(super) fn can_hide(&self, value: &Secret, operator: Operator) -> bool {
        let can_hide = self.is_asked || value.expose().len() >= Credential::SHORTEST;
        let why = "its value is too short to be recognised reliably in other text";
        operator.notify_each((!can_hide).then(|| format!("{} is not kept outside the sandbox: {why}", self.label)));
        can_hide
    }
}

/// The host of a rule that has no wildcard.
pub(super) fn only_host(rule: &Rule) -> Option<Host> {
    match &rule.pattern {
        Pattern::Domain(name, DomainScope::Exact) => Some(Host::Name(name.clone())),
        Pattern::Network(range) if range.prefix_len() == range.max_prefix_len() => Some(range.addr().into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_binding_does_not_widen_the_headers_of_the_first() {
        let mut access = AccessSettings::default();
        access.credentials = ["github", "GH_TOKEN=ghe.test"].map(|text| text.parse().unwrap()).into();
        let all = all(&access, Vec::new(), Operator::ABSENT).unwrap();
        let found: Vec<_> = all.iter().map(|it| (it.hosts.len(), it.headers.len(), it.keys.len())).collect();
        assert_eq!(found, [(3, 1, 2), (1, 0, 2)]);
    }
}
