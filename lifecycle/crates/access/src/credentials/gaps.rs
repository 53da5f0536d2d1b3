//! The ways round request rules that the other settings leave open.

use std::collections::BTreeMap;

use palisade_policies::hosts::{DomainScope, Entry, Host, Pattern, Preset, Rule, RuleSet};

use super::request::only_host;
use super::rules::Rules;

/// A line each. `bound` has each credential's name with each of its hosts.
pub(super) fn find<'a>(
    rules: &Rules,
    allowed: &[Entry],
    bound: impl Iterator<Item = (&'a str, &'a Rule)>,
) -> Vec<String> {
    let compiled = rules.compile().unwrap_or_default();
    let is_ruled = |rule: &Rule, port: Option<u16>| {
        let samples = samples(rule);
        !samples.is_empty() && samples.iter().all(|host| compiled.are_about(host, port.unwrap_or(443)))
    };
    let mut gaps = Vec::new();
    for entry in allowed {
        if matches!(entry, Entry::Rule(rule) if is_ruled(rule, None) && !is_ruled(rule, rule.port)) {
            gaps.push(format!("request rules do not apply to {entry}, which is also on the allowlist"));
        }
    }
    let ruled: Vec<Host> = rules.hosts().flat_map(samples_of_entry).collect();
    let holds_a_rule = |host: &Rule| {
        let set = RuleSet::new([Entry::Rule(host.clone())]).unwrap_or_default();
        is_ruled(host, host.port) || ruled.iter().any(|name| set.find(name, &[host.port]).is_some())
    };
    let mut by_name: BTreeMap<&str, Vec<&Rule>> = BTreeMap::new();
    bound.for_each(|(name, host)| by_name.entry(name).or_default().push(host));
    for (name, hosts) in by_name.into_iter().filter(|(_, hosts)| hosts.iter().any(|host| holds_a_rule(host))) {
        let free = hosts.iter().filter(|host| !is_ruled(host, host.port));
        let free = Vec::from_iter(free.map(|host| match only_host(host).is_none() && holds_a_rule(host) {
            true => format!("the rest of {host}"),
            false => host.to_string(),
        }));
        gaps.extend(
            (!free.is_empty()).then(|| format!("no request rule limits what {name} can do on {}", free.join(", "))),
        );
    }
    gaps
}

fn samples_of_entry(entry: &Entry) -> Vec<Host> {
    match entry {
        Entry::Rule(rule) => samples(rule),
        Entry::Preset(Preset::Fixed(preset)) => preset.entries().iter().flat_map(samples_of_entry).collect(),
        Entry::Preset(_) => Vec::new(),
    }
}

/// A host at each depth that a rule reaches.
fn samples(rule: &Rule) -> Vec<Host> {
    let Pattern::Domain(name, reach) = &rule.pattern else { return Vec::from_iter(only_host(rule)) };
    let depths = match reach {
        DomainScope::Exact => 0..=0,
        DomainScope::Tree => 0..=2,
        DomainScope::Children => 1..=1,
        DomainScope::Descendants => 1..=2,
    };
    depths.filter_map(|depth| format!("{}{name}", "any-label.".repeat(depth)).parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_is_a_gap_if_a_rule_covers_only_part_of_it() {
        let Ok(Entry::Rule(host)) = "*.a.test".parse() else { panic!() };
        let gaps = |rule| find(&Rules::parse(rule).unwrap(), &[], [("T", &host)].into_iter());
        assert_eq!(gaps("read-only api.a.test"), ["no request rule limits what T can do on the rest of *.a.test"]);
        assert!(gaps("read-only .a.test").is_empty() && gaps("read-only b.test").is_empty());
    }
}
