//! Which rule decides on a destination. It is the proxy's own decision, and no name is looked up.

use anyhow::{Result, bail};
use palisade_policies::hosts::{Entry, Preset, RequestRules, WEBSOCKET, parse_authority};
use palisade_proxy::{Destination, Refusal, RequestKind};
use palisade_system::display::quoted;

use super::{Egress, remedy};

#[derive(Clone)]
pub struct Query {
    pub destination: Destination,
    kind: RequestKind,
    /// The path and query. `None` if only a host was named.
    target: Option<String>,
    usual_method: &'static str,
}

pub struct Decision {
    pub is_allowed: bool,
    /// The end of a sentence that starts with the destination.
    pub reason: String,
    /// The arguments of `egress allow` that would lift a refusal.
    pub remedy: Option<String>,
}

/// A URL, a remote as git writes it for SSH, or a host with an optional port.
pub fn parse(text: &str) -> Result<Query> {
    let (scheme, rest) = text.trim().split_once("://").unwrap_or(("", text.trim()));
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let target = rest[authority.len()..].split('#').next().unwrap_or_default();
    let target = format!("/{}", target.strip_prefix('/').unwrap_or(target));
    let is_web = ["http", "https", "ws", "wss"].contains(&&*scheme.to_ascii_lowercase());
    let (has_user, authority) = authority.rsplit_once('@').map_or((false, authority), |(_, host)| (true, host));
    let (authority, usual_port, kind) = match scheme.to_ascii_lowercase().as_str() {
        "" if has_user => (authority.split(':').next().unwrap_or_default(), Some(22), RequestKind::Tunnel),
        "" | "https" | "wss" => (authority, Some(443), RequestKind::Tunnel),
        "http" | "ws" => (authority, Some(80), RequestKind::Request),
        "ssh" => (authority, Some(22), RequestKind::Tunnel),
        _ => (authority, None, RequestKind::Tunnel),
    };
    let (host, port) = parse_authority(authority)?;
    let Some(port) = port.or(usual_port) else { bail!("name the port too") };
    let target = (is_web || scheme.is_empty() && !has_user && rest.contains('/')).then_some(target);
    let usual_method = if scheme.starts_with(['w', 'W']) { WEBSOCKET } else { "GET" };
    Ok(Query { destination: Destination { host, port }, kind, target, usual_method })
}

pub fn decide(egress: &Egress, rules: &RequestRules, query: &Query, method: Option<&str>) -> Result<Decision> {
    let destination = &query.destination;
    let policy = egress.policy()?;
    let permit = match policy.decide(destination, query.kind) {
        Ok(permit) => permit,
        Err(refusal) => {
            let also = policy.lacking_exemption(destination);
            let remedy =
                refusal.remedy(destination).map(|remedy| remedy::EGRESS_ALLOW_FLAGS.words_for(&remedy, also.as_ref()));
            return Ok(Decision { is_allowed: false, reason: refusal.to_string(), remedy });
        }
    };
    let entry = permit.rule().cloned().map(Entry::Rule);
    let holds = |listed: &&Entry| matches!(listed, Entry::Preset(Preset::Fixed(preset)) if preset.entries().iter().any(|it| Some(it) == entry.as_ref()));
    let preset = egress.list.allow.iter().find(holds).map(|preset| format!(" of {preset}")).unwrap_or_default();
    let mut reason =
        format!("is allowed by the entry {}{preset}", entry.map(|entry| entry.to_string()).unwrap_or_default());
    let method = method.map_or(query.usual_method.into(), str::to_ascii_uppercase);
    let (host, port) = (&destination.host, destination.port);
    match query.target.as_ref().map(|target| (target, rules.judge(host, port, &method, target))) {
        _ if !rules.are_about(host, port) => {}
        None => reason += ", but request rules decide on each request; check a whole URL",
        Some((_, Ok(()))) => reason += &format!(", and its request rules allow this {method}"),
        Some((target, Err(why))) => {
            let refusal = Refusal::request(&method, target, why);
            let rule = refusal.request_rule(destination).map(|rule| quoted(&rule.to_string()));
            let advice = rule.map(|rule| format!("; to allow it from the next start: --allow-request {rule}"));
            return Ok(Decision {
                is_allowed: false,
                reason: format!("{refusal}{}", advice.unwrap_or_default()),
                remedy: None,
            });
        }
    }
    Ok(Decision { is_allowed: true, reason, remedy: None })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destination_is_read_as_people_paste_it() {
        for (text, read) in [
            ("HTTPS://u:p@A.test/x?y", "a.test:443"),
            ("http://a.test", "a.test:80"),
            ("a.test/path", "a.test:443"),
            ("git@a.test:team/code.git", "a.test:22"),
            ("postgres://[::1]:5432/db", "[::1]:5432"),
        ] {
            assert_eq!(parse(text).unwrap().destination.to_string(), read);
        }
        assert!(parse("postgres://a.test").is_err());
    }
}
