//! What one path should hold once a change to it is taken back.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::mem::discriminant;

use crate::history::{History, attributes, identity};
use crate::store::{Attributes, State};

pub(super) enum Reverted {
    Whole(State),
    /// With somebody else's edits in it.
    Merged(State),
    Conflict,
}

/// Takes the change from `before` to `after` out of `now`, and leaves whatever else has changed.
pub(super) fn revert(history: &History, now: &State, before: &State, after: &State) -> Reverted {
    let is_rewritten = !history.is_same_content(before, after);
    let time = |state| identity(state).map(|identity| identity.modified);
    let dress = |state: State| with_attributes(state, now, before, after);
    if history.is_same_content(now, after) && (is_rewritten || time(now) == time(after)) {
        Reverted::Whole(dress(before.clone()))
    } else if !is_rewritten || history.is_same_content(now, before) {
        Reverted::Whole(dress(now.clone()))
    } else {
        history.merge(after, now, before).map_or(Reverted::Conflict, |merged| Reverted::Merged(dress(merged)))
    }
}

/// Each attribute goes back only if the run changed it, and nobody has since.
fn with_attributes(mut state: State, now: &State, before: &State, after: &State) -> State {
    let of_kind = |other| attributes(other).filter(|_| discriminant(other) == discriminant(&state));
    let (Some(now), Some(before), Some(after)) = (of_kind(now), of_kind(before), of_kind(after)) else { return state };
    fn choose<T: PartialEq>(now: T, before: T, after: T) -> T {
        if now == after { before } else { now }
    }
    let value = |of: &Attributes, name: &CString| of.extended.iter().find(|it| it.0 == *name).map(|it| it.1.clone());
    let names = BTreeSet::from_iter([now, before, after].into_iter().flat_map(|it| &it.extended).map(|it| &it.0));
    let is_unchanged = now.extended == before.extended;
    let each =
        |name: &CString| Some((name.clone(), choose(value(now, name), value(before, name), value(after, name))?));
    let extended = if is_unchanged { now.extended.clone() } else { names.into_iter().filter_map(each).collect() };
    let (mode, group) = (choose(now.mode, before.mode, after.mode), choose(now.group, before.group, after.group));
    if let State::File { attributes, .. } | State::Directory(attributes) | State::Pipe(attributes) = &mut state {
        *attributes = Attributes { mode, group, extended, is_linked: attributes.is_linked };
    }
    state
}
