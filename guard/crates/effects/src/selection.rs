//! Which files beneath a directory a program takes: `find`'s tests, and the includes and excludes of others.

use std::ops::RangeInclusive;
use std::path::Path;
use std::rc::Rc;

use palisade_policies::paths::is_build_output_name;
use palisade_policies::text;
use palisade_secrets::is_secret_file_name;
use palisade_shell::limits::{Budget, cost};
use palisade_shell::pattern::Pattern;
use regex::bytes::{Regex, RegexBuilder};

use crate::file_kind::FileKind;
use crate::text::UNKNOWN_MARK;

const CONTENT_BYTES: u64 = 1 << 20;

/// Compiles a search pattern, without Unicode tables and within a small size.
pub fn line_regex(source: &str) -> Option<Regex> {
    RegexBuilder::new(source).unicode(false).multi_line(true).size_limit(1 << 18).build().ok()
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Selection {
    pub filter: Filter,
    /// Directories that are not entered.
    pub prune: Filter,
    pub depth: RangeInclusive<usize>,
    pub skips_ignored: bool,
}

impl Default for Selection {
    fn default() -> Self {
        Self { filter: Filter::Always, prune: Filter::Never, depth: 0..=usize::MAX, skips_ignored: false }
    }
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Filter {
    Always,
    Never,
    /// A test that is not worked out, such as age.
    Unknown,
    /// A test of name or content that is not worked out, but that picks out particular files.
    UnknownSpecific,
    /// Files with a line that this regular expression matches.
    Contains(Rc<str>),
    PathMatches(Compiled),
    /// Files of more than this many bytes, which is more than most have.
    LargerThan(u64),
    /// Only empty files and directories.
    Empty,
    Kind(FileKind),
    Glob {
        pattern: Rc<Pattern>,
        text: Rc<str>,
        scope: Scope,
        folds_case: bool,
    },
    Not(Rc<Filter>),
    All(Rc<[Filter]>),
    Any(Rc<[Filter]>),
}

#[derive(Clone, Debug)]
pub struct Compiled(Rc<Regex>);

impl PartialEq for Compiled {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Eq for Compiled {}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Scope {
    Name,
    Path,
    /// The path, from the start of any component.
    Tail,
    /// The path beneath the directory, with or without that directory's name.
    Anchored,
}

pub(crate) struct Entry<'a> {
    /// The path as the program would print it.
    pub(crate) shown: &'a str,
    pub(crate) path: &'a Path,
    pub(crate) kind: FileKind,
    pub(crate) depth: usize,
    /// It is a made-up file, used to ask whether a filter takes files that it does not name.
    pub(crate) is_placeholder: bool,
}

impl Selection {
    /// Leaves out whatever matches one of `excludes`, and with any `includes`, every file that matches none. An
    /// exclude that ends in `/` is for directories only.
    pub fn of<'a>(
        includes: impl Iterator<Item = &'a str>,
        excludes: impl Iterator<Item = &'a str>,
        budget: &Budget,
    ) -> Self {
        let loose = |text: &str| Filter::anywhere(text.trim_end_matches("/**"), budget);
        let includes: Rc<[Filter]> = includes.map(loose).collect();
        let left_out = |text: &str| if text.ends_with('/') { loose(text).for_directories() } else { loose(text) };
        let prune = Filter::Any(excludes.map(left_out).collect());
        let included = if includes.is_empty() { Filter::Always } else { Filter::Any(includes) };
        Self { filter: included.and(prune.clone().negated()), prune, ..Self::default() }
    }

    /// The first pattern that matches decides, as in rsync. With `true` it includes.
    pub fn by_first_match<'a>(rules: impl Iterator<Item = (bool, &'a str)>, budget: &Budget) -> Self {
        let (mut included, mut left_out) = (Vec::new(), Vec::new());
        for (includes, text) in rules {
            let glob = |text: &str| match text.strip_prefix('/') {
                Some(rest) => Filter::glob(rest.trim_end_matches('/'), Scope::Anchored, false, budget),
                None => Filter::anywhere(text, budget),
            };
            let matches = match text.strip_suffix("/***") {
                Some(directory) => glob(text).or(glob(directory).for_directories()),
                None if text.ends_with('/') => glob(text).for_directories(),
                None => glob(text),
            };
            if includes {
                included.push(matches);
            } else if !text.contains(UNKNOWN_MARK) && budget.spend(included.len()) {
                left_out.push(matches.and(Filter::Any(included.as_slice().into()).negated()));
            }
        }
        let prune = Filter::Any(left_out.into());
        Self { filter: prune.clone().negated(), prune, ..Self::default() }
    }

    pub fn without_hidden(self, budget: &Budget) -> Self {
        let hidden = Filter::name(".?*", false, budget);
        Self { filter: self.filter.and(hidden.clone().negated()), prune: self.prune.or(hidden), ..self }
    }

    /// A name pattern with which it asks for secret files outright, as `.env*` does.
    pub fn named_secret(&self) -> Option<&str> {
        self.filter.asks_for(&|text| is_secret_file_name(text.trim_end_matches('*')))
    }

    /// Whether it takes a file of any name, directly beneath the directory.
    pub fn takes_any_name(&self, budget: &Budget) -> bool {
        let takes = |kind| {
            self.filter
                .test(&Entry { shown: "./any name", path: Path::new(""), kind, depth: 1, is_placeholder: true }, budget)
                != Some(false)
        };
        takes(FileKind::File) || takes(FileKind::Directory)
    }
}

impl Filter {
    pub fn name(text: &str, folds_case: bool, budget: &Budget) -> Self {
        Self::glob(text, Scope::Name, folds_case, budget)
    }

    pub fn path(text: &str, folds_case: bool, budget: &Budget) -> Self {
        Self::glob(text, Scope::Path, folds_case, budget)
    }

    pub fn path_matching(source: &str, budget: &Budget) -> Self {
        let regex = budget.spend(cost::PATTERN).then(|| line_regex(source)).flatten();
        regex.map_or(Self::UnknownSpecific, |regex| Self::PathMatches(Compiled(Rc::new(regex))))
    }

    /// At any depth, however the pattern is anchored.
    fn anywhere(text: &str, budget: &Budget) -> Self {
        let text = text.trim_start_matches("./").trim_start_matches('/').trim_start_matches("**/");
        Self::glob(text.trim_end_matches('/'), Scope::Tail, false, budget)
    }

    fn glob(text: &str, scope: Scope, folds_case: bool, budget: &Budget) -> Self {
        let mut text = if folds_case { text.to_lowercase() } else { text.into() }.replace(UNKNOWN_MARK, "?*?");
        if scope == Scope::Tail && text.contains('{') {
            text = text.replace('{', "@(").replace(',', "|").replace('}', ")");
        }
        Self::Glob { pattern: Rc::new(Pattern::new(&text, budget)), text: text.into(), scope, folds_case }
    }

    fn for_directories(self) -> Self {
        Self::Kind(FileKind::Directory).and(self)
    }

    pub fn negated(self) -> Self {
        Self::Not(Rc::new(self))
    }

    pub fn and(self, other: Self) -> Self {
        Self::All(Rc::new([self, other]))
    }

    pub fn or(self, other: Self) -> Self {
        Self::Any(Rc::new([self, other]))
    }

    /// `None` if it cannot be told.
    pub(crate) fn test(&self, entry: &Entry, budget: &Budget) -> Option<bool> {
        let combine = |filters: &[Self], decisive: bool| {
            let mut result = Some(!decisive);
            for filter in filters {
                match filter.test(entry, budget) {
                    Some(answer) if answer == decisive => return Some(decisive),
                    answer => result = answer.and(result),
                }
            }
            result
        };
        budget.spend(1).then_some(())?;
        match self {
            Self::Always => Some(true),
            Self::Never | Self::Empty => Some(false),
            Self::UnknownSpecific => entry.is_placeholder.then_some(false),
            Self::Unknown => None,
            Self::Contains(_) if entry.is_placeholder => Some(false),
            Self::Contains(source) => {
                let text = text::read(entry.path, CONTENT_BYTES).ok()?;
                budget.spend(cost::PATTERN + text.len() * (1 + source.len() / 16) / 4).then_some(())?;
                Some(line_regex(source)?.is_match(text.as_bytes()))
            }
            Self::PathMatches(Compiled(regex)) => {
                budget.spend(entry.shown.len() * (1 + regex.as_str().len() / 16) / 4).then_some(())?;
                Some(regex.is_match(entry.shown.as_bytes()))
            }
            // Among a repository's files there may be a large one.
            Self::LargerThan(_) if entry.is_placeholder => entry.path.as_os_str().is_empty().then_some(false),
            Self::LargerThan(bytes) => {
                budget.spend(cost::SYSTEM_CALL).then_some(())?;
                Some(entry.path.symlink_metadata().ok()?.len() > *bytes)
            }
            Self::Kind(kind) => Some(*kind == entry.kind),
            Self::Not(filter) => filter.test(entry, budget).map(|answer| !answer),
            Self::All(filters) => combine(filters, false),
            Self::Any(filters) => combine(filters, true),
            Self::Glob { pattern, scope, folds_case, .. } => {
                let folded = folds_case.then(|| entry.shown.to_lowercase());
                let path = folded.as_deref().unwrap_or(entry.shown);
                let mut tails = path.rmatch_indices('/').map(|(at, _)| &path[at + 1..]).chain([path]);
                Some(match scope {
                    Scope::Name => tails.next().is_some_and(|name| pattern.matches(name, budget)),
                    Scope::Path => pattern.matches(path, budget),
                    Scope::Anchored => {
                        tails.skip(entry.depth.saturating_sub(1)).take(2).any(|tail| pattern.matches(tail, budget))
                    }
                    Scope::Tail => tails.any(|tail| pattern.matches(tail, budget)),
                })
            }
        }
    }

    /// Whether everything that passes satisfies `accepts`, judging by the name patterns alone.
    fn implies(&self, accepts: &dyn Fn(&str) -> bool) -> bool {
        match self {
            Self::Never | Self::Empty | Self::Kind(FileKind::Link) => true,
            Self::Glob { text, .. } => accepts(text),
            Self::All(filters) => filters.iter().any(|filter| filter.implies(accepts)),
            Self::Any(filters) => filters.iter().all(|filter| filter.implies(accepts)),
            _ => false,
        }
    }

    /// Whether it asks for particular names, and looks at nothing but a file's name and kind.
    pub fn goes_by_name(&self) -> bool {
        self.implies(&|_| true) && !self.looks_at_files()
    }

    fn looks_at_files(&self) -> bool {
        match self {
            Self::Contains(_) | Self::LargerThan(_) => true,
            Self::Not(filter) => filter.looks_at_files(),
            Self::All(filters) | Self::Any(filters) => filters.iter().any(Self::looks_at_files),
            _ => false,
        }
    }

    /// Whether it takes only caches, bytecode and empty things. `build` or `dist` may be anything, outside a project.
    pub fn takes_only_caches(&self) -> bool {
        self.implies(&|name| is_build_output_name(name) && name.contains(['.', '_']))
    }

    /// A name pattern that the filter asks for and that satisfies `wanted`.
    fn asks_for(&self, wanted: &dyn Fn(&str) -> bool) -> Option<&str> {
        match self {
            Self::Glob { text, .. } => wanted(text).then_some(text),
            Self::All(filters) | Self::Any(filters) => filters.iter().find_map(|filter| filter.asks_for(wanted)),
            _ => None,
        }
    }
}
