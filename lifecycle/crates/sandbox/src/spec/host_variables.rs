//! Which of the operator's variables a run inherits.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::LazyLock;

use palisade_secrets::{holds_secret, is_secret_variable};
use palisade_system::host::Host;
use serde::Deserialize;

#[derive(Deserialize)]
struct Lists {
    dropped: String,
    shown: String,
    portable: String,
}

static LISTS: LazyLock<Lists> =
    LazyLock::new(|| toml::from_str(include_str!("../../data/variables.toml")).expect("the built-in list is valid"));

/// The folders that variables such as `JAVA_HOME` name.
pub(super) fn named_toolchains(host: &Host) -> impl Iterator<Item = PathBuf> {
    let values = LISTS.shown.split_whitespace().filter_map(|name| host.variable(name));
    values.map(PathBuf::from).filter(|path| path.is_absolute())
}

/// Whether the variable means the same in an image. Most describe programs that the image does not have.
pub(super) fn is_portable(name: &OsStr) -> bool {
    LISTS.portable.split_whitespace().any(|portable| name == portable)
}

/// The variables that pass, and the names of the secrets that do not. Those in `kept` always pass.
pub(super) fn filter(host: &Host, kept: &[String]) -> (BTreeMap<OsString, OsString>, Vec<String>) {
    let (mut passed, mut withheld) = (BTreeMap::new(), Vec::new());
    for (name, value) in &host.variables {
        let text = name.to_string_lossy().into_owned();
        if kept.contains(&text) {
            passed.insert(name.clone(), value.clone());
        } else if is_secret_variable(&text) || holds_secret(&value.to_string_lossy()) {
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
