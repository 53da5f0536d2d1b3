//! An address from another program's settings, with its credentials dropped. A [`super::Url`] refuses them.

use std::fmt;

use palisade_policies::hosts::{Entry, parse_authority};
use palisade_proxy::Destination;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct BareUrl {
    pub tls: bool,
    pub destination: Destination,
    /// It starts with `/`, and has no query.
    pub path: String,
}

impl BareUrl {
    /// `None` for anything but http and https. The user part, a conda token and the query are dropped.
    ///
    /// The `url` crate would end the host at the backslash of `DOMAIN\user:password@host`, and keep the rest as a path.
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.trim().split_once("://")?;
        let tls = scheme.eq_ignore_ascii_case("https");
        if !tls && !scheme.eq_ignore_ascii_case("http") {
            return None;
        }
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // In `http://me:12/34@host` the password has a slash, and there is no telling it from a port and a path.
        if path.contains('@') && !authority.contains('@') && authority.contains(':') && !path.contains("/@") {
            return None;
        }
        let (host, port) = parse_authority(authority.rsplit('@').next()?).ok()?;
        let destination = Destination { host, port: port.unwrap_or(if tls { 443 } else { 80 }) };
        Self { tls, destination, path: String::new() }.with_path(path)
    }

    fn with_path(&self, path: &str) -> Option<Self> {
        let path = path.split(['?', '#']).next()?;
        let path = path.strip_prefix("/t/").and_then(|rest| Some(&rest[rest.find('/')?..])).unwrap_or(path);
        let path = if path.is_empty() { "/" } else { path };
        path.bytes().all(|byte| byte.is_ascii_graphic()).then(|| Self { path: path.into(), ..self.clone() })
    }

    pub fn join(&self, name: &str) -> Self {
        Self { path: format!("{}/{name}", self.path.trim_end_matches('/')), ..self.clone() }
    }

    /// Where a link or a redirect on this page leads.
    pub fn follow(&self, link: &str) -> Option<Self> {
        if link.starts_with("//") {
            return Self::parse(&format!("{}:{link}", self.scheme()));
        }
        if link.split(['/', '?', '#']).next()?.contains(':') {
            return Self::parse(link);
        }
        let page = url::Url::parse(&self.to_string()).ok()?;
        let target = page.join(link).ok().filter(|target| target.origin() == page.origin())?;
        self.with_path(target.path())
    }

    pub fn entry(&self) -> Entry {
        Entry::for_destination(&self.destination.host, self.destination.port)
    }

    pub fn authority(&self) -> String {
        match (self.tls, self.destination.port) {
            (true, 443) | (false, 80) => self.destination.host.to_string(),
            _ => self.destination.to_string(),
        }
    }

    fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }
}

impl fmt::Display for BareUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme(), self.authority(), self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_left_behind() {
        for (text, kept) in [
            ("https://me:p@ss@Mirror.test:443/simple?token=x", Some("https://mirror.test/simple")),
            ("http://mirror.test:8080/t/secret/channel", Some("http://mirror.test:8080/channel")),
            ("http://mirror.test", Some("http://mirror.test/")),
            ("http://me:12/34@mirror.test/", None),
            (r"https://corp\me:secret@mirror.test/a", Some("https://mirror.test/a")),
            ("file:///srv/wheels", None),
        ] {
            assert_eq!(BareUrl::parse(text).map(|url| url.to_string()).as_deref(), kept, "{text}");
        }
    }

    #[test]
    fn links_are_followed_as_a_browser_would() {
        let page = BareUrl::parse("https://a.test/simple/six/").unwrap();
        for (link, target) in [
            ("../../files/x.whl#sha256=1", "https://a.test/files/x.whl"),
            ("../../../../x.whl", "https://a.test/x.whl"),
            ("x.whl", "https://a.test/simple/six/x.whl"),
            ("/x.whl", "https://a.test/x.whl"),
            ("//b.test/x.whl", "https://b.test/x.whl"),
            ("http://b.test/x.whl?signature=1", "http://b.test/x.whl"),
        ] {
            assert_eq!(page.follow(link).unwrap().to_string(), target);
        }
    }
}
