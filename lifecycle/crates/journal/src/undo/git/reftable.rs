//! Plans for references that are kept in tables.

use std::io;
use std::path::Path;

use super::references::{announce, announce_kept, branch_of};
use crate::repository::references::STASH;
use crate::repository::reftable::{self, LIST, Tables};
use crate::repository::{Part, Repository};
use crate::undo::plan::{Action, Planner};

/// Returns whether the operator has moved on from what the run left checked out.
pub(super) fn plan(planner: &mut Planner, repository: &Repository) -> io::Result<bool> {
    let (history, stretches) = (planner.history, repository.stretches(LIST));
    let list = history.examine(&repository.folder.join(LIST), &[])?;
    let tables = |state| Tables::at(state, repository, history);
    let Some((before, after)) = stretches.last().and_then(|last| Some((last.before, last.after?))) else {
        super::by_bytes(planner, repository, |part| matches!(part, Part::Reftable | Part::Head));
        return Ok(false);
    };
    if stretches.len() == 1 && history.is_same_content(&list, after) {
        // Nothing has been written since, so the old tables are exactly right, even where git cannot read the new.
        super::by_bytes(planner, repository, |part| matches!(part, Part::Reftable | Part::Head));
        let moves = tables(before).and_then(|before| reftable::moves(&before, &tables(after)?));
        moves.unwrap_or_default().iter().for_each(|change| announce(planner, repository, change));
        return Ok(false);
    }
    let (before, after, present) = (tables(before)?, tables(after)?, tables(&list)?);
    let (now, mut moves) = (present.values()?, reftable::moves(&before, &after)?);
    moves.retain(|it| it.name != *STASH && now.get(&it.name) != it.before.as_ref());
    let head = now.get(Path::new("HEAD")).cloned();
    let is_checked_out = |name: &Path| name == "HEAD" || Some(name) == branch_of(&head);
    let has_moved_on = moves.iter().any(|it| is_checked_out(&it.name) && now.get(&it.name) != it.after.as_ref());
    let is_head_moving = !has_moved_on && moves.iter().any(|it| it.name == *"HEAD");
    moves.sort_by_key(|it| it.before.is_some());
    let mut is_changed = false;
    for change in &moves {
        let is_in_use = is_checked_out(&change.name) && (has_moved_on || change.before.is_none() && !is_head_moving);
        if is_in_use || now.get(&change.name) != change.after.as_ref() {
            announce_kept(planner, repository, change);
        } else {
            present.set(&change.name, change.before.as_deref())?;
            announce(planner, repository, change);
            is_changed = true;
        }
    }
    let (old, left, stash) = (before.stash(), after.stash(), present.stash());
    let earlier = old.iter().filter(|entry| stash.contains(entry) || !left.contains(entry));
    let later = stash.iter().filter(|entry| !old.contains(entry) && !left.contains(entry));
    let wanted = Vec::from_iter(earlier.chain(later).cloned());
    if wanted != stash {
        present.set_stash(&wanted)?;
        planner.say(Action::Restore, format!("{}the stash", repository.label()), None);
        is_changed = true;
    }
    if is_changed {
        let (folder, files) = (repository.folder.join("reftable"), present.files()?);
        for line in crate::text::lines(&history.read(&list)?) {
            let table = String::from_utf8_lossy(line.trim_ascii()).into_owned();
            if !table.contains('/') && !files.iter().any(|(name, _)| *name == *table) {
                planner.set(&folder.join(table), None)?;
            }
        }
        files.into_iter().try_for_each(|(name, content)| planner.set(&folder.join(name), Some(content)))?;
    }
    Ok(has_moved_on)
}
