//! Path and name patterns, and the built-in lists of places.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::hash::{Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use globset::{Glob, GlobBuilder, GlobMatcher};
use serde::{Deserialize, Serialize};

use crate::InvalidValue;
use crate::data::{NameList, entries};

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

/// `path` made absolute: `~` is `home`, and anything else relative starts at `base`.
#[doc(hidden)]
pub fn absolute(path: &Path, home: &Path, base: &Path) -> PathBuf {
    path.strip_prefix("~").map_or_else(|_| base.join(path), |rest| home.join(rest))
}

/// As [`absolute`], with this process's home. Without one, `~` is a name like any other.
#[doc(hidden)]
pub fn absolute_from(path: &Path, base: &Path) -> PathBuf {
    std::env::home_dir().map_or_else(|| base.join(path), |home| absolute(path, &home, base))
}

/// `path` as people and our lists write it. On macOS, `/etc`, `/tmp` and `/var` are links into `/private`.
#[doc(hidden)]
pub fn without_private(path: &Path) -> &Path {
    let rest = path.as_os_str().as_bytes().strip_prefix(b"/private").map(|rest| Path::new(OsStr::from_bytes(rest)));
    rest.filter(|rest| ["/etc", "/tmp", "/var"].iter().any(|top| rest.starts_with(top))).unwrap_or(path)
}

/// A file of one of Hermes's profiles, as its twin in `.hermes` itself, which is the one that our lists name.
#[doc(hidden)]
pub fn without_profile(path: &Path) -> Cow<'_, Path> {
    let twin = || {
        let (base, rest) = path.to_str()?.split_once(".hermes/profiles/")?;
        Some(PathBuf::from(format!("{base}.hermes/{}", rest.split_once('/')?.1)))
    };
    twin().map_or(Cow::Borrowed(path), Cow::Owned)
}

/// Whether a file or directory of this name is something that a build makes again.
#[doc(hidden)]
pub fn is_build_output_name(name: &str) -> bool {
    static NAMES: LazyLock<NameList> = LazyLock::new(|| NameList::parse(include_str!("../data/build-output.txt")));
    NAMES.contains(name)
}

/// Places outside the project where a delete loses nothing. One that ends in `/` covers only what is beneath it.
#[doc(hidden)]
pub fn disposable_paths() -> impl Iterator<Item = &'static str> {
    entries(include_str!("../data/disposable-paths.txt"))
}

/// The files and directories that decide whether an agent's hooks run. A relative one counts under any directory.
#[doc(hidden)]
pub fn hook_settings_paths() -> impl Iterator<Item = &'static str> {
    entries(include_str!("../data/agent-wiring.txt"))
}

/// A path from the settings, with optional wildcards. It covers what it matches and everything beneath.
///
/// `/x` is absolute, `~/x` is under home, `a/x` and `./x` are under the project, and a bare `x` is a name anywhere.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(into = "String", try_from = "String")]
pub struct PathPattern {
    text: String,
    /// Compiled on first need, since that costs more than all the rest of a hook call.
    matcher: OnceLock<Option<GlobMatcher>>,
}

impl PathPattern {
    /// Whether the absolute, normalised `path` is covered.
    pub fn covers(&self, path: &Path, home: &Path, project: &Path) -> bool {
        let (base, pattern) = self.split(home, project);
        let short = without_private(path);
        if base == Some(Path::new("/")) && short != path && self.covers(short, home, project) {
            return true;
        }
        match base.map(|base| path.strip_prefix(base)) {
            Some(Ok(relative)) => relative.ancestors().any(|ancestor| self.matches(pattern, ancestor)),
            Some(Err(_)) => false,
            None => path.iter().any(|name| self.matches(pattern, Path::new(name))),
        }
    }

    /// The same, but a bare name counts only within the project.
    pub(crate) fn covers_within(&self, path: &Path, home: &Path, project: &Path) -> bool {
        match self.split(home, project) {
            (None, _) => path.strip_prefix(project).is_ok_and(|name| self.covers(name, home, project)),
            _ => self.covers(path, home, project),
        }
    }

    /// The one path that the pattern names, if it has no wildcard. A bare name is taken to be in the project.
    pub fn literal(&self, home: &Path, project: &Path) -> Option<PathBuf> {
        let (base, pattern) = self.split(home, project);
        (!pattern.contains(WILDCARDS)).then(|| base.unwrap_or(project).join(pattern))
    }

    /// Makes a pattern that is relative to `project` mean the same in any other.
    pub(crate) fn anchor(&mut self, project: &Path) {
        if let (Some(base), pattern) = self.split(Path::new("~"), project)
            && base == project
        {
            let text = format!("{}/{pattern}", globset::escape(&project.to_string_lossy()));
            *self = Self { text, matcher: OnceLock::new() };
        }
    }

    fn split<'a>(&self, home: &'a Path, project: &'a Path) -> (Option<&'a Path>, &str) {
        let text = self.text.as_str();
        let (base, rest) = if let Some(rest) = text.strip_prefix('~') {
            (Some(home), rest)
        } else if text.starts_with('/') {
            (Some(Path::new("/")), text)
        } else if text.trim_end_matches('/').contains('/') {
            (Some(project), text.strip_prefix("./").unwrap_or(text))
        } else {
            (None, text)
        };
        (base, rest.trim_matches('/'))
    }

    fn matches(&self, pattern: &str, path: &Path) -> bool {
        let Some(first) = pattern.find(WILDCARDS) else { return path == Path::new(pattern) };
        let text = path.to_string_lossy();
        let suffix = pattern.rsplit(['*', '?', ']', '}', '/']).next().unwrap_or_default();
        text.starts_with(pattern[..first].trim_end_matches('/'))
            && text.ends_with(suffix)
            && self
                .matcher
                .get_or_init(|| glob(pattern).ok().map(|glob| glob.compile_matcher()))
                .as_ref()
                .is_some_and(|matcher| matcher.is_match(path))
    }
}

fn glob(pattern: &str) -> Result<Glob, globset::Error> {
    GlobBuilder::new(pattern).literal_separator(true).backslash_escape(false).build()
}

impl TryFrom<String> for PathPattern {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        let text = text.trim().to_owned();
        check_pattern(&text).map_err(InvalidValue::new)?;
        Ok(Self { text, matcher: OnceLock::new() })
    }
}

fn check_pattern(text: &str) -> Result<(), String> {
    if text.is_empty() || text == "." || text.len() > 512 {
        return Err("a path must name something, in at most 512 bytes".into());
    }
    if text.split('/').any(|part| part == "..") || text.contains('$') {
        return Err(format!("`{text}` could never match: write it without `..` and variables; `~/` is home"));
    }
    if text.contains(WILDCARDS) && (text.contains("//") || text.contains("/./")) {
        return Err(format!("`{text}` could never match: write it without `//` and `/./`"));
    }
    if text.starts_with('~') && text != "~" && !text.starts_with("~/") {
        return Err(format!("`{text}` could never match: write another user's home as an absolute path"));
    }
    if text.contains(WILDCARDS) {
        glob(text).map_err(|error| error.to_string())?;
    }
    Ok(())
}

impl From<PathPattern> for String {
    fn from(pattern: PathPattern) -> Self {
        pattern.text
    }
}

impl PartialEq for PathPattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for PathPattern {}

impl Hash for PathPattern {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(pattern: &str, path: &str) -> bool {
        let pattern = PathPattern::try_from(pattern.to_owned()).unwrap();
        pattern.covers(Path::new(path), Path::new("/h"), Path::new("/h/p"))
    }

    #[test]
    fn a_pattern_covers_what_it_matches_and_all_beneath() {
        assert!(covers("~/vault", "/h/vault/a/b") && !covers("~/vault", "/h/vaults"));
        assert!(covers("/srv/*/data/", "/srv/a/data/x") && !covers("/srv/*/data", "/srv/a/b/data"));
        assert!(covers("config/**/*.yml", "/h/p/config/a.yml") && !covers("config/**/*.yml", "/h/config/a.yml"));
        assert!(covers("./data", "/h/p/data") && !covers("./data", "/h/p/src/data"));
        assert!(covers("*.{db,sqlite}", "/any/x.sqlite") && !covers("*.{db,sqlite}", "/any/x.sql"));
        assert!(covers("**/keys", "/h/p/keys/a"));
        assert!(covers("/var/db", "/private/var/db/a") && covers("/private/var/db", "/private/var/db/a"));
        assert!(!covers("/srv", "/private/srv") && !covers("/etc", "/private/etcetera"));
    }

    #[test]
    fn a_pattern_that_could_never_match_is_an_error() {
        for text in ["", "../x", "$HOME/x", "~root/x", "a[b", "a//b/*.db", "a/./*.db"] {
            assert!(PathPattern::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
