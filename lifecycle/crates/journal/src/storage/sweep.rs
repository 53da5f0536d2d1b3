//! Removes what has expired, and then what is over the bound: first contents that are no only copy, then the oldest.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use palisade_system::draft;

use super::inventory::{self, Item, Kind};
use super::marks::{self, Marks};
use super::stamp::{self, Stamp};
use super::{Storage, excess, size};
use crate::feed::SESSIONS;
use crate::store::Objects;

const DAY: u64 = 24 * 3600;
pub(super) const MAX_AGE: Duration = Duration::from_secs(30 * DAY);
/// What is younger is never removed unasked.
const RECENT: Duration = Duration::from_secs(7 * DAY);
/// How long a live run may take from storing a content to logging it.
const LOGGING_TIME: Duration = Duration::from_secs(600);

const WHY_OVER: &str = ". History from the last 7 days is kept, since it may be the only copy of a file. To make \
     room: palisade storage prune";

/// The whole items that go.
pub(super) struct Plan {
    /// Those that were asked for.
    pub(super) chosen: Vec<Item>,
    /// Those that have to go as well, for the bound.
    pub(super) evicted: Vec<Item>,
    /// The room that the store takes now, and what it would take then.
    pub(super) before: u64,
    pub(super) after: u64,
}

/// Does nothing if another is at work.
pub fn run(storage: &Storage) -> Result<()> {
    let lock = stamp::lock_file(storage)?;
    if lock.try_lock().is_err() {
        return Ok(());
    }
    let (bound, mut notices) = (storage.bound(), Vec::new());
    let swept = begin(storage, &lock).and_then(|()| {
        let logs = inventory::owners(storage).into_iter().flat_map(|owner| inventory::logs(&owner));
        let is_expired = |item: &Item| !item.is_live && item.age() > MAX_AGE;
        notices.extend(remove(inventory::history(storage).into_iter().chain(logs).filter(is_expired)));
        let markers = inventory::owners(storage).into_iter().flat_map(|owner| inventory::unused_markers(&owner));
        markers.for_each(|path| drop(fs::remove_file(path)));
        let sessions = inventory::children(&storage.folder().join(SESSIONS));
        let is_old = |path: &PathBuf| inventory::measure(path).changed.elapsed().is_ok_and(|age| age > MAX_AGE);
        sessions.filter(is_old).for_each(|path| drop(fs::remove_file(path)));
        let total = collect(storage, &lock, bound)?;
        if bound.is_none_or(|bound| total <= bound) {
            return Ok(total);
        }
        let Plan { evicted, before, after, .. } = plan(storage, &|_| false, bound, RECENT)?;
        if evicted.is_empty() {
            return Ok(total);
        }
        notices.extend(remove(evicted));
        let freed = size(before.saturating_sub(after));
        notices.push(format!(
            "removed {freed} of the oldest history, all over 7 days old, to keep within journal.maxSize"
        ));
        collect(storage, &lock, bound)
    });
    let total = swept.unwrap_or_else(|error| {
        notices.push(format!("the undo history could not be pruned: {error:#}. See: palisade storage"));
        Marks::list(&storage.objects()).bytes()
    });
    notices.extend(bound.filter(|bound| total > *bound).map(|bound| excess(total, bound) + WHY_OVER));
    Stamp { total, bound }.write(storage, &notices)
}

/// From here on, growth counts toward the next sweep.
pub(super) fn begin(storage: &Storage, lock: &File) -> Result<()> {
    Objects::forget_added(&storage.objects());
    Ok(lock.set_modified(SystemTime::now())?)
}

/// Returns a notice for each that could not be removed.
pub(super) fn remove(items: impl IntoIterator<Item = Item>) -> Vec<String> {
    let failure = |item: Item| Some(format!("cannot remove {}: {}", item.path.display(), item.remove().err()?));
    items.into_iter().filter_map(failure).collect()
}

/// Takes what `is_chosen`, and then, while the rest is over `bound`, the oldest that has reached `least_age`.
pub(super) fn plan(
    storage: &Storage,
    is_chosen: &dyn Fn(&Item) -> bool,
    bound: Option<u64>,
    least_age: Duration,
) -> Result<Plan> {
    let (all, mut marks) = (inventory::whole_history(storage)?, Marks::list(&storage.objects()));
    let before = marks.bytes() + all.iter().map(|item| item.bytes).sum::<u64>();
    let (chosen, kept): (Vec<_>, Vec<_>) = all.into_iter().partition(|item| !item.is_live && is_chosen(item));
    let bound = bound.unwrap_or(u64::MAX);
    marks.mark(&kept, before > bound)?;
    let (mut frees, mut spare) = (Vec::from_iter(kept.iter().map(|item| item.bytes)), 0);
    let mut after: u64 = frees.iter().sum();
    for mark in marks.0.iter().filter(|mark| mark.named_by > 0) {
        match mark.needed_by.checked_sub(1) {
            Some(place) => frees.get_mut(place as usize).into_iter().for_each(|bytes| *bytes += mark.bytes()),
            None => spare += mark.bytes(),
        }
        after += mark.bytes();
    }
    after -= spare.min(after.saturating_sub(bound));
    let mut evicted = Vec::new();
    for (item, bytes) in kept.into_iter().zip(frees).filter(|(item, _)| !item.is_live && item.age() >= least_age) {
        if after > bound {
            after -= bytes;
            evicted.push(item);
        }
    }
    Ok(Plan { chosen, evicted, before, after })
}

/// Removes the objects that no log names, and while the store is over `bound`, those that no run needs. Returns the
/// room that the store then takes.
pub(super) fn collect(storage: &Storage, lock: &File, bound: Option<u64>) -> Result<u64> {
    // By the file system's own clock, which lags the system's.
    lock.set_modified(SystemTime::now())?;
    let began = inventory::change_time(&lock.metadata()?);
    let (objects, items, bound) = (storage.objects(), inventory::whole_history(storage)?, bound.unwrap_or(u64::MAX));
    let has_live_run = items.iter().any(|item| item.kind == Kind::Run && item.is_live);
    let spared_from = if has_live_run { began - LOGGING_TIME } else { began };
    File::open(&objects).into_iter().for_each(draft::sweep);
    let mut marks = Marks::list(&objects);
    let mut total = marks.bytes() + items.iter().map(|item| item.bytes).sum::<u64>();
    marks.mark(&items, total > bound)?;
    for takes_named in [false, true] {
        if takes_named && total <= bound {
            break;
        }
        for (key, path, metadata) in marks::stored(&objects) {
            let Some(mark) = marks.get(key) else { continue };
            let can_go = mark.named_by == 0 || (takes_named && mark.needed_by == 0 && total > bound);
            if can_go && inventory::change_time(&metadata) < spared_from {
                fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
                total = total.saturating_sub(mark.bytes());
            }
        }
    }
    Ok(total)
}
