//! Which rule decides on a destination. It is the proxy's own decision, and no name is looked up.

use anyhow::{Result, bail};
use palisade_policies::hosts::{Entry, Preset, parse_authority};
use palisade_proxy::{Cure, Destination, Way};

use crate::plan::egress::Egress;

pub(crate) struct Decision {
    pub(crate) is_allowed: bool,
    /// The end of a sentence that starts with the destination.
    pub(crate) reason: String,
    pub(crate) cure: Option<Cure>,
}

/// A URL, a remote as git writes it for SSH, or a host with an optional port.
pub(crate) fn parse(text: &str) -> Result<(Destination, Way)> {
    let (scheme, rest) = text.trim().split_once("://").unwrap_or(("", text.trim()));
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let (has_user, authority) = authority.rsplit_once('@').map_or((false, authority), |(_, host)| (true, host));
    let (authority, usual_port, way) = match scheme.to_ascii_lowercase().as_str() {
        "" if has_user => (authority.split(':').next().unwrap_or_default(), Some(22), Way::Tunnel),
        "" | "https" | "wss" => (authority, Some(443), Way::Tunnel),
        "http" | "ws" => (authority, Some(80), Way::Request),
        "ssh" => (authority, Some(22), Way::Tunnel),
        _ => (authority, None, Way::Tunnel),
    };
    let (host, port) = parse_authority(authority)?;
    let Some(port) = port.or(usual_port) else { bail!("name the port too") };
    Ok((Destination { host, port }, way))
}

pub(crate) fn decide(egress: &Egress, destination: &Destination, way: Way) -> Result<Decision> {
    let permit = match egress.policy()?.decide(destination, way) {
        Ok(permit) => permit,
        Err(refusal) => {
            return Ok(Decision { is_allowed: false, reason: refusal.to_string(), cure: refusal.cure(destination) });
        }
    };
    let entry = permit.rule().cloned().map(Entry::Rule);
    let holds = |listed: &&Entry| matches!(listed, Entry::Preset(Preset::Fixed(preset)) if preset.entries().iter().any(|it| Some(it) == entry.as_ref()));
    let preset = egress.list.allow.iter().find(holds).map(|preset| format!(" of {preset}")).unwrap_or_default();
    let reason =
        format!("is allowed by the entry {}{preset}", entry.map(|entry| entry.to_string()).unwrap_or_default());
    Ok(Decision { is_allowed: true, reason, cure: None })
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
            assert_eq!(parse(text).unwrap().0.to_string(), read);
        }
        assert!(parse("postgres://a.test").is_err());
    }
}
