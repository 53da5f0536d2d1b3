//! An OpenShell policy. What cannot be said in our terms is named, and where there is a choice, refused.

mod schema;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use palisade_policies::hosts::{Entry, RequestRule};
use palisade_policies::settings::{AccessSettings, Layer};
use palisade_policies::text;

use self::schema::{Endpoint, Match, Policy, is_set};
use super::Conversion;

pub fn is_policy(file: &Path) -> bool {
    file.extension().is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml"))
}

pub fn convert(file: &Path, into: &mut Conversion) -> Result<()> {
    let text = text::read(file, 4 << 20).with_context(|| format!("cannot read {}", file.display()))?;
    convert_text(&text, into).with_context(|| format!("cannot import {} as an OpenShell policy", file.display()))
}

fn convert_text(text: &str, into: &mut Conversion) -> Result<()> {
    let policy: Policy = serde_saphyr::from_str(text)?;
    let version = policy.version.context("the file has no line `version: 1`")?;
    ensure!(
        version.value == 1,
        "line {}: its version is {}, and only 1 is known",
        version.referenced.line(),
        version.value
    );
    let mut converter = Converter::default();
    for (section, value, instead) in [
        ("filesystem_policy", &policy.filesystem_policy, "choose paths with access.expose and access.write"),
        ("landlock", &policy.landlock, "a native sandbox always uses it"),
        ("process", &policy.process, "the runtime chooses the user"),
        ("network_middlewares", &policy.network_middlewares, "the proxy runs none"),
    ] {
        converter.left_out.extend(is_set(value).then(|| format!("{section}: {instead}")));
    }
    for (key, group) in &policy.network_policies {
        if is_set(&group.binaries) {
            converter.left_out.push(format!("{key}: binaries, since every program in the sandbox gets the same hosts"));
        }
        for located in &group.endpoints {
            let (endpoint, line) = (&located.value, located.referenced.line());
            converter.location =
                format!("{key}, {}", Some(&*endpoint.host).filter(|host| !host.is_empty()).unwrap_or("no host"));
            converter.endpoint(endpoint).with_context(|| format!("line {line}: {}", converter.location))?;
        }
    }
    converter.close_restricted()?;
    converter.left_out.push("the default hosts are allowed too, unless you set access.egressDefaults = false".into());
    into.settings.access.overlay(converter.access);
    let mut seen = BTreeSet::new();
    into.left_out.extend(converter.left_out.into_iter().filter(|line| seen.insert(line.clone())));
    Ok(())
}

#[derive(Default)]
struct Converter {
    access: AccessSettings,
    left_out: Vec<String>,
    /// The hosts whose requests the policy judges.
    restricted: BTreeSet<Entry>,
    /// Which endpoint is being read.
    location: String,
}

impl Converter {
    fn leave_out(&mut self, what: impl std::fmt::Display) {
        self.left_out.push(format!("{}: {what}", self.location));
    }

    fn endpoint(&mut self, endpoint: &Endpoint) -> Result<()> {
        endpoint.check()?;
        let ports = if endpoint.ports.is_empty() { Vec::from_iter(endpoint.port) } else { endpoint.ports.clone() };
        ensure!(!ports.is_empty(), "it has no port");
        for setting in endpoint.without_counterpart() {
            self.leave_out(setting);
        }
        if !endpoint.allowed_ips.is_empty() {
            self.leave_out("allowed_ips, since nothing keeps a host within a range; for a private one, add HOST=CIDR to access.allowAddresses");
        }
        for port in ports {
            let host = if endpoint.host.contains(':') { format!("[{}]", endpoint.host) } else { endpoint.host.clone() };
            match format!("{host}:{port}").parse::<Entry>() {
                Ok(entry) if !host.contains('/') => self.destination(endpoint, entry)?,
                _ => self.leave_out("the endpoint, whose host no entry can express; it is not allowed"),
            }
        }
        Ok(())
    }

    fn destination(&mut self, endpoint: &Endpoint, entry: Entry) -> Result<()> {
        let protocol = endpoint.protocol.as_str();
        let is_open = endpoint.access == "full" && endpoint.deny_rules.is_empty() && endpoint.path.is_empty();
        match protocol {
            "" | "tcp" => {}
            _ if is_open => {}
            _ if endpoint.tls == "skip" => {
                self.leave_out("its rules, which `tls: skip` turns off; any request is allowed")
            }
            _ if endpoint.enforcement != "enforce" => {
                self.leave_out("its rules, which are only audited; any request is allowed")
            }
            "rest" => {
                self.restricted.insert(entry.clone());
                return self.rest(endpoint, &entry);
            }
            _ => {
                self.leave_out(format_args!(
                    "the endpoint, since {protocol} messages are not judged; it is not allowed"
                ));
                self.restricted.insert(entry);
                return Ok(());
            }
        }
        self.access.egress_allow.push(entry);
        Ok(())
    }

    /// A default or another entry may allow a host that is left with no allow rule, which would then take any request.
    fn close_restricted(&mut self) -> Result<()> {
        for entry in std::mem::take(&mut self.restricted) {
            let is_ruled = self.access.request_allow.iter().any(|rule| *rule.hosts() == entry);
            self.location = entry.to_string();
            match (is_ruled, self.access.egress_allow.contains(&entry)) {
                (true, true) => {
                    self.leave_out("its endpoint without rules, since another's rules hold for the whole host")
                }
                (false, false) => self.access.request_deny.push(rule("*", &entry, "").context("it cannot be denied")?),
                _ => {}
            }
        }
        Ok(())
    }

    fn rest(&mut self, endpoint: &Endpoint, entry: &Entry) -> Result<()> {
        let preset = match &*endpoint.access {
            "" => None,
            "read-only" => Some("GET,OPTIONS"),
            "read-write" => Some("GET,OPTIONS,POST,PUT,PATCH"),
            "full" => Some("*"),
            other => bail!("`access: {other}` is not read-only, read-write or full"),
        };
        let scope = Some(&*endpoint.path).filter(|path| !path.is_empty());
        let preset = preset.map(|method| Match {
            method: method.into(),
            path: scope.unwrap_or("**").into(),
            ..Match::default()
        });
        for wanted in preset.iter().chain(endpoint.rules.iter().map(|rule| &rule.allow)) {
            let is_within = |scope: &str| {
                wanted.path == scope || scope.strip_suffix("**").is_some_and(|start| wanted.path.starts_with(start))
            };
            let is_whole = !wanted.method.is_empty() && !wanted.path.is_empty();
            let is_plain = is_whole && !wanted.has_conditions() && scope.is_none_or(is_within);
            match rule(&wanted.method, entry, &wanted.path).filter(|_| is_plain) {
                Some(rule) => self.access.request_allow.push(rule),
                None => self.leave_out(format_args!(
                    "the rule {wanted}, which Palisade's request rules cannot express; it allows nothing"
                )),
            }
        }
        for denied in &endpoint.deny_rules {
            let (path, is_exact) = widest(&denied.path);
            let exact = rule(&denied.method, entry, &path);
            let is_same = is_exact && exact.is_some() && !denied.has_conditions();
            let wider =
                || rule("*", entry, &path).or_else(|| rule(&denied.method, entry, "")).or_else(|| rule("*", entry, ""));
            let rule = exact.or_else(wider).context("a deny rule cannot be expressed")?;
            if !is_same {
                self.leave_out(format_args!("the deny rule {denied} as it stands; '{rule}' denies more in its place"));
            }
            self.access.request_deny.push(rule);
        }
        Ok(())
    }
}

fn rule(method: &str, entry: &Entry, path: &str) -> Option<RequestRule> {
    let method = if method.is_empty() { "*" } else { method };
    let path = if path == "**" { "" } else { path };
    let is_ours = (path.is_empty() || path.starts_with('/')) && !path.contains(['[', '{', '\\']);
    // These two are words of ours, and no methods.
    let is_method = !["push", "read-only"].contains(&&*method.to_ascii_lowercase());
    format!("{method} {entry}{path}").parse().ok().filter(|_| is_ours && is_method)
}

/// OpenShell's pages and its code disagree on whether `*` crosses a slash. A deny rule takes the wider reading.
fn widest(path: &str) -> (String, bool) {
    match path.find('*') {
        None => (path.into(), true),
        Some(at) => {
            let (start, rest) = path.split_at(at);
            let is_exact = rest.bytes().all(|byte| byte == b'*');
            (
                if start.is_empty() || start.ends_with('/') { format!("{start}**") } else { format!("{start}*/**") },
                is_exact,
            )
        }
    }
}
