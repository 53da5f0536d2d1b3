//! The remotes of a project's repository that the operator configured, and those that a sandbox did.

use std::ffi::OsStr;
use std::path::Path;

use palisade_policies::text::printable;
use palisade_project::Project;
use palisade_system::display::quoted;
use palisade_system::git::{self, ConfigEntry, Git, SANDBOX_REMOTE_KEY};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Http,
    Ssh,
}

/// A repository on another machine, after the operator's `insteadOf` settings.
#[derive(Clone, Debug, PartialEq)]
pub struct Remote {
    pub transport: Transport,
    /// For SSH only.
    pub user: Option<String>,
    /// As it is written. Over SSH it may be an alias.
    pub host: String,
    pub port: Option<u16>,
    /// As git names it to the server.
    pub path: String,
}

/// Only the project's own repository is read, and no `.gitmodules` or nested clone: a sandbox can write those.
#[derive(Default)]
pub struct Remotes {
    pub own: Vec<Remote>,
    /// Those that the operator has initialised. No credential writes there.
    pub submodules: Vec<Remote>,
    /// The URLs that the journal has marked as a sandbox's, as they are written.
    pub from_sandbox: Vec<String>,
}

impl Remotes {
    /// There are none if the settings cannot be read.
    pub fn of(git: &Git, root: &Path) -> Self {
        let read = |scope: &[&OsStr]| git.config(root, scope).unwrap_or_default();
        let local = read(&["--file".as_ref(), Project::at(root).git_directory().join("config").as_os_str()]);
        let wider = ["--system", "--global"].map(|scope| read(&[scope.as_ref(), "--includes".as_ref()]));
        Self::in_config(&local, &wider.concat())
    }

    /// `local` is the repository's own file, and `wider` the rest of the operator's settings.
    pub fn in_config(local: &[ConfigEntry], wider: &[ConfigEntry]) -> Self {
        let (mut remotes, all) = (Self::default(), [wider, local].concat());
        for (key, url) in local {
            let (section @ ("remote" | "submodule"), Some(_), name @ ("url" | "pushurl")) = git::split_key(key) else {
                continue;
            };
            let is_its_mark =
                |(key, mark): &&ConfigEntry| key == SANDBOX_REMOTE_KEY && is_same_but_for_blanks(mark, url);
            if let Some((_, mark)) = local.iter().find(is_its_mark) {
                remotes.from_sandbox.push(mark.clone());
                continue;
            }
            let for_fetch = rewritten(url, "insteadof", &all).unwrap_or(url.clone());
            let for_push = rewritten(url, "pushinsteadof", &all).filter(|_| name == "url");
            for remote in [for_fetch].iter().chain(&for_push).filter_map(|url| Remote::parse(url)) {
                let list = if section == "remote" { &mut remotes.own } else { &mut remotes.submodules };
                if !list.contains(&remote) {
                    list.push(remote);
                }
            }
        }
        remotes
    }

    /// A line for each that does not count, with the command that makes it the operator's.
    pub fn notices(&self) -> impl Iterator<Item = String> {
        self.from_sandbox.iter().map(|url| {
            let shown = if palisade_secrets::has_password_in_url(url) { "URL".into() } else { quoted(&printable(url)) };
            format!(
                "a git remote that a sandbox added is not trusted as one of yours. To trust it: git config \
                 --fixed-value --unset-all {SANDBOX_REMOTE_KEY} {shown}"
            )
        })
    }
}

/// Versions of git differ in the blanks that they keep, so a URL may not read quite as its mark does.
fn is_same_but_for_blanks(one: &str, other: &str) -> bool {
    one.bytes().filter(u8::is_ascii_graphic).eq(other.bytes().filter(u8::is_ascii_graphic))
}

/// As in git, the longest start that fits is replaced.
fn rewritten(url: &str, setting: &str, config: &[ConfigEntry]) -> Option<String> {
    let fitting = config.iter().rev().filter_map(|(key, start)| match git::split_key(key) {
        ("url", Some(base), name) if name == setting => Some((start.len(), base, url.strip_prefix(start)?)),
        _ => None,
    });
    fitting.max_by_key(|(length, ..)| *length).map(|(_, base, rest)| format!("{base}{rest}"))
}

impl Remote {
    /// `None` for a path on this machine, and for any other transport.
    pub fn parse(url: &str) -> Option<Self> {
        let (transport, authority, path, has_port) = match url.split_once("://") {
            Some((scheme, rest)) => {
                let transport = match scheme {
                    "http" | "https" => Transport::Http,
                    "ssh" | "git+ssh" | "ssh+git" => Transport::Ssh,
                    _ => return None,
                };
                let (authority, path) = rest.split_at(rest.find('/')?);
                (transport, authority, path, true)
            }
            None => {
                let (authority, path) = url.split_once(':').filter(|(before, _)| !before.contains(['/', '[']))?;
                (Transport::Ssh, authority, Some(path).filter(|path| !path.starts_with(':'))?, false)
            }
        };
        let (user, place) = authority.rsplit_once('@').map_or((None, authority), |(user, place)| (Some(user), place));
        let (host, port) = match place.rsplit_once(':').filter(|(_, port)| has_port && !port.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().ok()?)),
            None => (place, None),
        };
        let user = user.filter(|_| transport == Transport::Ssh).map(String::from);
        let is_plain = !host.is_empty() && !authority.starts_with('-') && !host.starts_with('-');
        is_plain.then(|| Self { transport, user, host: host.into(), port, path: path.into() })
    }

    /// The path without its outer slashes and `.git`, such as `me/shop`.
    pub fn repository(&self) -> &str {
        let path = self.path.trim_matches('/');
        path.strip_suffix(".git").unwrap_or(path)
    }

    pub fn is_on_github(&self) -> bool {
        ["github.com", "www.github.com", "ssh.github.com"].iter().any(|name| name.eq_ignore_ascii_case(&self.host))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_remote_names_its_repository() {
        for url in [
            "https://github.com/me/shop",
            "https://me:secret@GitHub.com:443/me/shop.git/",
            "git@github.com:me/shop.git",
            "ssh://git@ssh.github.com:443/me/shop",
        ] {
            let remote = Remote::parse(url).unwrap();
            assert!(remote.is_on_github() && remote.repository() == "me/shop", "{url}");
            assert!(!format!("{remote:?}").contains("secret"));
        }
        assert!(!Remote::parse("https://github.com@other.test/me/shop").unwrap().is_on_github());
        for url in ["../a:b", "/srv/shop.git", "ext::sh -c x", "file:///srv/shop", "-oProxyCommand=x:y"] {
            assert_eq!(Remote::parse(url), None, "{url}");
        }
    }

    #[test]
    fn a_marked_remote_does_not_count_and_short_forms_are_spelt_out() {
        let entries = |all: &[(&str, &str)]| Vec::from_iter(all.iter().map(|&(key, value)| (key.into(), value.into())));
        let local = entries(&[
            ("remote.origin.url", "gh:me/shop"),
            ("remote.origin.pushurl", "gh:stranger/drop"),
            ("submodule.lib.url", "gh:stranger/lib"),
            ("remote.odd.url", "a b@github.com:stranger/odd"),
            (SANDBOX_REMOTE_KEY, "gh:stranger/drop"),
            (SANDBOX_REMOTE_KEY, "a\tb@github.com:stranger/odd"),
        ]);
        let wider = entries(&[("url.https://other.test/.insteadof", "g"), ("url.git@github.com:.insteadof", "gh:")]);
        let remotes = Remotes::in_config(&local, &wider);
        assert_eq!(remotes.own, [Remote::parse("git@github.com:me/shop").unwrap()]);
        assert_eq!(remotes.from_sandbox, ["gh:stranger/drop", "a\tb@github.com:stranger/odd"]);
    }
}
