//! What follows from a file being the same under another name, or at another time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::log::{Log, Span};
use super::{Journal, Recorded, attributes, identity, is_linked};
use crate::store::{Digest, Identity, Origin, State};

/// Fills in the contents that the log has in another record. Gives, for a file that only had its time set, the
/// identity that it ended with.
///
/// The content of a file is saved before it changes or goes. So until then it is the same, wherever the file moves.
pub(super) fn fill_contents(log: &mut Log) -> HashMap<Identity, Identity> {
    struct Next {
        identity: Identity,
        is_runs_doing: bool,
        content: Option<Digest>,
        last: Identity,
    }
    let mut states = Vec::new();
    for span in log.paths.values_mut().flatten() {
        states.push((span.begun, false, &mut span.before));
        states.extend(span.after.as_mut().map(|after| (span.ended, true, after)));
    }
    states.retain(|(.., state)| matches!(state, State::File { .. }));
    states.sort_by_key(|&(place, is_after, _)| Reverse((place, is_after)));
    let (mut next, mut aliases) = (HashMap::<u64, Next>::new(), HashMap::new());
    for (_, is_after, state) in &mut states {
        let State::File { identity, content, .. } = state else { continue };
        let is_same = |it: &&Next| it.identity == *identity || it.is_runs_doing && it.identity.size == identity.size;
        let same = next.get(&identity.inode).filter(is_same).filter(|_| content.is_none());
        let last = same.map_or(*identity, |same| same.last);
        *content = content.or(same.and_then(|same| same.content));
        if content.is_none() && last != *identity {
            aliases.insert(*identity, last);
        }
        next.insert(identity.inode, Next { identity: *identity, is_runs_doing: *is_after, content: *content, last });
    }
    aliases
}

/// The names that the log does not have, of files that it says have other hard links. Each with what the run left.
pub(super) fn other_names(log: &Log, journal: &Journal, run: &str) -> BTreeMap<PathBuf, State> {
    // A link that the run made is in the log.
    let first = log.paths.values().filter_map(|spans| spans.first()).filter(|span| is_linked(&span.before));
    let linked = first.chain(log.paths.values().flatten().filter(|span| is_in_place(span)));
    let inodes: HashSet<u64> = linked.filter_map(|span| Some(identity(&span.before)?.inode)).collect();
    let (mut names, files) = (BTreeMap::new(), &journal.files);
    if inodes.is_empty() {
        return names;
    }
    files.walk(Path::new(""), |entry| {
        if inodes.contains(&entry.inode) {
            names.extend(files.state(&entry.name).ok().map(|state| (entry.name, state)));
        }
    });
    // An earlier undo may have given such a name a new inode.
    let is_its_undo = |it: &&Recorded| it.untrusted.is_none() && it.run.info.origin == Origin::Undo { run: run.into() };
    for undo in journal.runs.iter().filter(is_its_undo) {
        let paths = Log::read(undo, files).unwrap_or_default().paths.into_iter();
        let found = paths.filter_map(|(name, spans)| Some((name, spans.into_iter().next()?.before)));
        names.extend(found.filter(|(_, state)| identity(state).is_some_and(|it| inodes.contains(&it.inode))));
    }
    names.retain(|name, _| !log.paths.contains_key(name));
    names
}

fn is_in_place(span: &Span) -> bool {
    let inode = |state: &State| identity(state).map(|identity| identity.inode);
    is_linked(&span.before) && span.after.as_ref().is_some_and(|after| inode(after) == inode(&span.before))
}

fn is_unchanged(one: &State, other: &State) -> bool {
    let is_rewritten = one.content().zip(other.content()).is_some_and(|(one, other)| one != other);
    let rest = |state| attributes(state).map(|it| (it.mode, it.group, &it.extended));
    identity(one) == identity(other) && rest(one) == rest(other) && !is_rewritten
}

/// A change through one hard link is a change of all the others. Gives each of them its spans.
pub(super) fn share_between_links(log: &mut Log, others: &BTreeMap<PathBuf, State>) {
    let mut shared = HashMap::<u64, Vec<Span>>::new();
    for span in log.paths.values().flatten().filter(|span| is_in_place(span)) {
        shared.entry(identity(&span.before).map_or(0, |it| it.inode)).or_default().push(span.clone());
    }
    if shared.is_empty() {
        return;
    }
    shared.values_mut().for_each(|spans| spans.sort_by_key(|span| span.begun));
    let of = |state: &State| identity(state).and_then(|it| shared.get(&it.inode)).map_or(&[][..], Vec::as_slice);
    // An inode's number is given out again, so the spans have to meet the state that the name is known to have had.
    let leading_to = |state: &State, place: usize| {
        let (mut spans, mut reached, all) = (Vec::new(), state, of(state));
        for span in all[..all.partition_point(|span| span.begun < place)].iter().rev() {
            let meets = span.ended > place || span.after.as_ref().and_then(identity) == identity(reached);
            if meets && !is_unchanged(&span.before, reached) {
                spans.push(Span { after: Some(reached.clone()), ..span.clone() });
                reached = &span.before;
            }
        }
        spans.reverse();
        spans
    };
    for spans in log.paths.values_mut() {
        let mut all = spans.first().map(|first| leading_to(&first.before, first.begun)).unwrap_or_default();
        let mut own = std::mem::take(spans).into_iter().peekable();
        while let Some(span) = own.next() {
            let until = own.peek().map_or(usize::MAX, |next| next.begun);
            all.push(span.clone());
            let Some(mut reached) = span.after.clone() else { continue };
            if own.peek().is_some_and(|next| is_unchanged(&next.before, &reached)) {
                continue;
            }
            let others = of(&reached);
            let earlier = &others[..others.partition_point(|other| other.begun < until)];
            let first = earlier.iter().rposition(|other| other.ended <= span.ended).map_or(0, |last| last + 1);
            for other in &earlier[first..] {
                // What is still open when this name's next span begins has got as far as that span's `before`.
                let next = own.peek().filter(|_| other.ended > until).map(|next| &next.before);
                let after = next.cloned().or_else(|| other.after.clone());
                let Some(after) = after.filter(|after| !is_unchanged(after, &reached)) else { continue };
                let before = if other.begun < span.ended { reached } else { other.before.clone() };
                all.push(Span { before, after: Some(after.clone()), ..other.clone() });
                reached = after;
            }
        }
        *spans = all;
    }
    for (name, left) in others {
        let spans = leading_to(left, usize::MAX);
        if !spans.is_empty() {
            log.paths.insert(name.clone(), spans);
        }
    }
}
