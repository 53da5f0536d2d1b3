//! The operator's preferences for git, cargo and the shell, carried in without their credentials.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use palisade_policies::text;

use super::environment::{has_password_in_url, holds_secret};
use crate::git::{self, Git};
use crate::host::Host;
use crate::report;

const SIZE_LIMIT: u64 = 1024 * 1024;
pub(super) const GIT_CONFIG: &str = "/run/palisade/git/config";
pub(super) const GIT_EXCLUDES: &str = "/run/palisade/git/excludes";

/// The sandbox's system-level git configuration, and the ignore file that it names. Git must not see a mask as a
/// new file, or `git add -A` would start to track the secret's name.
pub(super) fn git(git: &Git, host: &Host, root: &Path, masks: &[PathBuf]) -> (String, String) {
    let mut config = String::new();
    let config_home = host.variable("XDG_CONFIG_HOME").map_or_else(|| host.home.join(".config"), PathBuf::from);
    let mut own_excludes = config_home.join("git/ignore");
    for scope in ["--system", "--global"] {
        for (key, value) in git.config(root, &[scope.as_ref(), "--includes".as_ref()]).unwrap_or_default() {
            if key == "core.excludesfile" {
                own_excludes = host.absolute(Path::new(&value), &host.home);
            } else if is_carried(&key) && !has_password_in_url(&key) && !has_password_in_url(&value) {
                add_entry(&mut config, &key, &value);
            }
        }
    }
    add_entry(&mut config, "core.excludesfile", GIT_EXCLUDES);

    let mut excludes = text::read(&own_excludes, SIZE_LIMIT).unwrap_or_default();
    for mask in masks.iter().filter_map(|mask| mask.strip_prefix(root).ok()) {
        excludes.push_str("\n/");
        for byte in mask.as_os_str().as_encoded_bytes() {
            match char::from(*byte) {
                special @ ('\\' | '*' | '?' | '[' | ' ') => excludes.extend(['\\', special]),
                plain if plain.is_ascii_graphic() => excludes.push(plain),
                _ => excludes.push('?'),
            }
        }
    }
    (config, excludes + "\n")
}

/// Signing is left out because the keys are: with it on, every commit would fail.
fn is_carried(key: &str) -> bool {
    match git::split_key(key) {
        (_, _, "gpgsign") => false,
        ("alias" | "url" | "safe", ..) | ("filter", Some("lfs"), _) | ("http", _, "sslcainfo") => true,
        _ => git::is_inert_key(key),
    }
}

fn add_entry(config: &mut String, key: &str, value: &str) {
    let quote = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let (section, subsection, name) = git::split_key(key);
    let subsection = subsection.map(|text| format!(" \"{}\"", quote(text))).unwrap_or_default();
    let _ = writeln!(config, "[{section}{subsection}]\n\t{name} = \"{}\"", quote(value));
}

/// Cargo takes a mirror only from its configuration file, which may also hold tokens.
pub(super) fn cargo(host: &Host) -> Option<String> {
    let home = host.variable("CARGO_HOME").map_or_else(|| host.home.join(".cargo"), PathBuf::from);
    let source = ["config", "config.toml"].iter().find_map(|name| text::read(&home.join(name), SIZE_LIMIT).ok())?;
    let mut config: toml::Table = source.parse().ok()?;
    drop_credentials(&mut config);
    if let Some(toml::Value::Table(build)) = config.get_mut("build") {
        build.retain(|key, _| !matches!(key, "target-dir" | "build-dir"));
    }
    Some(config.to_string())
}

pub(crate) fn drop_credentials(table: &mut toml::Table) {
    table.retain(|key, value| is_clean(key, value));
}

/// A table is made clean. A list with a credential in it goes whole, since its items depend on each other.
fn is_clean(key: &str, value: &mut toml::Value) -> bool {
    match value {
        toml::Value::Table(inner) => {
            drop_credentials(inner);
            true
        }
        toml::Value::Array(items) => {
            let names_a_secret = |item: &toml::Value| {
                item.as_str().is_some_and(|word| word.starts_with("--") && is_credential(&word[2..], ""))
            };
            !items.iter().any(names_a_secret) && items.iter_mut().all(|item| is_clean("", item))
        }
        toml::Value::String(text) => !is_credential(key, text),
        _ => true,
    }
}

pub(crate) fn is_credential(key: &str, value: &str) -> bool {
    palisade_policies::secrets::is_secret_variable(&key.replace('-', "_")) || holds_secret(value) || key == "proxy"
}

/// Login shells reset PATH, and the operator's own profile is not there to set it again.
pub(super) fn profile(search_path: &str) -> String {
    format!("export PATH={}\n", report::quoted(search_path))
}
