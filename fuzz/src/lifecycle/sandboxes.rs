//! What a sandbox writes, asks or is shown.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use palisade_journal::held::git_config;
use palisade_project::git_settings::without_credentials;
use palisade_sandbox::transparent::resolver::Resolver;
use palisade_sandbox::trust_stores::formats;
use palisade_secrets::environment_file::{self, Redaction};

const SECRET: &str = "q8Zr4TnW2xKv7LpB9mYc";

/// An answer belongs to its question, stays the same, and is no question itself.
pub(super) fn dns(input: &[u8]) {
    let mut resolver = Resolver::new("sandbox".into());
    let Some(answer) = resolver.answer(input) else { return };
    assert_eq!(answer[..2], input[..2]);
    assert_eq!(resolver.answer(input).as_ref(), Some(&answer));
    assert_eq!(resolver.answer(&answer), None);
    if let ([0, 1], Some(&address)) = (&answer[6..8], answer.last_chunk::<4>()) {
        let address = Ipv4Addr::from(address);
        assert!(address.is_loopback() || palisade_system::loopback::is_made_up(address.into()));
        assert!(resolver.host_at(address).is_some());
    }
}

/// No neighbour reveals a secret, and an edit of the rest leaves it in the real file.
pub(super) fn environment_file(input: &[u8]) {
    let text = String::from_utf8_lossy(input).replace("API_KEY", "").replace(SECRET, "");
    let (above, added) = text.split_once('\0').unwrap_or((&text, ""));
    let real = format!("{above}\nAPI_KEY={SECRET}\n");
    let shown = Redaction::default().apply(&real, "");
    assert!(!shown.contains(SECRET), "{shown}");
    let edited = |new: &str| environment_file::with_edits(&real, &environment_file::edits(&shown, new));
    assert_eq!(edited(&shown), real);
    if !added.contains("API_KEY") && environment_file::value(&real, "API_KEY") == Some(SECRET) {
        let new = format!("{shown}{added}");
        let is_kept = environment_file::value(&new, "API_KEY") == environment_file::value(&shown, "API_KEY");
        assert!(!is_kept || edited(&new).contains(SECRET));
    }
}

/// What lands of a sandbox's edit runs no program, and no neighbour reveals a token.
pub(super) fn git_settings(input: &[u8]) {
    const OLD: &[u8] = b"[core]\n\trepositoryformatversion = 0\n[remote \"origin\"]\n\turl = https://forge.test/a/b\n";
    if let Some((landing, held)) = git_config::split(OLD, input, &|_| false) {
        let landed = git_config::parse(&landing).expect("what lands can be read");
        let programs = ["fsmonitor", "hookspath", "sshcommand", "helper", "clean", "uploadpack", "pager"];
        assert!(!landed.iter().any(|entry| programs.iter().any(|name| entry.key.ends_with(&format!(".{name}")))));
        if let Some(accepted) = git_config::with_keys(&landing, &held) {
            let accepted = git_config::parse(&accepted).expect("what is accepted can be read");
            assert!(held.iter().all(|(key, values)| git_config::values(&accepted, key) == *values));
        }
    }
    let above = String::from_utf8_lossy(input).replace(SECRET, "");
    for entry in [format!("url = https://me:{SECRET}@forge.test/"), format!("extraheader = basic {SECRET}")] {
        let text = format!("{above}\n\n{entry}\n");
        let shown = without_credentials("config.worktree".as_ref(), &text).expect("it is git's");
        assert!(!shown.contains(SECRET), "{shown}");
    }
}

/// A store that we write holds each certificate that we found.
pub(super) fn keystore(input: &[u8]) {
    let found = BTreeSet::from_iter(formats::certificates_in_keystore(input));
    assert_eq!(BTreeSet::from_iter(formats::certificates_in_keystore(&formats::keystore(found.clone()))), found);
    assert!(formats::certificates_in_pem(&String::from_utf8_lossy(input)).iter().all(|it| it.len() < input.len()));
}

/// Nothing passes for a commit or a tag that could also be an SSH login, which starts with a length.
pub(super) fn signed_object(input: &[u8]) {
    if palisade_keys::Object::parse(input).is_ok() {
        assert!(!input.contains(&0) && (input.starts_with(b"tree ") || input.starts_with(b"object ")));
    }
}
