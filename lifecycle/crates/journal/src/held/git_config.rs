//! Reads a git configuration, and parts the keys that could run a program from those that cannot.
//!
//! The broker may have no git to ask, so this reads the format itself. It refuses whatever git might read differently.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::ops::Range;

use palisade_project::git_settings;
use palisade_system::git::{self, SANDBOX_REMOTE_KEY};

/// Keys, each with all of its values. A key with none is removed.
pub type Keys = BTreeMap<String, Vec<String>>;

pub struct Entry {
    pub key: String,
    pub value: String,
    /// From the key's name to the end of its line.
    span: Range<usize>,
    header: Range<usize>,
}

/// `None` if git would refuse the text, or might not read it as we do.
pub fn parse(text: &[u8]) -> Option<Vec<Entry>> {
    let has_odd_byte =
        text.iter().enumerate().any(|(at, &byte)| byte == 0 || byte == b'\r' && text.get(at + 1) != Some(&b'\n'));
    let mut reader = Reader { text, at: if text.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 } };
    let (mut section, mut entries) = (None, Vec::new());
    while let Some(byte) = reader.peek() {
        match byte {
            b' ' | b'\t' | b'\n' => _ = reader.next(),
            b'#' | b';' => _ = reader.take_while(|byte| byte != b'\n'),
            b'[' => {
                let start = reader.at;
                section = Some((reader.section()?, start..reader.at));
            }
            _ => entries.push(reader.entry(section.as_ref()?)?),
        }
    }
    (!has_odd_byte).then_some(entries)
}

struct Reader<'a> {
    text: &'a [u8],
    at: usize,
}

impl Reader<'_> {
    fn peek(&self) -> Option<u8> {
        self.text.get(self.at).map(|&byte| if byte == b'\r' { b'\n' } else { byte })
    }

    fn next(&mut self) -> Option<u8> {
        let byte = self.peek()?;
        self.at += if self.text[self.at] == b'\r' { 2 } else { 1 };
        Some(byte)
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> String {
        let bytes =
            Vec::from_iter(std::iter::from_fn(|| self.peek().filter(|&byte| wanted(byte)).and_then(|_| self.next())));
        String::from_utf8_lossy(&bytes).to_ascii_lowercase()
    }

    fn skip_blanks(&mut self) -> bool {
        !self.take_while(|byte| byte == b' ' || byte == b'\t').is_empty()
    }

    fn section(&mut self) -> Option<String> {
        self.next();
        let mut name = self.take_while(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte)).into_bytes();
        name.first().filter(|first| first.is_ascii_alphanumeric())?;
        if self.skip_blanks() {
            self.next().filter(|&byte| byte == b'"')?;
            name.push(b'.');
            loop {
                match self.next().filter(|&byte| byte != b'\n')? {
                    b'"' => break,
                    b'\\' => name.push(self.next().filter(|&byte| byte != b'\n')?),
                    byte => name.push(byte),
                }
            }
        }
        self.next().filter(|&byte| byte == b']').map(|_| exact_text(name))
    }

    fn entry(&mut self, (section, header): &(String, Range<usize>)) -> Option<Entry> {
        let start = self.at;
        self.peek().filter(u8::is_ascii_alphabetic)?;
        let key = format!("{section}.{}", self.take_while(|byte| byte.is_ascii_alphanumeric() || byte == b'-'));
        self.skip_blanks();
        let value = match self.peek() {
            None | Some(b'\n') => "true".into(),
            Some(b'=') => self.value()?,
            Some(_) => return None,
        };
        Some(Entry { key, value, span: start..self.at.min(self.text.len()), header: header.clone() })
    }

    fn value(&mut self) -> Option<String> {
        self.next();
        let (mut value, mut kept, mut is_quoted) = (Vec::new(), 0, false);
        while let Some(byte) = self.peek().filter(|&byte| byte != b'\n').and_then(|_| self.next()) {
            match byte {
                b' ' | b'\t' if !is_quoted => {
                    value.extend((!value.is_empty()).then_some(byte));
                    continue;
                }
                b'#' | b';' if !is_quoted => {
                    self.take_while(|byte| byte != b'\n');
                    break;
                }
                b'"' => is_quoted = !is_quoted,
                b'\\' => match self.next()? {
                    b'\n' => {}
                    b'n' => value.push(b'\n'),
                    b't' => value.push(b'\t'),
                    b'b' => value.push(8),
                    plain @ (b'\\' | b'"') => value.push(plain),
                    _ => return None,
                },
                byte => value.push(byte),
            }
            kept = value.len();
        }
        value.truncate(kept);
        (!is_quoted).then(|| exact_text(value))
    }
}

/// Text that is not UTF-8 gets a mark that no file can hold, so that it equals only the very same bytes.
fn exact_text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| {
        format!("{}\0{}", String::from_utf8_lossy(error.as_bytes()), hex::encode(error.as_bytes()))
    })
}

/// A path on this machine that a setting names.
pub enum Named<'a> {
    WorkTree(&'a str),
    Remote(&'a str),
}

pub type PathTest<'a> = &'a dyn Fn(Named) -> bool;

/// Parts the change from `old` to `new`. Returns the text that may land, and the keys that are held.
pub fn split(old: &[u8], new: &[u8], is_harmless: PathTest) -> Option<(Vec<u8>, Keys)> {
    let (before, after) = (parse(old)?, parse(new)?);
    let mut held = doubtful_changes(&before, &after, is_harmless);
    held.extend(redirections(&before, &after));
    held.extend(rest_of_remotes(&held, &before, &after));
    let landing = with_keys(new, &held.keys().map(|key| (key.clone(), values(&before, key))).collect())?;
    let landed = parse(&landing)?;
    let is_as_before = |entry: &Entry| values(&before, &entry.key) == values(&landed, &entry.key);
    let is_unchanged = !held.is_empty() && before.iter().chain(&landed).all(is_as_before);
    let is_safe = doubtful_changes(&before, &landed, is_harmless).is_empty();
    let landing = if is_unchanged { old.to_vec() } else { with_new_remotes_marked(landing, &before, &landed)? };
    is_safe.then_some((landing, held))
}

/// Every key that differs between `old` and `new`, with its new values.
pub fn changes(old: &[u8], new: &[u8]) -> Option<Keys> {
    let (before, after) = (parse(old)?, parse(new)?);
    Some(changed_among(before.iter().chain(&after), &before, &after))
}

/// The keys of `entries` whose values differ between `before` and `after`, with the new ones.
fn changed_among<'a>(entries: impl Iterator<Item = &'a Entry>, before: &[Entry], after: &[Entry]) -> Keys {
    let mut keys: Keys = entries.map(|entry| (entry.key.clone(), values(after, &entry.key))).collect();
    keys.retain(|key, now| values(before, key) != *now);
    keys
}

/// The changes after which the operator's own `git push` could go to another machine than before, or a commit be
/// signed with another of their keys.
fn redirections(before: &[Entry], after: &[Entry]) -> Keys {
    let is_address = |entry: &&Entry| {
        let key = git::split_key(&entry.key);
        matches!(key, ("remote", _, "url" | "pushurl" | "pushdefault") | ("branch", _, "remote" | "pushremote"))
            && is_elsewhere(&entry.value)
    };
    let marked = values(before, SANDBOX_REMOTE_KEY);
    let own = Vec::from_iter(before.iter().filter(is_address).filter(|entry| !marked.contains(&entry.value)));
    let is_own = |entry: &Entry| own.iter().any(|other| other.value == entry.value);
    // A clone or a new repository gets its first remote freely, so the last of the operator's has to stay.
    let last = own.iter().copied().filter(|_| !after.iter().filter(is_address).any(is_own));
    let new = after.iter().filter(is_address).filter(|entry| !own.is_empty() && !is_own(entry));
    let is_identity =
        |entry: &&Entry| matches!(git::split_key(&entry.key), ("user" | "committer", _, "name" | "email"));
    let identity = before.iter().chain(after).filter(is_identity).filter(|_| !own.is_empty());
    changed_among(new.chain(last).chain(identity), before, after)
}

/// The other changes that belong to a remote whose coming or going is `held`. Half a remote would break `git fetch`.
fn rest_of_remotes(held: &Keys, before: &[Entry], after: &[Entry]) -> Keys {
    let comes_or_goes = |name: &str| {
        let key = format!("remote.{name}.url");
        held.get(&key).is_some_and(|now| now.is_empty() || values(before, &key).is_empty())
    };
    let belongs = |entry: &&Entry| match git::split_key(&entry.key) {
        ("remote", Some(name), _) => comes_or_goes(name),
        ("branch", _, "remote" | "pushremote") | ("remote", None, "pushdefault") => comes_or_goes(&entry.value),
        _ => false,
    };
    changed_among(before.iter().chain(after).filter(belongs), before, after)
}

/// Whether a remote's address is that of another machine.
fn is_elsewhere(address: &str) -> bool {
    address.split_once(':').is_some_and(|(before, _)| !before.contains('/') && before != "file")
}

/// A credential reaches only the operator's remotes, so a sandbox's land with a mark. The marks are ours alone: each
/// stays as long as its remote, whatever the sandbox wrote.
fn with_new_remotes_marked(text: Vec<u8>, before: &[Entry], after: &[Entry]) -> Option<Vec<u8>> {
    let urls = |entries: &[Entry], sections: &[&str]| {
        let is_url = |entry: &&Entry| matches!(git::split_key(&entry.key), (section, _, "url" | "pushurl") if sections.contains(&section));
        BTreeSet::from_iter(entries.iter().filter(is_url).map(|entry| entry.value.clone()))
    };
    let (both, marked) = (["remote", "submodule"], values(before, SANDBOX_REMOTE_KEY));
    // A remote gets more than a submodule does, so the operator's submodule does not vouch for one.
    let new = &(&urls(after, &both) - &urls(before, &both)) | &(&urls(after, &both[..1]) - &urls(before, &both[..1]));
    let marks = Vec::from_iter(urls(after, &both).into_iter().filter(|url| new.contains(url) || marked.contains(url)));
    if marks == values(after, SANDBOX_REMOTE_KEY) {
        return Some(text);
    }
    with_keys(&text, &Keys::from([(SANDBOX_REMOTE_KEY.into(), marks)]))
}

/// `text`, with each of `keys` set to its values.
pub fn with_keys(text: &[u8], keys: &Keys) -> Option<Vec<u8>> {
    let mut edited = text.to_vec();
    for section in parse(text)?.chunk_by(|one, next| one.header == next.header).rev() {
        let going = Vec::from_iter(section.iter().rev().filter(|entry| keys.contains_key(&entry.key)));
        let header = section.first().filter(|_| going.len() == section.len()).map(|entry| &entry.header);
        going.iter().map(|entry| &entry.span).chain(header).for_each(|span| remove(&mut edited, span));
    }
    let added = render(keys);
    edited.extend((!added.is_empty() && edited.last().is_some_and(|&last| last != b'\n')).then_some(b'\n'));
    (!added.contains('\0')).then(|| [edited, added.into_bytes()].concat())
}

/// A sandbox sees a remote's address without its login, which has to follow when it renames that remote.
pub fn with_logins(keys: &Keys, real: &[u8]) -> Keys {
    let (real, mut keys) = (String::from_utf8_lossy(real), keys.clone());
    let addresses = keys.iter_mut().filter(|(key, _)| matches!(git::split_key(key), ("remote", _, "url" | "pushurl")));
    for address in addresses.flat_map(|(_, values)| values) {
        if let Some((whole, _)) = git_settings::addresses_with_logins(&real).find(|(_, bare)| bare == address) {
            *address = whole.into();
        }
    }
    keys
}

/// Takes the whole line if nothing else is on it.
fn remove(text: &mut Vec<u8>, span: &Range<usize>) {
    let start = text[..span.start].iter().rposition(|byte| !b" \t".contains(byte)).map_or(0, |last| last + 1);
    let is_alone = text[..start].last().is_none_or(|&last| last == b'\n') && text.get(span.end) == Some(&b'\n');
    text.drain(if is_alone { start..span.end + 1 } else { span.clone() });
}

fn render(keys: &Keys) -> String {
    let mut text = String::new();
    keys.iter().for_each(|(key, values)| values.iter().for_each(|value| add_entry(&mut text, key, value)));
    text
}

pub fn add_entry(config: &mut String, key: &str, value: &str) {
    let quote = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let (section, subsection, name) = git::split_key(key);
    let subsection = subsection.map(|text| format!(" \"{}\"", quote(text))).unwrap_or_default();
    let _ = writeln!(config, "[{section}{subsection}]\n\t{name} = \"{}\"", quote(value));
}

pub fn values(entries: &[Entry], key: &str) -> Vec<String> {
    entries.iter().filter(|entry| entry.key == key).map(|entry| entry.value.clone()).collect()
}

fn doubtful_changes(before: &[Entry], after: &[Entry], is_harmless: PathTest) -> Keys {
    let doubtful = before.iter().chain(after).filter(|entry| !is_inert(&entry.key, &entry.value, is_harmless));
    changed_among(doubtful, before, after)
}

fn is_inert(key: &str, value: &str, is_harmless: PathTest) -> bool {
    let (section, _, name) = git::split_key(key);
    match (section, name) {
        // On, it would lend the next sandbox the operator's key. Off, the operator's own commits would go unsigned.
        (_, "gpgsign") => false,
        // `ext::sh ...` and other helpers are programs, and a leading dash makes an option.
        ("remote" | "submodule", "url" | "pushurl")
        | ("branch", "remote" | "pushremote")
        | ("remote", "pushdefault") => {
            let is_helper = value.split_once("::").is_some_and(|(before, _)| !before.contains(['/', '[']));
            let is_name = !name.ends_with("url") && !value.contains(['/', '~']);
            let is_harmless_path =
                || !value.contains('%') && is_harmless(Named::Remote(value.trim_start_matches("file://")));
            !value.starts_with('-') && !is_helper && (is_elsewhere(value) || is_name || is_harmless_path())
        }
        ("submodule", "update") => !value.starts_with('!'),
        ("core", "worktree") => is_harmless(Named::WorkTree(value)),
        _ => key == SANDBOX_REMOTE_KEY || git::is_inert_key(key),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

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
            ("remote.origin.pushurl", "../x:y"),
            ("branch.main.pushremote", "~/x"),
            ("submodule.lib.update", "!x"),
            ("invented.later", "x"),
        ] {
            assert!(!is_inert(key, value, &|_| false), "{key}");
        }
    }

    fn parted(old: &str, new: &str) -> (String, String) {
        let (landing, held) = split(old.as_bytes(), new.as_bytes(), &|_| false).unwrap();
        (String::from_utf8(landing).unwrap(), format!("{held:?}"))
    }

    #[test]
    fn inert_keys_land_with_the_comments_and_the_others_keep_their_old_values() {
        let (landing, held) = parted("[core]\npager = less\n", "# mine\n[core] pager = \\\nx\n[user]\nname = A\n");
        assert_eq!(landing, "# mine\n \n[user]\nname = A\n[core]\n\tpager = \"less\"\n");
        assert_eq!(held, r#"{"core.pager": ["x"]}"#);
        assert_eq!(parted("[user]\nname = A\n", "[user]\nname = A\n[alias]\nx = !y").0, "[user]\nname = A\n");
    }

    #[test]
    fn a_first_remote_that_a_sandbox_adds_keeps_its_mark() {
        let marks = |old: &str, new: &str| {
            let (landing, held) = parted(old, new);
            assert_eq!(held, "{}");
            (values(&parse(landing.as_bytes()).unwrap(), SANDBOX_REMOTE_KEY).join(" "), landing)
        };
        let own = "[remote \"origin\"]\nurl = a.test:own\n";
        assert_eq!(marks(own, &own.replace("origin", "renamed")).0, "");
        let added = "[Remote.x]\npushURL = a.test:other\n";
        let (marked, landed) = marks("", added);
        assert_eq!(marked, "a.test:other");
        assert_eq!(marks(&landed, added).0, "a.test:other");
        assert_eq!(marks(&landed, &added.replace("other", "third")).0, "a.test:third");
        assert_eq!(marks(&landed, "").0, "");
    }

    #[test]
    fn nothing_lands_that_would_send_the_operators_push_elsewhere() {
        let own = "[remote \"origin\"]\nurl = a.test:own\n";
        let additions = [
            "pushurl",
            "url",
            "[remote \"x\"]\nurl",
            "[remote]\npushDefault",
            "[branch \"a\"]\npushRemote",
            "[user]\nemail",
        ];
        let additions = additions.map(|key| format!("{own}{key} = https://a.test/other\n"));
        for new in additions.into_iter().chain([own.replace("own", "other"), String::new()]) {
            let (landing, held) = parted(own, &new);
            assert!(landing == own && held != "{}", "{new}");
        }
        assert_eq!(parted(own, &format!("{own}[branch \"a\"]\nremote = origin\n")).1, "{}");
    }

    proptest! {
        #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn whatever_we_read_git_reads_alike(
            pieces in prop::collection::vec(prop::sample::select(&[
                "[core]", "[a \"B.c\"]", "[A.b]", "[a \"\\\"\"]", "\n", "\n", "\nKey=", "\nk-1 = v", "\nflag", "\r\n", "\r", "\\",
                "\\\n", "\\n", "\"", "\"q ;\"", " ", "#", ";", "x", "=", "\x0b", "\x0c", "é",
            ][..]), 0..9),
        ) {
            let text = format!("[s]{}", pieces.concat());
            let Some(ours) = parse(text.as_bytes()) else { return Ok(()) };
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, &text).unwrap();
            let scope = ["--file".as_ref(), file.path().as_os_str()];
            let theirs = git::Git::for_project("/nowhere".as_ref()).config("/".as_ref(), &scope).unwrap();
            // Versions of git differ in the blanks that they keep.
            let plain = |key: &str, value: &str| (key.to_owned(), value.replace([' ', '\t'], ""));
            let ours = Vec::from_iter(ours.iter().map(|entry| plain(&entry.key, &entry.value)));
            prop_assert_eq!(ours, Vec::from_iter(theirs.iter().map(|(key, value)| plain(key, value))), "{:?}", text);
        }
    }
}
