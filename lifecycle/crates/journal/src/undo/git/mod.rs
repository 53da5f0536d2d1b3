//! Plans for repositories, so that whatever the operator has done in one since stays whole.

mod references;
mod reftable;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use palisade_system::display;

use super::plan::{Action, Plan, Planner};
use crate::history::{History, Stretch, identity};
use crate::repository::index::{Indexes, differing, stage_the_same};
use crate::repository::{Part, Repository};
use crate::store::State;

const LOCKED: [&str; 6] = ["index", "HEAD", "config", "packed-refs", "shallow", "reftable/tables.list"];

pub(super) fn plan(planner: &mut Planner, repositories: &[Repository]) {
    // References that stay, each as its repository's folder joined with its name.
    let mut kept = BTreeSet::new();
    // Whether a moved repository goes back depends on what has happened at its new place.
    let (new, others): (Vec<_>, Vec<_>) = repositories.iter().partition(|repository| repository.is_new());
    let head = |repository: &Repository, is_new| {
        let stretches = repository.stretches("HEAD");
        identity(if is_new { stretches.last()?.after? } else { stretches.first()?.before })
    };
    for repository in new.iter().chain(&others) {
        let is_its_new_place = |it: &&&Repository| {
            repository.is_removed() && head(it, true).is_some_and(|it| Some(it) == head(repository, false))
        };
        if new.iter().find(is_its_new_place).is_some_and(|it| planner.plan.kept.contains_key(it.folder)) {
            leave_whole(planner, repository.folder);
            continue;
        }
        let (folder, said) = (repository.folder, planner.plan.items.len());
        planner.plan.repositories.push(folder.to_owned());
        let planned = if repository.is_new() {
            remove_whole(planner, repository);
            Ok(())
        } else if repository.is_removed() && !planner.history.files().exists(&folder.join("HEAD")) {
            by_bytes(planner, repository, |_| true);
            planner.say(Action::Restore, format!("the repository {}", folder.to_string_lossy()), None);
            Ok(())
        } else {
            by_meaning(planner, repository, &mut kept)
        };
        if let Err(error) = planned {
            // Half of it would leave references that disagree with the index. Objects can do no harm.
            planner.plan.items.truncate(said);
            planner.plan.changes.retain(|name, _| !name.starts_with(folder) || repository.part(name) == Part::Object);
            planner.keep_because(folder, format!("its references or its index cannot be read: {error}"));
        }
        let changes = planner.plan.changes.range(folder.to_owned()..).take_while(|(name, _)| name.starts_with(folder));
        let own = Vec::from_iter(
            changes.filter(|(_, change)| change.is_quiet).map(|(name, it)| (name, identity(&it.wanted))),
        );
        let objects = own.iter().filter(|(name, file)| file.is_some() && repository.part(name) == Part::Object).count();
        let is_unsaid = !own.is_empty() && planner.plan.items.len() == said;
        if objects > 0 && !repository.is_removed() {
            let files = if objects == 1 { "file" } else { "files" };
            planner.say(Action::Restore, format!("{}{objects} {files} of git's objects", repository.label()), None);
        } else if is_unsaid {
            planner.say(Action::Restore, format!("{}git's notes and logs", repository.label()), None);
        }
    }
}

fn by_bytes(planner: &mut Planner, repository: &Repository, is_meant: impl Fn(Part) -> bool) {
    for (name, stretches) in &repository.changes {
        let part = repository.part(name);
        let (Some(first), Some(last)) = (stretches.first(), stretches.last()) else { continue };
        let is_left = match part {
            // Later commits may need what the run added. Git also sets the time of an object that it meets again.
            Part::Object => {
                *first.before == State::Absent
                    || last.after.is_some_and(|it| planner.history.is_alike(first.before, it))
            }
            Part::Lock => *first.before != State::Absent,
            _ => false,
        };
        let is_file = identity(first.before).or(last.after.and_then(identity)).is_some();
        if !is_left && (is_meant(part) || !is_file) {
            planner.take_back(name, stretches, part != Part::Setting || repository.is_removed());
        }
    }
}

/// A repository that the run made goes only if nobody has worked in it since. Otherwise its work tree stays too.
fn remove_whole(planner: &mut Planner, repository: &Repository) {
    let (history, folder) = (planner.history, repository.folder);
    repository.changes.iter().for_each(|(name, stretches)| planner.take_back(name, stretches, true));
    let index = folder.join("index");
    if planner.plan.kept.contains_key(&index) && is_index_as_left(repository, history).unwrap_or(false) {
        planner.plan.kept.remove(&index);
        planner.set(&index, None).unwrap_or_else(|error| planner.keep_because(&index, error.to_string()));
    }
    let mut is_used = folder.ancestors().skip(1).any(|outer| planner.plan.kept.contains_key(outer))
        || repository.changes.keys().any(|name| planner.plan.kept.contains_key(*name));
    history.files().walk(folder, |entry| is_used |= !history.log.paths.contains_key(&entry.name));
    let subject = format!("the repository {}", folder.to_string_lossy());
    if !is_used {
        if repository.changes.keys().any(|name| planner.plan.changes.contains_key(*name)) {
            planner.say(Action::Remove, subject, None);
        }
        return;
    }
    leave_whole(planner, folder);
    planner.say(Action::KeepNewer, subject, Some("the run made or moved it, and it has been used since".into()));
}

/// Plans nothing for the repository in `folder`, nor for its work tree unless that is the project.
fn leave_whole(planner: &mut Planner, folder: &Path) {
    let history = planner.history;
    let pointer = history.files().roots.path_of(folder).and_then(|folder| palisade_project::worktree_pointer(&folder));
    let pointer = pointer.and_then(|pointer| history.files().roots.name_of(&pointer)).unwrap_or(folder.to_owned());
    let work_tree = pointer.parent().filter(|tree| *tree != "" && pointer.ends_with(".git")).unwrap_or(folder);
    planner.plan.changes.retain(|name, _| !name.starts_with(folder) && !name.starts_with(work_tree));
    planner.plan.kept.retain(|name, _| !name.starts_with(folder) && !name.starts_with(work_tree));
    planner.plan.kept.extend([folder, work_tree].map(|name| (name.to_owned(), None)));
}

fn is_index_as_left(repository: &Repository, history: &History) -> io::Result<bool> {
    let Some(left) = repository.stretches("index").last().and_then(|last| last.after) else { return Ok(false) };
    let indexes = Indexes::of(repository, history)?;
    let present = history.files().read(&repository.folder.join("index"))?.unwrap_or_default();
    Ok(indexes.entries(&present)? == indexes.entries(&history.read(left)?)?)
}

fn by_meaning(planner: &mut Planner, repository: &Repository, kept: &mut BTreeSet<PathBuf>) -> io::Result<()> {
    by_bytes(planner, repository, |part| matches!(part, Part::Object | Part::Lock | Part::Setting | Part::Note));
    let has_moved_on = match repository.changes.keys().any(|name| repository.part(name) == Part::Reftable) {
        true => reftable::plan(planner, repository)?,
        false => references::plan(planner, repository, kept)?,
    };
    let (name, stretches) = (repository.folder.join("index"), repository.stretches("index"));
    if !stretches.is_empty() && !plan_index(planner, repository, stretches, has_moved_on).unwrap_or(false) {
        // Git cannot read one of them, as after `echo > .git/index`.
        planner.take_back(&name, stretches, false);
    }
    Ok(())
}

/// Where the operator has committed since, the index belongs to that commit.
fn plan_index(
    planner: &mut Planner,
    repository: &Repository,
    stretches: &[Stretch],
    has_moved_on: bool,
) -> io::Result<bool> {
    let (history, name) = (planner.history, repository.folder.join("index"));
    let indexes = Indexes::of(repository, history)?;
    let content = history.files().read(&name)?;
    if content.as_ref().is_some_and(Vec::is_empty) {
        return Ok(false);
    }
    let content = content.unwrap_or_default();
    let present = indexes.entries(&content)?;
    let (mut wanted, mut is_newer, mut oldest) = (present.clone(), false, None);
    for stretch in stretches.iter().rev() {
        let old_content = history.read(stretch.before)?;
        let (before, after) =
            (indexes.entries(&old_content)?, stretch.after.map(|after| history.read(after)).transpose()?);
        let after = after.map_or_else(|| Ok(before.clone()), |after| indexes.entries(&after))?;
        for path in differing(&before, &after) {
            if stage_the_same(wanted.get(path), after.get(path)) {
                wanted.remove(path);
                wanted.extend(before.get(path).map(|lines| (path.to_vec(), lines.clone())));
            } else {
                is_newer |= !stage_the_same(wanted.get(path), before.get(path));
            }
        }
        oldest = Some((before, identity(stretch.before).map(|_| old_content)));
    }
    let subject = format!("{}the index", repository.label());
    if wanted != present && !has_moved_on {
        let content = match oldest {
            Some((entries, content)) if entries == wanted => content,
            _ => Some(indexes.edited(&content, &present, &wanted)?),
        };
        planner.set(&name, content)?;
        // Git trusts the file times in an index that is newer than they are. This one is as old as it was.
        if let Some((State::File { identity: new, .. }, old)) =
            planner.plan.changes.get_mut(&name).map(|change| &mut change.wanted).zip(identity(stretches[0].before))
        {
            new.modified = old.modified;
        }
        planner.say(if is_newer { Action::Merge } else { Action::Restore }, subject, None);
    } else if wanted != present || is_newer {
        planner.plan.kept.insert(name, None);
        planner.say(Action::KeepNewer, subject, None);
    }
    Ok(true)
}

/// Fails while git is at work on a repository that the plan changes. A lock that a dead run left goes with the rest.
pub(super) fn refuse_if_locked(plan: &Plan, history: &History) -> Result<()> {
    let is_live = history.recorded.is_live();
    for folder in &plan.repositories {
        let changed = plan.changes.range(folder.clone()..).take_while(|(name, _)| name.starts_with(folder));
        let changed = Vec::from_iter(changed.map(|(name, _)| name.clone()));
        let usual = LOCKED.iter().filter(|_| !changed.is_empty()).map(|name| folder.join(name));
        for lock in usual.chain(changed.iter().cloned()).map(|name| name.with_added_extension("lock")) {
            let is_left = !is_live && plan.changes.get(&lock).is_some_and(|change| change.wanted == State::Absent);
            if !is_left && history.files().exists(&lock) {
                let path = history.files().roots.path_of(&lock).unwrap_or(lock);
                let path = display::quoted(&display::path(Path::new(&path)));
                bail!(
                    "nothing was undone, as git holds the lock {path}. Let it finish, or if no git is running: rm {path}"
                );
            }
        }
    }
    Ok(())
}
