//! What a run changed, without what anybody else did before, meanwhile or since.

mod binary;
mod git;
mod patch;

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;

pub use self::binary::BinaryPatches;
pub use self::patch::{Body, LineKind, hunks, quoted};
use crate::history::{History, Journal, Selection, Stretch, Surroundings, identity, size};
use crate::repository;
use crate::store::State;

pub struct Diff<'a> {
    /// In the order of their names. A path has several if somebody else's edits between them cannot be taken out.
    pub files: Vec<FileChange<'a>>,
    /// What happened in repositories, a line each.
    pub git: Vec<String>,
    /// Git's settings and hooks, which are text, but no part of a patch.
    pub settings: Vec<FileChange<'a>>,
    /// Paths whose change cannot be shown, each with the reason.
    pub unknown: Vec<(&'a Path, &'static str)>,
    pub held: Vec<&'a Path>,
}

pub struct FileChange<'a> {
    pub name: &'a Path,
    /// Where it was, if the run moved it.
    pub old_name: Option<&'a Path>,
    pub before: State,
    pub after: State,
}

/// The latest run that has something to show. The runs of `undo` are left out.
pub fn latest<'a>(
    journal: &'a Journal,
    selection: &Selection,
    surroundings: Surroundings<'a>,
) -> Result<Option<History<'a>>> {
    for recorded in journal.runs.iter().filter(|recorded| !recorded.is_undo()) {
        let history = match History::of(journal, recorded, surroundings) {
            Err(_) if recorded.untrusted.is_some() => continue,
            history => history?,
        };
        if !Diff::of(&history, selection).is_empty() {
            return Ok(Some(history));
        }
    }
    Ok(None)
}

impl<'a> Diff<'a> {
    pub fn of(history: &'a History, selection: &'a Selection) -> Self {
        let mut changes = history.changes(selection, &|_, _| false);
        let straddling = history.indivisible(selection).map(|name| (name, "it was saved only once, before that step"));
        let (unknown, held) = (straddling.collect(), history.held(selection));
        let mut diff = Self { files: Vec::new(), git: Vec::new(), settings: Vec::new(), unknown, held };
        for repository in repository::take_from(&mut changes, history) {
            git::summarise(&mut diff, &repository, history);
        }
        for (name, stretches) in changes {
            if stretches.iter().any(|stretch| stretch.after.is_none()) {
                diff.unknown.push((name, "the log does not say what the run left, and it has changed since"));
            }
            // Git refuses a whole patch that names a `.git`, such as the pointer in a new worktree.
            let list = if name.ends_with(".git") { &mut diff.settings } else { &mut diff.files };
            list.extend(net_changes(name, &stretches, history));
        }
        diff.find_renames(history);
        diff
    }

    pub fn is_empty(&self) -> bool {
        self.files.len() + self.git.len() + self.settings.len() + self.unknown.len() + self.held.len() == 0
    }

    /// Joins a file that went with one that came, if that is the same file or holds the same.
    fn find_renames(&mut self, history: &History) {
        let is_file_to_absent = |from: &State, to: &State| identity(from).is_some() && *to == State::Absent;
        let (mut by_identity, mut by_content) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (index, gone) in
            self.files.iter().enumerate().rev().filter(|(_, it)| is_file_to_absent(&it.before, &it.after))
        {
            let as_it_left = history.log.paths.get(gone.name).and_then(|spans| spans.last()).map(|span| &span.before);
            let identities = as_it_left.into_iter().chain([&gone.before]).filter_map(|it| history.last_identity(it));
            by_identity.extend(identities.map(|identity| (identity, index)));
            if let Some(digest) = gone.before.content().filter(|_| size(&gone.before) > 0) {
                by_content.entry(digest).or_default().push(index);
            }
        }
        let mut is_joined = vec![false; self.files.len()];
        for index in 0..self.files.len() {
            let came = &self.files[index];
            if !is_file_to_absent(&came.after, &came.before) {
                continue;
            }
            let spans = history.log.paths.get(came.name).into_iter().flatten();
            let mut same =
                spans.filter_map(|span| by_identity.get(&history.last_identity(span.after.as_ref()?)?).copied());
            let mut equal = std::iter::from_fn(|| by_content.get_mut(&came.after.content()?)?.pop());
            let is_free = |gone: &usize| !is_joined[*gone];
            if let Some(gone) = same.find(is_free).or_else(|| equal.find(is_free)) {
                is_joined[gone] = true;
                let (old_name, before) = (Some(self.files[gone].name), self.files[gone].before.clone());
                (self.files[index].old_name, self.files[index].before) = (old_name, before);
            }
        }
        let mut is_joined = is_joined.into_iter();
        self.files.retain(|_| is_joined.next() == Some(false));
    }
}

/// One change where somebody else's edits between the stretches can be merged into its old side.
fn net_changes<'a>(name: &'a Path, stretches: &[Stretch], history: &History) -> Vec<FileChange<'a>> {
    let mut changes = Vec::<FileChange>::new();
    for (before, after) in stretches.iter().rev().filter_map(|stretch| Some((stretch.before, stretch.after?))) {
        match changes.last_mut().and_then(|later| Some((history.merge(after, before, &later.before)?, later))) {
            Some((merged, later)) => later.before = merged,
            None => changes.push(FileChange { name, old_name: None, before: before.clone(), after: after.clone() }),
        }
    }
    changes.retain(|change| !history.is_alike(&change.before, &change.after));
    // As in git, a change of kind is a removal and an addition.
    let split = |it: FileChange<'a>| {
        let is_one_kind = std::mem::discriminant(&it.before) == std::mem::discriminant(&it.after);
        if is_one_kind || [&it.before, &it.after].contains(&&State::Absent) {
            return vec![it];
        }
        let gone = FileChange { name, old_name: None, before: it.before, after: State::Absent };
        vec![gone, FileChange { before: State::Absent, ..it }]
    };
    changes.into_iter().rev().flat_map(split).collect()
}
