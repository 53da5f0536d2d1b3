//! Plans for references that are kept in files: branches, tags, `HEAD`, the stash and their reflogs.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::history::{History, Stretch, identity};
use crate::repository::references::{self, Move, PACKED, Packed, STASH, Value, describe, describe_value};
use crate::repository::{Part, Repository, reflog};
use crate::undo::plan::{Action, Planner};

/// Returns whether the operator has moved on from what the run left checked out.
pub(super) fn plan(planner: &mut Planner, repository: &Repository, kept: &mut BTreeSet<PathBuf>) -> io::Result<bool> {
    let (history, folder) = (planner.history, repository.folder);
    let mut packed = Packed::present(repository, history)?;
    let present = |name: &Path| Ok::<_, io::Error>(references::loose(repository, name, history)?.or(packed.get(name)));
    let stash_log = Path::new("logs").join(STASH);
    let has_stash_log = !repository.stretches(&stash_log).is_empty();
    let mut wanted = Vec::new();
    for change in references::moves(repository, history)?.into_iter().filter(|it| !has_stash_log || it.name != *STASH) {
        let now = present(&change.name)?;
        if now == change.after && (change.before.is_some() || !is_in_use(repository, &change.name, history)) {
            announce(planner, repository, &change);
            wanted.push((change.name, change.before));
        } else if now != change.before {
            announce_kept(planner, repository, &change);
            kept.insert(folder.join(&change.name));
        }
    }
    let has_moved_on = plan_head(planner, repository, kept)?;
    for (name, stretches) in repository.changes.iter().filter(|(name, _)| repository.part(name) == Part::Reflog) {
        let logged = name.strip_prefix(folder.join("logs")).unwrap_or(name);
        let is_file = |it: &Stretch| identity(it.before).or(it.after.and_then(identity)).is_some();
        if !stretches.iter().any(is_file) || kept.contains(&folder.join(logged)) || has_moved_on && logged == "HEAD" {
            continue;
        }
        let (old, new) = plan_reflog(planner, name, stretches)?;
        if logged == STASH {
            for (action, one, other) in [(Action::Restore, &new, &old), (Action::Remove, &old, &new)] {
                for entry in reflog::only_in(one, other) {
                    planner.say(action, format!("{}stash", repository.label()), Some(reflog::message(entry)));
                }
            }
            wanted.extend((reflog::tip(&new) != present(logged)?).then(|| (logged.to_owned(), reflog::tip(&new))));
        }
    }
    // Those that go come first, since one may be in the way of another's folder.
    wanted.sort_by_key(|(_, value)| value.is_some());
    let mut is_repacked = packed.is_damaged && !repository.stretches(PACKED).is_empty();
    for (name, value) in wanted {
        is_repacked |= value.is_none() && packed.remove(&name);
        if value.is_some() && packed.clashes_with(&name) {
            planner.keep_because(&folder.join(&name), "a newer reference has a conflicting name");
            continue;
        }
        let own_file = value.filter(|value| packed.get(&name).as_ref() != Some(value));
        if own_file.is_some() || references::loose(repository, &name, history)?.is_some() {
            planner.set(&folder.join(&name), own_file.map(|value| [&value[..], b"\n"].concat()))?;
        }
    }
    if is_repacked {
        planner.set(&folder.join(PACKED), Some(packed.to_bytes()).filter(|content| !content.is_empty()))?;
    }
    Ok(has_moved_on)
}

pub(super) fn announce(planner: &mut Planner, repository: &Repository, Move { name, before, after }: &Move) {
    let (action, detail) = match before {
        Some(_) => (Action::Restore, format!("to {}", describe_value(before))),
        None => (Action::Remove, format!("at {}", describe_value(after))),
    };
    planner.say(action, format!("{}{}", repository.label(), describe(name)), Some(detail));
}

pub(super) fn announce_kept(planner: &mut Planner, repository: &Repository, Move { name, before, .. }: &Move) {
    let detail = before.as_ref().map(|_| format!("before the run it was at {}", describe_value(before)));
    planner.say(Action::KeepNewer, format!("{}{}", repository.label(), describe(name)), detail);
    // Which files hold it can change, so naming the run again has to look at them all.
    planner.plan.kept.entry(repository.folder.to_owned()).or_default();
}

pub(super) fn branch_of(head: &Value) -> Option<&Path> {
    Some(Path::new(OsStr::from_bytes(head.as_ref()?.strip_prefix(b"ref: ")?)))
}

/// Whether somebody else has checked out a branch that the run made.
fn is_in_use(repository: &Repository, branch: &Path, history: &History) -> bool {
    let linked = history.files().list(&repository.folder.join("worktrees")).unwrap_or_default();
    linked.into_iter().map(|entry| entry.name).chain([repository.folder.to_owned()]).any(|folder| {
        let head = folder.join("HEAD");
        let now = history.files().read(&head).ok().flatten().map(|content| content.trim_ascii_end().to_vec());
        let last = history.log.paths.get(&head).and_then(|spans| spans.last()?.after.as_ref());
        let is_runs_doing = last.is_some_and(|left| references::value_of(left, history).is_ok_and(|left| left == now));
        // The run made the first commit, on a branch that HEAD already named.
        let first_log = history.log.paths.get(&folder.join("logs/HEAD")).and_then(|spans| spans.first());
        let was_unborn = first_log.is_some_and(|span| identity(&span.before).is_none());
        branch_of(&now) == Some(branch) && !is_runs_doing && !was_unborn
    })
}

/// Returns whether the operator has moved on from what the run left checked out.
fn plan_head(planner: &mut Planner, repository: &Repository, kept: &BTreeSet<PathBuf>) -> io::Result<bool> {
    let (history, folder, name) = (planner.history, repository.folder, Path::new("HEAD"));
    let now = references::loose(repository, name, history)?;
    let is_on_kept =
        branch_of(&now).is_some_and(|branch| folder.ancestors().take(3).any(|it| kept.contains(&it.join(branch))));
    let Some(last) = repository.stretches(name).last() else { return Ok(is_on_kept) };
    let (before, after) = (last.before, last.after.unwrap_or(last.before));
    let change = Move {
        name: name.into(),
        before: references::value_of(before, history)?,
        after: references::value_of(after, history)?,
    };
    if now == change.before {
        return Ok(is_on_kept);
    }
    let has_committed = match repository.stretches("logs/HEAD").last().and_then(|last| last.after) {
        Some(left) => {
            let log = history.files().read(&folder.join("logs/HEAD"))?.unwrap_or_default();
            reflog::only_in(&log, &history.read(left)?).into_iter().any(reflog::is_move)
        }
        None => false,
    };
    if is_on_kept || has_committed || now != change.after {
        announce_kept(planner, repository, &change);
        return Ok(true);
    }
    announce(planner, repository, &change);
    planner.take_back(&folder.join(name), std::slice::from_ref(last), true);
    Ok(false)
}

/// Gives what it holds, and what it will hold.
fn plan_reflog(planner: &mut Planner, name: &Path, stretches: &[Stretch]) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let history = planner.history;
    let present = history.files().read(name)?.unwrap_or_default();
    let mut wanted = present.clone();
    for stretch in stretches.iter().rev() {
        let (before, after) = (history.read(stretch.before)?, history.read(stretch.after.unwrap_or(stretch.before))?);
        wanted = if wanted == after { before } else { reflog::revert(&wanted, &before, &after) };
    }
    let was_there = stretches.first().is_some_and(|first| identity(first.before).is_some());
    if wanted != present {
        planner.set(name, Some(wanted.clone()).filter(|content| was_there || !content.is_empty()))?;
    }
    Ok((present, wanted))
}
