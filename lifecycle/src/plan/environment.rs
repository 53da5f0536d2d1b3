//! Which of the operator's variables a sandbox gets.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::LazyLock;

use palisade_policies::secrets::is_secret_variable;
use serde::Deserialize;

use crate::host::Host;

#[derive(Deserialize)]
struct Lists {
    dropped: String,
    shown: String,
}

static LISTS: LazyLock<Lists> =
    LazyLock::new(|| toml::from_str(include_str!("../../data/variables.toml")).expect("the built-in list is valid"));

pub(super) fn named_toolchains(host: &Host) -> impl Iterator<Item = PathBuf> {
    LISTS
        .shown
        .split_whitespace()
        .filter_map(|name| host.variable(name).map(PathBuf::from))
        .filter(|path| path.is_absolute())
}

/// The variables that pass, and the names of the secrets that do not. Those in `kept` always pass.
pub(super) fn filter(host: &Host, kept: &[String]) -> (BTreeMap<OsString, OsString>, Vec<String>) {
    let (mut passed, mut withheld) = (BTreeMap::new(), Vec::new());
    for (name, value) in &host.variables {
        let text = name.to_string_lossy().into_owned();
        if kept.contains(&text) {
            passed.insert(name.clone(), value.clone());
        } else if is_secret_variable(&text) || has_password_in_url(&value.to_string_lossy()) {
            withheld.push(text);
        } else if !LISTS.dropped.split_whitespace().any(|dropped| dropped == text) && !is_git_config(&text) {
            passed.insert(name.clone(), value.clone());
        }
    }
    (passed, withheld)
}

/// CI systems pass their token in these, as an HTTP header.
fn is_git_config(name: &str) -> bool {
    ["GIT_CONFIG_COUNT", "GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_", "GIT_CONFIG_PARAMETERS"]
        .iter()
        .any(|start| name.starts_with(start))
}

/// On the web a user name alone is a token too.
pub(crate) fn has_password_in_url(value: &str) -> bool {
    value.match_indices("://").any(|(at, _)| {
        let authority = value[at + 3..].split(['/', ' ', '?', '#']).next().unwrap_or_default();
        let is_web = value[..at].ends_with("http") || value[..at].ends_with("https");
        authority.rsplit_once('@').is_some_and(|(user, _)| is_web || user.contains(':'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_are_found_in_urls() {
        for value in
            ["https://u:p@a.example/simple", "https://tok@a.example", "x http://a.example amqp://u:p@b.example"]
        {
            assert!(has_password_in_url(value), "{value}");
        }
        for value in ["https://a.example/@scope", "ssh://git@a.example/r", "u@a.example", "http://a.example:80"] {
            assert!(!has_password_in_url(value), "{value}");
        }
    }
}
