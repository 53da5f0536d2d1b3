//! The `[shared]` table: a team's rules and host lists, which lie in `.palisade/` beside the file that names them.
//!
//! What they hold counts as if it stood in that file, so a project's can only tighten.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::file::{self, Problem};
use super::version::Version;
use crate::guard::GuardSettings;
use crate::hosts::List;
use crate::layer::{Layer, add_new};
use crate::{InvalidValue, text};

/// The folder of shared files, beside a project's settings.
pub const SHARED_FOLDER: &str = ".palisade";

/// Bounds what the hook reads before each call.
const MOST_FILES: usize = 32;

/// Which of a team's shared files apply, and where `palisade vendor` gets them.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SharedSettings {
    /// Shared rule files to apply. Each NAME refers to `.palisade/rules/NAME.toml`, which contains a `[guard]` table.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<SharedName>,
    /// Shared host lists to apply. Each NAME refers to `.palisade/hosts/NAME.txt`, a list of hosts to allow and deny.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<SharedName>,
    /// The git repository that `palisade vendor --from-remote` copies from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
}

/// A file's name without its ending. It cannot lead to another folder.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(try_from = "String")]
pub struct SharedName(String);

impl FromStr for SharedName {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let fits = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if fits && (1..=64).contains(&text.len()) {
            Ok(Self(text.to_owned()))
        } else {
            Err(InvalidValue::new(
                "name a shared file without its folder and extension, in up to 64 letters, digits, `-` and `_`",
            ))
        }
    }
}

impl TryFrom<String> for SharedName {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for SharedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Layer for SharedSettings {
    fn overlay(&mut self, later: Self) {
        add_new(&mut self.rules, later.rules);
        add_new(&mut self.hosts, later.hosts);
        self.repo = later.repo.or(self.repo.take());
    }

    /// The files' content is judged field by field, with the rest of the project's file.
    fn tighten(&mut self, project: Self) -> Vec<String> {
        let Self { rules, hosts, repo } = project;
        let chooses_repo = repo.is_some() && repo != self.repo;
        self.overlay(Self { rules, hosts, repo: None });
        Vec::from_iter(chooses_repo.then(|| "shared.repo".into()))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RulesFile {
    version: Version,
    guard: GuardSettings,
}

/// Reads a file of `rules/`.
pub fn read_shared_rules(file: &Path) -> Result<GuardSettings, Problem> {
    let source = file::read(file)?.ok_or_else(|| problem(file, "there is no such file".into()))?;
    file::parse_toml(file, &source).map(|rules: RulesFile| rules.guard)
}

/// Reads a file of `hosts/`.
pub fn read_shared_hosts(file: &Path) -> Result<List, Problem> {
    let text = text::read(file, file::SIZE_LIMIT).map_err(|error| problem(file, format!("cannot be read: {error}")))?;
    List::parse(&text).map_err(|error| problem(file, error.to_string()))
}

fn problem(file: &Path, message: String) -> Problem {
    Problem { file: file.to_owned(), line: None, message }
}

/// The line of the settings file `beside` that names `shared`.
fn line_naming(beside: &Path, shared: &Path) -> Option<usize> {
    let source = file::read(beside).ok()??;
    let document = toml::de::DeTable::parse(&source).ok()?;
    let kind = shared.parent()?.file_name()?.to_str()?;
    let names = document.get_ref().get("shared")?.get_ref().get(kind)?.get_ref().as_array()?;
    let name = names.iter().find(|name| name.get_ref().as_str().map(OsStr::new) == shared.file_stem())?;
    Some(text::line_at(source.as_bytes(), name.span().start))
}

/// The content of each file that is usable. A link could lead to a secret, which an error would then quote.
fn read_each<T>(
    files: Vec<PathBuf>,
    beside: &Path,
    read: fn(&Path) -> Result<T, Problem>,
    problems: &mut Vec<Problem>,
) -> Vec<T> {
    if files.len() > MOST_FILES {
        problems.push(problem(beside, format!("the file names more than {MOST_FILES} shared files of one kind")));
    }
    let checked = |file: &PathBuf| {
        if file.ancestors().take(3).any(Path::is_symlink) {
            Err(problem(file, "the file is reached through a symlink; put the file itself there".into()))
        } else if file.exists() {
            read(file)
        } else {
            let named = line_naming(beside, file).map(|line| format!("{}:{line}", beside.display()));
            let place = named.unwrap_or("[shared]".into());
            Err(problem(
                file,
                format!("{place} names it, and it is missing; run `palisade vendor`, or remove the name"),
            ))
        }
    };
    files.iter().take(MOST_FILES).filter_map(|file| checked(file).map_err(|error| problems.push(error)).ok()).collect()
}

impl SharedSettings {
    /// Every file that this table names, if it stands in the settings file `beside`.
    pub fn files(&self, beside: &Path) -> Vec<PathBuf> {
        [self.rule_files(beside), self.host_files(beside)].concat()
    }

    fn rule_files(&self, beside: &Path) -> Vec<PathBuf> {
        self.rules.iter().map(|name| beside.with_file_name(SHARED_FOLDER).join(format!("rules/{name}.toml"))).collect()
    }

    fn host_files(&self, beside: &Path) -> Vec<PathBuf> {
        self.hosts.iter().map(|name| beside.with_file_name(SHARED_FOLDER).join(format!("hosts/{name}.txt"))).collect()
    }

    pub(super) fn host_lists(&self, beside: &Path, problems: &mut Vec<Problem>) -> Vec<List> {
        read_each(self.host_files(beside), beside, read_shared_hosts, problems)
    }

    /// The shared rules, with the naming file's `own` over them.
    pub(super) fn merged_rules(&self, own: GuardSettings, beside: &Path, problems: &mut Vec<Problem>) -> GuardSettings {
        let mut guard = GuardSettings::default();
        let shared = read_each(self.rule_files(beside), beside, read_shared_rules, problems);
        shared.into_iter().chain([own]).for_each(|layer| guard.overlay(layer));
        guard
    }
}
