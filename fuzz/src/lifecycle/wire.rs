//! What servers, other programs and the command line say.

use std::io::Read;
use std::time::Duration;

use palisade_access::secrets;
use palisade_access::{egress, presets};
use palisade_agents::catalog;
use palisade_integrations::self_upgrade::release;
use palisade_policies::hosts::{Binding, RequestRule};
use palisade_remote::providers::envd;
use palisade_remote::row_result::{RowResult, Status};
use palisade_remote::streams::Streams;
use palisade_sandbox::long_lived;
use palisade_system::git;

use super::assertions::{assert_printable, assert_stable};

/// An address prints without its login, and as one that leads to the same place.
pub(super) fn urls(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    if let Ok(url) = text.parse::<palisade_http::Url>() {
        assert_printable(&url);
        let again: palisade_http::Url = url.to_string().parse().expect("it reads back");
        assert!(again.origin() == url.origin() && !url.origin().contains('@'));
        assert!(url.join(&[text]).is_ok_and(|below| below.origin() == url.origin()));
        let asked = egress::check::parse(url.origin());
        assert!(asked.is_ok() || url.origin().ends_with(":0"), "egress check cannot read {url}");
    }
    if let Some(url) = palisade_http::BareUrl::parse(text) {
        assert_printable(&url);
        let again = palisade_http::BareUrl::parse(&url.to_string());
        assert!(again.is_none_or(|again| (again.tls, again.destination) == (url.tls, url.destination.clone())));
    }
}

/// Whatever link a registry's page yields, the address that it leads to is plain text with no login.
pub(super) fn registry_pages(input: &[u8]) {
    use presets::registry::{crate_file, last_file, tarball};
    let page = String::from_utf8_lossy(input);
    let base = palisade_http::BareUrl::parse("https://registry.test/simple/six/").expect("an address");
    for url in [tarball, last_file, crate_file].iter().filter_map(|link| base.follow(&link(&page)?)) {
        assert_printable(&url);
        assert!(url.to_string().split('/').nth(2).is_some_and(|authority| !authority.contains('@')));
    }
}

/// Names, bindings, rules, listeners and result lines print as text that reads back the same.
pub(super) fn words(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    assert_stable::<Binding>(text);
    assert_stable::<RequestRule>(text);
    assert_stable::<catalog::Id>(text);
    assert_stable::<secrets::Key>(text);
    assert_stable::<palisade_proxy_service::Endpoint>(text);
    if let Ok(name) = text.parse::<long_lived::Name>() {
        assert!(!name.as_str().is_empty() && !name.as_str().starts_with('-') && !name.as_str().contains(['/', '.']));
    }
    if let Some(outcome) = RowResult::read(text) {
        assert!(outcome.status != Status::Pass || text.to_ascii_uppercase().contains("PASS"));
        assert_eq!(RowResult::read(&outcome.to_string()).map(|again| again.to_string()), Some(outcome.to_string()));
    }
}

/// The choice is a plain file's name, and does not depend on the lines' order or ends.
pub(super) fn checksums(input: &[u8]) {
    let list = String::from_utf8_lossy(input).replace("PLATFORM", &release::archive_suffix());
    let chosen = release::newest(&list);
    assert_eq!(release::newest(&list.lines().rev().collect::<Vec<_>>().join("\r\n")), chosen);
    if let Some((version, name, _)) = chosen {
        assert_eq!(name, format!("palisade-{version}{}", release::archive_suffix()));
    }
}

/// No entry is lost, and a subsection cannot make a key that runs a program look inert.
pub(super) fn git_config(input: &[u8]) {
    let entries = git::config_entries(input);
    assert_eq!(entries.len(), git::records(input).count());
    for (key, _) in entries {
        let (section, subsection, name) = git::split_key(&key);
        let parts: Vec<&str> = [section].into_iter().chain(subsection).chain([name]).collect();
        assert!(parts.join(".") == key || !key.contains('.'));
        for (section, name) in [("filter", "clean"), ("remote", "uploadpack"), ("credential", "helper")] {
            assert!(!git::is_inert_key(&format!("{section}.{key}.{name}")));
        }
    }
}

/// The outcome does not depend on how the bytes arrive, and a stream that is cut short is never a success.
pub(super) fn envd(input: &[u8]) {
    let relay = |frames: &mut dyn Read| {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let streams = Streams { stdout: &mut stdout, stderr: &mut stderr, limit: Duration::ZERO };
        (envd::relay(frames, streams).ok(), stdout, stderr)
    };
    let (mut unread, (first, second)) = (input, input.split_at(input.len() / 3));
    let whole = relay(&mut unread);
    assert_eq!(relay(&mut first.chain(second)), whole);
    if let Some(status) = whole.0 {
        assert!((0..=255).contains(&status));
        assert_eq!(relay(&mut &input[..input.len() - unread.len() - 1]).0, None);
    }
}
