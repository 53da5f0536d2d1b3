//! Makes a plan agree with itself: a folder goes only if it ends up empty, and nothing comes back without its folders.

use std::ops::Bound;
use std::path::{Path, PathBuf};

use super::plan::{Change, Method, Planner, plain};
use crate::history::is_folder;
use crate::store::State;

pub(super) fn settle(planner: &mut Planner) {
    let changes = planner.plan.changes.iter();
    let going = changes.filter(|(_, change)| is_folder(&change.present) && !is_folder(&change.wanted));
    for name in Vec::from_iter(going.map(|(name, _)| name.clone())).iter().rev() {
        keep_unless_emptied(planner, name);
    }
    let coming = planner.plan.changes.iter().filter(|(_, change)| change.present == State::Absent);
    let mut last_sound = PathBuf::new();
    for name in Vec::from_iter(coming.map(|(name, _)| name.clone())) {
        let folder = name.parent().unwrap_or(&name);
        if folder == last_sound {
            continue;
        }
        match provide(planner, folder) {
            Ok(()) => folder.clone_into(&mut last_sound),
            Err(blocker) => planner.keep_because(&name, format!("{} is no longer a folder", blocker.to_string_lossy())),
        }
    }
}

fn keep_unless_emptied(planner: &mut Planner, folder: &Path) {
    let (changes, kept) = (&planner.plan.changes, &planner.plan.kept);
    let is_going = |name: &Path| changes.get(name).is_some_and(|change| change.wanted == State::Absent);
    let beneath = changes.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
    let is_needed = beneath.take_while(|(name, _)| name.starts_with(folder)).any(|(_, it)| it.wanted != State::Absent);
    // One that cannot be listed is tried, and stays if it turns out to hold something.
    let entries = planner.history.files().list(folder).unwrap_or_default();
    let staying = Vec::from_iter(entries.iter().filter(|entry| !is_going(&entry.name)));
    if staying.is_empty() && !is_needed {
        return;
    }
    let is_explained = staying.iter().all(|entry| kept.contains_key(&entry.name));
    if changes.get(folder).is_some_and(|change| change.wanted == State::Absent && (change.is_quiet || is_explained)) {
        planner.plan.changes.remove(folder);
        planner.plan.kept.insert(folder.to_owned(), None);
    } else {
        planner.keep_because(folder, "it holds files that this undo does not remove");
    }
}

/// Plans whatever is missing of `folder`, or gives what stands in its way.
fn provide<'a>(planner: &mut Planner, folder: &'a Path) -> Result<(), &'a Path> {
    let history = planner.history;
    let Some(parent) = folder.parent() else { return Ok(()) };
    if folder == ".git" && history.files().roots.outside_git_directory.is_some() {
        return Ok(());
    }
    let planned = planner.plan.changes.get(folder);
    let present = planned.map_or_else(|| history.present(folder), |change| Ok(change.present.clone()));
    // Beneath a folder that cannot be entered, what the run did not touch is still there.
    let Ok(present) = present else { return Ok(()) };
    match planned.map_or(&present, |change| &change.wanted) {
        State::Directory(_) => return Ok(()),
        State::Absent => provide(planner, parent)?,
        _ => return Err(folder),
    }
    let mut earlier = history.log.paths.get(folder).into_iter().flatten().map(|span| &span.before);
    let known = earlier.find(|state| is_folder(state) && history.recorded.untrusted.is_none());
    let wanted = known.cloned().unwrap_or(State::Directory(plain(0o755)));
    let change = Change { present, wanted, method: Method::Replace, is_merge: false, is_quiet: true };
    planner.plan.changes.insert(folder.to_owned(), change);
    Ok(())
}
