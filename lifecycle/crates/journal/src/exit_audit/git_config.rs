//! Takes out of a git configuration the changes that could run a program.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;
use std::{fs, io};

use palisade_policies::text::printable;
use palisade_system::git::{self, ConfigEntry, Git};

pub(super) struct Cleaned {
    pub(super) content: Vec<u8>,
    pub(super) keys: Vec<String>,
}

/// Whether a value of `core.worktree` stays in the project, as a submodule's does.
type WorkTreeTest<'a> = &'a dyn Fn(&str) -> bool;

/// `new` with every doubtful key as it was in `old`, or `None` if nothing doubtful changed. Git itself reads and
/// edits the file, since a second parser could disagree with it.
pub(super) fn clean(git: &Git, old: &[u8], new: &[u8], is_in_project: WorkTreeTest) -> io::Result<Option<Cleaned>> {
    let scratch = tempfile::tempdir()?;
    let file = scratch.path().join("config");
    let scope = ["--file".as_ref(), file.as_os_str(), "--no-includes".as_ref()];
    #[expect(clippy::disallowed_methods, reason = "a scratch file")]
    let read = |content: &[u8]| fs::write(&file, content).and_then(|()| git.config(Path::new("/"), &scope));
    let (before, after) = (read(old)?, read(new)?);
    let doubtful = doubtful_changes(&before, &after, is_in_project);
    if doubtful.is_empty() {
        return Ok(None);
    }
    let edit = |words: &[&str]| {
        let arguments = ["config".as_ref()].into_iter().chain(scope).chain(words.iter().map(OsStr::new));
        git.output(Path::new("/"), &arguments.collect::<Vec<_>>())
    };
    for &key in &doubtful {
        if !values(&after, key).is_empty() {
            edit(&["--unset-all", "--", key])?;
        }
        for value in values(&before, key) {
            edit(&["--add", "--", key, value])?;
        }
    }
    let content = fs::read(&file)?;
    if !doubtful_changes(&before, &read(&content)?, is_in_project).is_empty() {
        return Err(io::Error::other("git did not take the keys out"));
    }
    Ok(Some(Cleaned { content, keys: doubtful.iter().map(|key| printable(key).into_owned()).collect() }))
}

fn values<'a>(entries: &'a [ConfigEntry], key: &str) -> Vec<&'a str> {
    entries.iter().filter(|(name, _)| name == key).map(|(_, value)| value.as_str()).collect()
}

fn doubtful_changes<'a>(
    before: &'a [ConfigEntry],
    after: &'a [ConfigEntry],
    is_in_project: WorkTreeTest,
) -> BTreeSet<&'a str> {
    let doubtful = before.iter().chain(after).filter(|(key, value)| !is_inert(key, value, is_in_project));
    let keys: BTreeSet<&str> = doubtful.map(|(key, _)| key.as_str()).collect();
    keys.into_iter().filter(|key| values(before, key) != values(after, key)).collect()
}

fn is_inert(key: &str, value: &str, is_in_project: WorkTreeTest) -> bool {
    let (section, _, name) = git::split_key(key);
    match (section, name) {
        // `ext::sh ...` and other helpers are programs, and a leading dash makes an option.
        ("remote" | "submodule", "url" | "pushurl")
        | ("branch", "remote" | "pushremote")
        | ("remote", "pushdefault") => {
            !value.starts_with('-') && value.split_once("::").is_none_or(|(before, _)| before.contains(['/', '[']))
        }
        ("submodule", "update") => !value.starts_with('!'),
        ("core", "worktree") => is_in_project(value),
        _ => git::is_inert_key(key),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everyday_keys_are_inert() {
        for (key, value) in [
            ("remote.origin.url", "git@example.com:a/b.git"),
            ("remote.origin.url", "ssh://[::1]/b.git"),
            ("remote.my.fork.fetch", "+refs/heads/*:refs/remotes/fork/*"),
            ("branch.feature/x.merge", "refs/heads/feature/x"),
            ("user.email", "a@example.com"),
            ("submodule.lib.update", "checkout"),
            ("core.worktree", "../../../lib"),
        ] {
            assert!(is_inert(key, value, &|_| true), "{key}");
        }
    }

    #[test]
    fn keys_that_name_programs_are_not() {
        for (key, value) in [
            ("core.fsmonitor", "x"),
            ("core.hookspath", "x"),
            ("core.sshcommand", "x"),
            ("core.worktree", "/home"),
            ("alias.st", "-c core.pager=x status"),
            ("filter.a.clean", "x"),
            ("diff.a.textconv", "x"),
            ("merge.a.driver", "x"),
            ("include.path", "x"),
            ("credential.helper", "x"),
            ("remote.origin.uploadpack", "x"),
            ("remote.origin.url", "ext::sh -c x"),
            ("submodule.lib.update", "!x"),
            ("invented.later", "x"),
        ] {
            assert!(!is_inert(key, value, &|_| false), "{key}");
        }
    }
}
