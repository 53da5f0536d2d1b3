//! Files that the run only moved, and that somebody has edited at their new names.
//!
//! Moving a file saves no copy of it. So it moves back as it is now, with those edits.

use std::collections::HashMap;
use std::path::Path;

use crate::history::{Changes, History, identity};
use crate::store::State;

pub(super) struct Edited<'a> {
    pub(super) from: &'a Path,
    pub(super) to: &'a Path,
    pub(super) present: State,
}

pub(super) fn find<'a>(changes: &Changes<'a>, history: &History) -> Vec<Edited<'a>> {
    let is_unsaved = |state: &&State| state.content().is_none();
    // Git refreshes an index when it only looks. Any other edit there means that the repository has been used.
    let is_meant = |name: &Path| name.ends_with("index") || !name.iter().any(|step| step == ".git");
    let arrivals = changes.iter().filter(|(name, _)| is_meant(name));
    let arrivals = arrivals.filter_map(|(name, it)| Some((identity(it.last()?.after.filter(is_unsaved)?)?, *name)));
    let mut arrivals = HashMap::<_, _>::from_iter(arrivals);
    let mut edited = Vec::new();
    for (from, stretches) in changes {
        let [only] = stretches[..] else { continue };
        let to = history.last_identity(only.before).and_then(|it| arrivals.remove(&it)).filter(|to| to != from);
        let Some(to) = to.filter(|_| is_unsaved(&only.before) && !history.has_content(only.before)) else { continue };
        let is_free =
            only.after.is_some_and(|left| history.present(from).is_ok_and(|now| history.is_same_content(&now, left)));
        let present =
            history.examine(to, &[]).ok().filter(|it| is_free && identity(it).is_some() && !history.is_off_limits(to));
        edited.extend(present.map(|present| Edited { from, to, present }));
    }
    edited
}

/// As if the run had moved the edited files.
pub(super) fn include<'a>(edited: &'a [Edited], changes: &mut Changes<'a>) {
    for Edited { from, to, present } in edited {
        if let Some(first) = changes.get_mut(from).and_then(|stretches| stretches.first_mut()) {
            first.before = present;
        }
        if let Some(last) = changes.get_mut(to).and_then(|stretches| stretches.last_mut()) {
            last.after = Some(present);
        }
    }
}
