//! Git's own files among a run's changes, which mean something other than their bytes.

pub(crate) mod index;
pub(crate) mod references;
pub(crate) mod reflog;
pub(crate) mod reftable;
mod scratch;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use crate::history::{Changes, History, Stretch};
use crate::store::State;

/// The changes in one repository's folder, or in the folder that it keeps for a submodule or a linked worktree.
pub(crate) struct Repository<'a> {
    pub(crate) folder: &'a Path,
    pub(crate) changes: Changes<'a>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Part {
    /// Named for its content, and needed by whatever refers to it.
    Object,
    Reference,
    Reftable,
    Reflog,
    Index,
    Head,
    Lock,
    /// What a person edits.
    Setting,
    /// Git's notes to itself, such as `ORIG_HEAD` or the state of a rebase.
    Note,
}

/// Takes the changes to repositories out of `changes`.
pub(crate) fn take_from<'a>(changes: &mut Changes<'a>, history: &History) -> Vec<Repository<'a>> {
    let has = |folder: &Path, part: &str| {
        let name = folder.join(part);
        history.log.paths.contains_key(&name) || history.files().exists(&name)
    };
    let is_repository = |folder: &Path| {
        folder.ends_with(".git")
            || folder != ""
                && has(folder, "HEAD")
                && (has(folder, "commondir") || has(folder, "objects") && has(folder, "refs"))
    };
    let (mut known, mut found) = (HashMap::new(), BTreeMap::<_, Changes>::new());
    changes.retain(|name, stretches| {
        let is_folder = |it: &Stretch| it.after.into_iter().chain([it.before]).any(crate::history::is_folder);
        let mut folders = name.ancestors().skip(usize::from(!stretches.iter().any(is_folder)));
        let folder = folders.find(|folder| *known.entry(*folder).or_insert_with(|| is_repository(folder)));
        folder.map(|folder| found.entry(folder).or_default().insert(*name, std::mem::take(stretches))).is_none()
    });
    found.into_iter().map(|(folder, changes)| Repository { folder, changes }).collect()
}

/// Whether `name` is one of the files that hold the project's own references.
pub(crate) fn is_reference(name: &Path) -> bool {
    name.starts_with(".git/refs") || name == ".git/packed-refs"
}

/// As [`take_from`], for a log that is believed about references alone. They run nothing.
pub(crate) fn take_references<'a>(changes: &mut Changes<'a>) -> Vec<Repository<'a>> {
    let changes = Changes::from_iter(changes.extract_if(.., |name, _| is_reference(name)));
    Vec::from_iter((!changes.is_empty()).then_some(Repository { folder: ".git".as_ref(), changes }))
}

impl<'a> Repository<'a> {
    pub(crate) fn part(&self, name: &Path) -> Part {
        let within = name.strip_prefix(self.folder).unwrap_or(name);
        match within.iter().next().and_then(|first| first.to_str()).unwrap_or_default() {
            "hooks" => Part::Setting,
            _ if within.extension().is_some_and(|end| end == "lock") => Part::Lock,
            _ if within == "objects/info/alternates" => Part::Setting,
            _ if within == "info/refs" => Part::Note,
            _ if within.starts_with("lfs/objects") || within.starts_with("annex/objects") => Part::Object,
            "objects" => Part::Object,
            first if first.starts_with("sharedindex.") => Part::Object,
            "refs" | "packed-refs" => Part::Reference,
            "reftable" => Part::Reftable,
            "logs" => Part::Reflog,
            "index" => Part::Index,
            "HEAD" => Part::Head,
            "config" | "config.worktree" | "info" | "description" => Part::Setting,
            _ => Part::Note,
        }
    }

    pub(crate) fn stretches(&self, within: impl AsRef<Path>) -> &[Stretch<'a>] {
        self.changes.get(self.folder.join(within).as_path()).map_or(&[], Vec::as_slice)
    }

    /// Whether the run made it, or moved it here.
    pub(crate) fn is_new(&self) -> bool {
        self.stretches("HEAD").first().is_some_and(|first| *first.before == State::Absent)
    }

    /// Whether the run removed it, or moved it away.
    pub(crate) fn is_removed(&self) -> bool {
        self.stretches("HEAD").last().is_some_and(|last| last.after == Some(&State::Absent))
    }

    /// For the start of a line about it. The project's own repository needs no name.
    pub(crate) fn label(&self) -> String {
        if self.folder == ".git" { String::new() } else { format!("{}: ", self.folder.to_string_lossy()) }
    }
}
