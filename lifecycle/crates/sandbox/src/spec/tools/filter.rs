//! Decides what becomes of one setting of another tool, whichever format it is written in.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use palisade_access::credentials::BUNDLE;
use palisade_http::BareUrl;
use palisade_policies::data::NameList;
use palisade_secrets::{
    has_password_in_url, holds_secret, is_harmless_variable, is_named_as_secret, is_secret_variable, redact_command,
    tokens_in_paths,
};
use palisade_system::host::Host;

use super::catalog::CATALOG;

static PROXY: LazyLock<NameList> = LazyLock::new(|| NameList::parse(&CATALOG.names.proxy));
static ROOTS: LazyLock<NameList> = LazyLock::new(|| NameList::parse(&CATALOG.names.roots));
static PLACES: LazyLock<NameList> = LazyLock::new(|| NameList::parse(&CATALOG.names.places));
static SECRETS: LazyLock<NameList> = LazyLock::new(|| NameList::parse(&CATALOG.names.secrets));

const JAVA_ROOTS: &str = "javaxnetssltruststore";

/// What a filter has come across.
#[derive(Default)]
pub(super) struct Findings {
    /// Whether anything of the file is left out or replaced, if only a comment.
    pub(super) is_changed: bool,
    pub(super) has_proxy: bool,
    /// The names of the settings that may be secrets, or that had a login in an address.
    pub(super) secrets: Vec<String>,
    /// The addresses that keep their login, since that is a stand-in.
    pub(super) logins: Vec<String>,
    /// Files of roots, in PEM, which the sandbox's bundle has to include.
    pub(super) roots: Vec<PathBuf>,
    /// The same for Java's stores.
    pub(super) keystores: Vec<PathBuf>,
    /// The files and folders of the host that the remaining settings name.
    pub(super) paths: Vec<PathBuf>,
}

pub(super) struct Filter<'a> {
    pub(super) host: &'a Host,
    /// Whether clients have to trust the sandbox's authority.
    pub(super) has_authority: bool,
    /// Whether a text is a placeholder, or refers to a variable that the sandbox has.
    pub(super) is_stand_in: &'a dyn Fn(&str) -> bool,
    /// The names that are the tool's own. `None` if all are.
    pub(super) own: Option<NameList>,
    pub(super) found: Findings,
}

impl Filter<'_> {
    /// The value that the sandbox gets, if it gets the setting.
    pub(super) fn value(&mut self, key: &str, value: &str) -> Option<String> {
        self.value_of(key, value, true)
    }

    /// The same. Unless `may_be_own`, the name is one that people choose.
    pub(super) fn value_of(&mut self, key: &str, value: &str, may_be_own: bool) -> Option<String> {
        let is_own = may_be_own && self.own.as_ref().is_none_or(|own| own.contains(key));
        self.judge(key, value, is_own)
    }

    /// Whether the setting names a proxy. All that is beneath it goes too.
    pub(super) fn drops_as_proxy(&mut self, key: &str) -> bool {
        let is_proxy = PROXY.contains(&plain_name(key));
        self.found.has_proxy |= is_proxy;
        is_proxy
    }

    fn judge(&mut self, key: &str, value: &str, is_own: bool) -> Option<String> {
        let name = plain_name(key);
        if self.drops_as_proxy(key) || PLACES.contains(&name) && value.starts_with(['/', '~', '$']) {
            return None;
        }
        if name.starts_with(JAVA_ROOTS) && (self.has_authority || name.ends_with("password")) {
            self.found.keystores.extend(self.path(value).filter(|_| name == JAVA_ROOTS));
            return None;
        }
        if self.has_authority && ROOTS.contains(&name) && value.contains('/') && !value.contains("-----") {
            self.found.roots.extend(self.path(value));
            return Some(BUNDLE.into());
        }
        if self.stands_in(value) && !holds_secret(key) {
            return Some(value.into());
        }
        let options = self.without_bad_options(value);
        if options.is_empty() && !value.is_empty() {
            return None;
        }
        let bare = self.without_logins(&options).filter(|bare| !self.is_secret(key, bare, is_own));
        if bare.as_ref() != Some(&options) {
            self.found.secrets.push(if holds_secret(key) { "one setting".into() } else { key.into() });
        }
        for word in bare.iter().flat_map(|it| it.split(is_separator)) {
            self.found.paths.extend(self.path(word));
            self.found.logins.extend(has_password_in_url(word).then(|| word.into()));
        }
        bare
    }

    /// As in `PLACEHOLDER`, `me:${TOKEN}` or `Bearer PLACEHOLDER`.
    fn stands_in(&self, login: &str) -> bool {
        let (user, secret) = login.rsplit_once([':', ' ']).unwrap_or(("", login));
        (self.is_stand_in)(secret) && ((self.is_stand_in)(user) || is_harmless_variable("USER", user))
    }

    fn is_secret(&self, key: &str, value: &str, is_own: bool) -> bool {
        // What is left of a login by now is a stand-in.
        let words = value.split_inclusive(is_separator).map(|word| match login_in(word) {
            Some(login) if self.stands_in(login) => word.replacen(&format!("{login}@"), "", 1),
            _ => word.into(),
        });
        let (name, value) = (variable_name(key), &String::from_iter(words));
        if ["", "true", "false"].iter().any(|switch| value.eq_ignore_ascii_case(switch)) {
            return holds_secret(key);
        }
        let is_plainly_harmless = || {
            let is_login = value.contains(':') && !value.contains("://");
            let is_option = ["--", "-D", "-X"].iter().any(|start| value.starts_with(start));
            is_harmless_variable(&name, value) && !is_login
                || !is_named_as_secret(&name, value) && (is_option || self.path(value).is_some())
        };
        is_secret_variable(&name)
            || SECRETS.contains(&plain_name(key))
            || holds_secret(key)
            || holds_secret(value)
            || redact_command(value) != *value
            || !is_own && !is_plainly_harmless()
    }

    /// Judges Java's `-Dname=value` as settings of their own. It also takes out gem's options that cannot work inside.
    fn without_bad_options(&mut self, value: &str) -> String {
        let (mut kept, mut words) = (String::new(), shell_words(value).into_iter());
        while let Some(word) = words.next() {
            let option = word.trim().trim_matches(['"', '\'']);
            if let Some((key, value)) = option.strip_prefix("-D").and_then(|it| it.split_once('=')) {
                let value = value.trim_matches(['"', '\'']);
                let judged = self.judge(key, value, true);
                kept.extend(judged.map(|new| with_value(word, value, &new)));
            } else if option.starts_with("--http-proxy") {
                self.found.has_proxy = true;
                words.by_ref().take(usize::from(!option.contains('='))).for_each(drop);
            } else if option != "--user-install" {
                kept += word;
            }
        }
        if kept == value { kept } else { kept.trim_end().into() }
    }

    /// An address stays, so that the tool still finds its mirror. `None` if one with a login cannot be taken apart.
    fn without_logins(&self, value: &str) -> Option<String> {
        let bare = |piece: &str| {
            let word = piece.trim_end_matches(is_separator);
            let Some(start) = ["https://", "http://"].iter().find_map(|scheme| word.find(scheme)) else {
                return Some(piece.to_owned());
            };
            let has_login = has_password_in_url(word) && !login_in(word).is_some_and(|login| self.stands_in(login));
            let has_more = word.contains('?') || word.contains("/t/");
            // A password with a slash or a comma in it is not seen as a login.
            let url = BareUrl::parse(&word[start..]);
            if has_login || has_more {
                return Some(format!("{}{}{}", &word[..start], url?, &piece[word.len()..]));
            }
            (url.is_some() || word.contains("${")).then(|| piece.to_owned())
        };
        let value = tokens_in_paths(value).fold(value.to_owned(), |value, token| value.replace(token, "hidden"));
        value.split_inclusive(is_separator).map(bare).collect()
    }

    /// The file or folder that `word` names, if this machine has it.
    fn path(&self, word: &str) -> Option<PathBuf> {
        let word = word.strip_prefix("file://").unwrap_or(word);
        let in_home = ["~/", "${HOME}/", "${user.home}/", "${env.HOME}/"].iter().find_map(|it| word.strip_prefix(it));
        let path = in_home.map_or_else(|| Path::new(word).to_owned(), |rest| self.host.home.join(rest));
        (path.is_absolute() && path.exists()).then_some(path)
    }
}

/// `text` with `new` in the place of its last `old`.
pub(super) fn with_value(text: &str, old: &str, new: &str) -> String {
    text.rsplit_once(old).map_or_else(|| text.into(), |(before, after)| format!("{before}{new}{after}"))
}

/// Whether a tool has a setting of that name which points at this machine's network or folders.
pub(super) fn is_about_host(key: &str) -> bool {
    [&PROXY, &ROOTS, &PLACES].iter().any(|names| names.contains(&plain_name(key)))
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || ",|\"'".contains(c)
}

fn login_in(url: &str) -> Option<&str> {
    Some(url.split_once("://")?.1.split('/').next()?.rsplit_once('@')?.0)
}

/// Each with the space that follows it.
fn shell_words(text: &str) -> Vec<&str> {
    let mut quote = None;
    let ends_word = |c: char| {
        if "\"'".contains(c) && quote.is_none_or(|open| open == c) {
            quote = quote.xor(Some(c));
        }
        c.is_whitespace() && quote.is_none()
    };
    text.split_inclusive(ends_word).collect()
}

/// Without the registry or the scope that npm puts before it, and without Gradle's and Bundler's prefixes.
fn own_part(key: &str) -> &str {
    let key = key.rsplit(':').next().unwrap_or(key);
    ["systemProp.", "BUNDLE_"].iter().find_map(|prefix| key.strip_prefix(prefix)).unwrap_or(key)
}

/// As the catalog lists it.
fn plain_name(key: &str) -> String {
    own_part(key).chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

/// `npmAuthToken` as `npm_Auth_Token`, so that the words in it are recognised.
pub(super) fn variable_name(key: &str) -> String {
    let (mut name, mut previous) = (String::new(), ' ');
    for c in own_part(key).chars() {
        name.extend((previous.is_ascii_lowercase() && c.is_ascii_uppercase()).then_some('_'));
        name.push(if c.is_ascii_alphanumeric() { c } else { '_' });
        previous = c;
    }
    name
}
