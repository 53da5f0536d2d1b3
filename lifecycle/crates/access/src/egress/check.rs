//! Which rule decides on a destination. It is the proxy's own decision, and no name is looked up.

use anyhow::{Result, bail};
use palisade_policies::hosts::{Entry, Preset, WEBSOCKET, parse_authority};
use palisade_proxy::{BodyCheck, Destination, Refusal, RequestKind, judge_scope};

use super::{Egress, remedy};
use crate::credentials::RulesInForce;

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
    let Some(port) = port.or(usual_port) else { bail!("add a port, as in HOST:PORT") };
    let target = (is_web || scheme.is_empty() && !has_user && rest.contains('/')).then_some(target);
    let usual_method = if scheme.starts_with(['w', 'W']) { WEBSOCKET } else { "GET" };
    Ok(Query { destination: Destination { host, port }, kind, target, usual_method })
}

pub fn decide(egress: &Egress, rules: &RulesInForce, query: &Query, method: Option<&str>) -> Result<Decision> {
    let (destination, policy) = (&query.destination, egress.policy()?);
    let refused = |refusal: Refusal| {
        let also = policy.lacking_exemption(destination).filter(|_| refusal == Refusal::Unlisted);
        let flags = remedy::request_flags(&refusal.request_rules(destination));
        let advice = flags.map(|flags| format!("; to allow it from the next start: {flags}")).unwrap_or_default();
        let remedy = refusal.remedy(destination).map(|it| remedy::EGRESS_ALLOW_FLAGS.words_for(&it, also.as_ref()));
        Ok(Decision { is_allowed: false, reason: format!("{refusal}{advice}"), remedy })
    };
    let permit = match policy.decide(destination, query.kind) {
        Ok(permit) => permit,
        Err(refusal) => return refused(refusal),
    };
    let entry = permit.rule().cloned().map(Entry::Rule);
    let holds = |listed: &&Entry| matches!(listed, Entry::Preset(Preset::Fixed(preset)) if preset.entries().iter().any(|it| Some(it) == entry.as_ref()));
    let listed = egress.list.listed().take(if permit.scope().is_some() { usize::MAX } else { egress.list.allow.len() });
    let preset = listed.filter(holds).map(|preset| format!(" of {preset}")).next().unwrap_or_default();
    let mut reason =
        format!("is allowed by the entry {}{preset}", entry.map(|entry| entry.to_string()).unwrap_or_default());
    let method = method.map_or(query.usual_method.into(), str::to_ascii_uppercase);
    let (host, port, requests) = (&destination.host, destination.port, &rules.requests);
    match query.target.as_ref().map(|target| (target, requests.judge(host, port, &method, target))) {
        _ if !requests.are_about(host, port) => {}
        None => reason += ", but request rules decide on each request; check a whole URL",
        Some((target, Ok(()))) if requests.ask_for_updates(host, port, &method, target) => {
            reason += ", and its request rules decide on each branch of this push";
        }
        Some((_, Ok(()))) => reason += &format!(", and its request rules allow this {method}"),
        Some((target, Err(why))) => return refused(Refusal::request(&method, target, why)),
    }
    if let Some(scope) = permit.scope() {
        let target = query.target.as_deref().unwrap_or("/");
        reason += match judge_scope(scope, &rules.own, destination, &method, target) {
            Err(why) => return refused(Refusal::scope(&method, target, why)),
            Ok(BodyCheck::Any) => ", under a credential that the sandbox was given",
            Ok(BodyCheck::GraphQl) => ", for queries, and for pull requests, issues and comments in your own remotes",
            Ok(BodyCheck::Push(_)) => ", for any branch but the default one",
            Ok(BodyCheck::Downloads) => ", for downloads only",
            Ok(BodyCheck::Empty) => ", for fetches",
            Ok(_) => ", for this request",
        };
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
