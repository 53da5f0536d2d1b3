//! The operator's preferences for git and the shell, carried in without their credentials.

use std::path::{Path, PathBuf};

use palisade_access::credentials::{Credentials, over_https};
use palisade_journal::held::git_config::add_entry;
use palisade_policies::settings::Settings;
use palisade_policies::text;
use palisade_secrets::{has_password_in_url, hide_literal_secrets, holds_secret, redact_command};
use palisade_system::display;
use palisade_system::git::{self, Git};
use palisade_system::host::Host;

pub(super) const SIZE_LIMIT: u64 = 1024 * 1024;
pub(crate) const PROFILE: &str = "/etc/profile.d/zz-palisade.sh";
pub const GIT_CONFIG: &str = "/run/palisade/git/config";
pub(super) const GIT_ATTRIBUTES: &str = "/run/palisade/git/attributes";
pub(super) const GIT_EXCLUDES: &str = "/run/palisade/git/excludes";

pub(super) struct GitSettings {
    /// The sandbox's system-level configuration.
    pub(super) config: String,
    /// The operator's own ignore file.
    pub(super) excludes: String,
    /// The operator's own attributes file.
    pub(super) attributes: String,
    pub(super) notices: Vec<String>,
    /// The files of root certificates that it names.
    pub(super) roots: Vec<PathBuf>,
}

/// `show` tries to bring a path that the operator's settings name into sight, and tells whether it is.
pub(super) fn git(
    git: &Git,
    host: &Host,
    settings: &Settings,
    root: &Path,
    credentials: Option<&Credentials>,
    mut show: impl FnMut(&Path) -> bool,
) -> GitSettings {
    let (mut config, mut notices, mut hooks) = (String::new(), Vec::new(), None);
    let config_home = host.variable("XDG_CONFIG_HOME").map_or_else(|| host.home.join(".config"), PathBuf::from);
    let mut own_excludes = config_home.join("git/ignore");
    let mut own_attributes = config_home.join("git/attributes");
    let mut roots = Vec::new();
    for scope in ["--system", "--global"] {
        for (key, value) in git.config(root, &[scope.as_ref(), "--includes".as_ref()]).unwrap_or_default() {
            roots.extend(key.ends_with(".sslcainfo").then(|| host.absolute(Path::new(&value), &host.home)));
            if key == "core.excludesfile" {
                own_excludes = host.absolute(Path::new(&value), &host.home);
            } else if key == "core.attributesfile" {
                own_attributes = host.absolute(Path::new(&value), &host.home);
            } else if is_driver(&key) {
                // Were it left out, git would store the file unfiltered, and say nothing.
                let has_secret = redact_command(&value) != value || holds_secret(&value);
                notices.extend(has_secret.then(|| {
                    format!("git's {} holds a secret, so it will not work in the sandbox", text::printable(&key))
                }));
                add_entry(&mut config, &key, if has_secret { "false" } else { &value });
            } else if key == "core.hookspath" {
                hooks = Some(host.in_real_home(&host.absolute(Path::new(&value), Path::new(""))));
            } else if key.ends_with(".sslcainfo") && !show(&host.absolute(Path::new(&value), &host.home)) {
                // Git trusts nothing at all if that file is missing.
                continue;
            } else if key.starts_with("alias.") && hide_literal_secrets(&value).is_some() {
                notices.push(format!("git's {} holds a secret, so it is left out", text::printable(&key)));
            } else if is_copied_in(&key) && !has_password_in_url(&key) && !has_password_in_url(&value) {
                let key = if credentials.is_some_and(Credentials::has_github) { over_https(&key) } else { key };
                add_entry(&mut config, &key, &value);
            }
        }
    }
    for (key, value) in credentials.iter().flat_map(|credentials| credentials.git_settings()) {
        add_entry(&mut config, &key, &value);
    }
    for (key, value) in [("user.name", &settings.git.user_name), ("user.email", &settings.git.user_email)] {
        value.iter().filter(|value| !value.is_empty()).for_each(|value| add_entry(&mut config, key, value));
    }
    add_entry(&mut config, "core.excludesfile", GIT_EXCLUDES);
    add_entry(&mut config, "core.attributesfile", GIT_ATTRIBUTES);
    if let Some(hooks) = hooks {
        if hooks.is_relative() || !hooks.is_dir() || show(&hooks) {
            add_entry(&mut config, "core.hookspath", &hooks.to_string_lossy());
        } else {
            notices.push(format!(
                "your git hooks in {} cannot be mounted in the sandbox, so they do not run",
                display::path(&hooks)
            ));
        }
    }
    let [excludes, attributes] = [own_excludes, own_attributes].map(|file| {
        notices.extend(host.state.passes_sandboxs_link(&file).then(|| {
            format!(
                "{} is left out: its path goes through a symlink that a sandbox could have made",
                display::path(&file)
            )
        }));
        read_own(&file, host).unwrap_or_default()
    });
    GitSettings { config, excludes, attributes, notices, roots }
}

/// A file of the operator's, unless a sandbox could have pointed it at another.
fn read_own(file: &Path, host: &Host) -> Option<String> {
    text::read(file, SIZE_LIMIT).ok().filter(|_| !host.state.passes_sandboxs_link(file))
}

/// What attributes can name: a filter, or a way to compare or merge a file.
fn is_driver(key: &str) -> bool {
    matches!(git::split_key(key), ("filter" | "diff" | "merge", Some(_), _))
}

/// Signing is turned on only where the host signs for the sandbox. Elsewhere every commit would fail.
fn is_copied_in(key: &str) -> bool {
    match git::split_key(key) {
        (_, _, "gpgsign") => false,
        ("alias" | "url" | "safe", ..) | ("http", _, "sslcainfo") => true,
        _ => git::is_inert_key(key),
    }
}

/// Login shells reset PATH, and the operator's own profile is not there to set it again.
pub(crate) fn profile(search_path: &str) -> String {
    format!("export PATH={}\n", display::quoted(search_path))
}
