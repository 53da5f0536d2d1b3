//! Our lists and request rules in OpenShell's schema. What that cannot say is an error, and never allows more.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Result, bail, ensure};
use palisade_policies::hosts::{DomainScope, Entry, List, Pattern, Preset, RequestRule, Rule};
use palisade_system::sandbox_paths::{HOME, USER_NAME};
use serde_json::{Value, json};

const WEB_PORTS: [u16; 2] = [80, 443];

/// The hosts from `least` to `most` labels below a name.
#[derive(Clone, Eq, Ord, PartialEq, PartialOrd)]
struct HostRange {
    name: String,
    least: usize,
    most: usize,
    /// `None` is every port.
    port: Option<u16>,
}

enum Overlap {
    None,
    Part,
    Whole,
}

impl HostRange {
    /// Each has a spelling in OpenShell. An entry without a port gets `usual_ports`.
    fn all_of(entry: &Entry, usual_ports: &[Option<u16>]) -> Result<Vec<Self>> {
        let Rule { pattern, port } = match entry {
            Entry::Rule(rule) => rule,
            Entry::Preset(Preset::Fixed(preset)) => return Self::all_in(&preset.entries(), usual_ports),
            Entry::Preset(_) => bail!("OpenShell cannot be given {entry} there; name the hosts"),
        };
        let (name, depths): (_, &[_]) = match pattern {
            Pattern::Domain(name, DomainScope::Exact) => (name.to_string(), &[(0, 0)]),
            Pattern::Domain(name, DomainScope::Children) => (name.to_string(), &[(1, 1)]),
            Pattern::Domain(name, DomainScope::Descendants) => (name.to_string(), &[(1, usize::MAX)]),
            Pattern::Domain(name, DomainScope::Tree) => (name.to_string(), &[(0, 0), (1, usize::MAX)]),
            Pattern::Network(range) if range.prefix_len() == range.max_prefix_len() => {
                (range.addr().to_string(), &[(0, 0)])
            }
            Pattern::Network(_) => bail!("OpenShell cannot be given the range {entry}; name the hosts"),
        };
        let ports = if port.is_some() { std::slice::from_ref(port) } else { usual_ports };
        let pairs = depths.iter().flat_map(|depth| ports.iter().map(move |port| (*depth, *port)));
        Ok(pairs.map(|((least, most), port)| Self { name: name.clone(), least, most, port }).collect())
    }

    fn all_in(entries: &[Entry], usual_ports: &[Option<u16>]) -> Result<Vec<Self>> {
        Ok(entries.iter().map(|entry| Self::all_of(entry, usual_ports)).collect::<Result<Vec<_>>>()?.concat())
    }

    /// How many labels its hosts have.
    fn labels(&self) -> (usize, usize) {
        let own = self.name.split('.').count();
        (own + self.least, own.saturating_add(self.most))
    }

    fn is_below(&self, other: &Self) -> bool {
        self.name == other.name || self.name.ends_with(&format!(".{}", other.name))
    }

    /// How much of it `others` cover.
    fn covered_by(&self, others: &[Self]) -> Overlap {
        let (least, most) = self.labels();
        let meets = |other: &&Self| {
            let (from, to) = other.labels();
            other.port.is_none_or(|port| Some(port) == self.port)
                && (self.is_below(other) || other.is_below(self))
                && from <= most
                && least <= to
        };
        let holds = |other: &Self| self.is_below(other) && other.labels().0 <= least && most <= other.labels().1;
        match others.iter().filter(meets).map(holds).max() {
            None => Overlap::None,
            Some(false) => Overlap::Part,
            Some(true) => Overlap::Whole,
        }
    }
}

impl fmt::Display for HostRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", ["", "*.", "**."][self.most.min(2)], self.name)
    }
}

/// OpenShell's pages and its code disagree on what a single `*` matches, so only whole paths and folders are taken.
fn matches_of(rule: &RequestRule, denies: bool) -> Result<Vec<Value>> {
    let text = rule.to_string();
    let (action, target) = text.split_once(' ').unwrap_or_default();
    let path = target.find('/').map_or("/**", |at| &target[at..]);
    let start = path.strip_suffix("/**").unwrap_or(path);
    let is_plain = start.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-._~@".contains(&byte));
    ensure!(
        is_plain && !action.contains("WEBSOCKET") && action != "push" && !(denies && action == "read-only"),
        "OpenShell cannot express the request rule '{rule}'; use methods, and a path with at most a last /**"
    );
    // Ours also match with and without a last slash, and `/**` the folder itself.
    let bare = start.trim_end_matches('/');
    let paths = BTreeSet::from([path.to_owned(), bare.to_owned(), format!("{bare}/")]);
    let methods = if action == "read-only" { "GET,OPTIONS" } else { action }.split(',');
    let pairs =
        methods.flat_map(|method| paths.iter().filter(|path| !path.is_empty()).map(move |path| (method, path.clone())));
    let fetch = (action == "read-only" && path.ends_with("/**")).then(|| ("POST", format!("{path}/git-upload-pack")));
    Ok(pairs.chain(fetch).map(|(method, path)| json!({"method": method, "path": path})).collect())
}

fn rules_about(hosts: &HostRange, rules: &[RequestRule], denies: bool) -> Result<Vec<Value>> {
    let mut found = Vec::new();
    for rule in rules {
        match hosts.covered_by(&HostRange::all_of(rule.hosts(), &WEB_PORTS.map(Some))?) {
            Overlap::None => {}
            Overlap::Part => bail!("OpenShell cannot apply '{rule}' to a part of {hosts}; allow those hosts by name"),
            Overlap::Whole => found.extend(matches_of(rule, denies)?),
        }
    }
    Ok(found)
}

/// OpenShell has no deny list, so a denied host is left out of what is allowed.
fn endpoints(list: &List, allow_rules: &[RequestRule], deny_rules: &[RequestRule]) -> Result<Vec<Value>> {
    let is_address = |entry: &&Entry| matches!(entry, Entry::Rule(Rule { pattern: Pattern::Network(_), .. }));
    if let Some(address) = list.deny.iter().find(is_address) {
        bail!("OpenShell cannot deny {address} to the names that lead there; deny hosts by name");
    }
    let (denied, mut endpoints) = (HostRange::all_in(&list.deny, &[None])?, Vec::new());
    for hosts in BTreeSet::from_iter(HostRange::all_in(&list.allow, &WEB_PORTS.map(Some))?) {
        match hosts.covered_by(&denied) {
            Overlap::Whole => continue,
            Overlap::Part => bail!("OpenShell cannot allow {hosts} and deny a part of it; allow those hosts by name"),
            Overlap::None => {}
        }
        let (allowed, refused) = (rules_about(&hosts, allow_rules, false)?, rules_about(&hosts, deny_rules, true)?);
        let mut endpoint = json!({"host": hosts.to_string(), "port": hosts.port});
        // It refuses `%2F`, which npm's scoped packages need, except at an endpoint that it inspects.
        if WEB_PORTS.iter().any(|port| endpoint["port"] == *port) || !allowed.is_empty() || !refused.is_empty() {
            // Anything but `enforce` would only log.
            (endpoint["protocol"], endpoint["enforcement"]) = ("rest".into(), "enforce".into());
            // `/a%2Fb` would get round a rule that denies `/a/**`, and `/a/..%2Fb` out of one that allows it.
            let is_about_all =
                |rule: &Value| ["/", "/**", "/**/git-upload-pack"].iter().any(|all| rule["path"] == *all);
            if refused.iter().chain(&allowed).all(is_about_all) {
                endpoint["allow_encoded_slash"] = true.into();
            }
            if allowed.is_empty() {
                endpoint["access"] = "full".into();
            } else {
                endpoint["rules"] = allowed.into_iter().map(|allow| json!({"allow": allow})).collect();
            }
        }
        if !refused.is_empty() {
            endpoint["deny_rules"] = refused.into();
        }
        endpoints.push(endpoint);
    }
    Ok(endpoints)
}

pub(super) fn render(list: &List, allow_rules: &[RequestRule], deny_rules: &[RequestRule]) -> Result<String> {
    let endpoints = endpoints(list, allow_rules, deny_rules)?;
    let groups = if endpoints.is_empty() {
        json!({})
    } else {
        // As under our proxy, every program gets the same hosts.
        json!({"palisade": {"binaries": [{"path": "/**"}], "endpoints": endpoints}})
    };
    let policy = json!({
        "version": 1,
        "filesystem_policy": {
            "include_workdir": true,
            "read_only": ["/bin", "/usr", "/lib", "/etc", "/opt", "/proc", "/var/log", "/dev/urandom"],
            "read_write": [HOME, "/tmp", "/dev/null"],
        },
        // By default it starts with no file rules where Landlock cannot apply them.
        "landlock": {"compatibility": "hard_requirement"},
        "process": {"run_as_user": USER_NAME, "run_as_group": USER_NAME},
        "network_policies": groups,
    });
    Ok(serde_saphyr::to_string(&policy)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelt(list: &str, allow: &[&str], deny: &[&str]) -> Result<Vec<Value>> {
        let rules = |texts: &[&str]| Vec::from_iter(texts.iter().map(|text| text.parse().unwrap()));
        let text = render(&List::parse(&list.replace(' ', "\n"))?, &rules(allow), &rules(deny))?;
        let policy: Value = serde_saphyr::from_str(&text)?;
        Ok(policy["network_policies"]["palisade"]["endpoints"].as_array().cloned().unwrap_or_default())
    }

    #[test]
    fn denied_hosts_are_left_out() {
        for (list, expected) in [
            ("a.test", "a.test:80 a.test:443"),
            (".a.test:22 !a.test", "**.a.test:22"),
            ("a.test !a.test:80 !b.a.test", "a.test:443"),
            ("*.a.test:22 !x.y.a.test !aa.test", "*.a.test:22"),
            ("*.b.a.test x.a.test !.a.test", ""),
            ("x.y.a.test:22 192.0.2.1:22 !*.a.test", "192.0.2.1:22 x.y.a.test:22"),
        ] {
            let endpoints = spelt(list, &[], &[]).unwrap();
            let hosts = endpoints.iter().map(|it| format!("{}:{}", it["host"].as_str().unwrap(), it["port"]));
            assert_eq!(Vec::from_iter(hosts).join(" "), expected, "{list}");
        }
    }

    #[test]
    fn request_rules_are_enforced() {
        let [endpoint] = &spelt("a.test:443", &["PUT a.test/x"], &["DELETE .a.test/y/**"]).unwrap()[..] else {
            panic!()
        };
        let each =
            |method, paths: &[&str]| Vec::from_iter(paths.iter().map(|path| json!({"method": method, "path": path})));
        let allowed = Vec::from_iter(each("PUT", &["/x", "/x/"]).into_iter().map(|allow| json!({"allow": allow})));
        let expected = json!({"host": "a.test", "port": 443, "protocol": "rest", "enforcement": "enforce",
            "rules": allowed, "deny_rules": each("DELETE", &["/y", "/y/", "/y/**"])});
        assert_eq!(*endpoint, expected);
    }

    #[test]
    fn an_encoded_slash_passes_only_where_no_rule_depends_on_the_path() {
        for (allow, deny, passes) in [
            (&["read-only a.test"][..], &[][..], true),
            (&[], &["PUT a.test"], true),
            (&[], &[], true),
            (&["GET a.test/x/**"], &[], false),
            (&["GET a.test"], &["GET a.test/x/**"], false),
        ] {
            assert_eq!(
                spelt("a.test:443", allow, deny).unwrap()[0]["allow_encoded_slash"] == true,
                passes,
                "{allow:?}"
            );
        }
    }

    #[test]
    fn what_openshell_cannot_say_is_refused() {
        for (list, allow, deny) in [
            (".a.test !x.a.test", &[][..], &[][..]),
            ("**.a.test !*.a.test", &[], &[]),
            ("a.test !192.0.2.1", &[], &[]),
            ("192.0.2.0/24", &[], &[]),
            (".a.test", &["GET x.a.test"], &[]),
            ("a.test", &["GET a.test/*/x"], &[]),
            ("a.test", &[], &["push a.test"]),
            ("a.test", &[], &["POST @npm"]),
        ] {
            assert!(spelt(list, allow, deny).unwrap_err().to_string().starts_with("OpenShell"), "{list}");
        }
    }
}
