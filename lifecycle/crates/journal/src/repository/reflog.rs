//! Reflogs by their entries. The stash is one of them.

use std::collections::HashSet;
use std::path::Path;

use super::Repository;
use super::references::Value;
use crate::history::History;
use crate::text::lines;

/// A line without its old value, which git rewrites when it drops the entry before.
fn entry(line: &[u8]) -> &[u8] {
    line.splitn(2, |&byte| byte == b' ').last().unwrap_or(line)
}

fn entries(log: &[u8]) -> HashSet<&[u8]> {
    lines(log).into_iter().map(entry).collect()
}

/// The lines of `log` that `other` lacks.
pub(crate) fn only_in<'a>(log: &'a [u8], other: &[u8]) -> Vec<&'a [u8]> {
    let other = entries(other);
    lines(log).into_iter().filter(|line| !other.contains(entry(line))).collect()
}

/// `present` without the entries that the run added, and with those that it dropped.
pub(crate) fn revert(present: &[u8], before: &[u8], after: &[u8]) -> Vec<u8> {
    let (now, old, left) = (entries(present), entries(before), entries(after));
    let earlier = lines(before).into_iter().filter(|line| now.contains(entry(line)) || !left.contains(entry(line)));
    let later = lines(present).into_iter().filter(|line| !old.contains(entry(line)) && !left.contains(entry(line)));
    earlier.chain(later).flatten().copied().collect()
}

fn field(line: &[u8], number: usize) -> Value {
    line.split(|&byte| byte == b' ').nth(number).filter(|id| id.iter().any(|&digit| digit != b'0')).map(Vec::from)
}

/// The value that the last entry gave.
pub(crate) fn tip(log: &[u8]) -> Value {
    field(lines(log).last()?, 1)
}

pub(crate) fn message(line: &[u8]) -> String {
    String::from_utf8_lossy(line.splitn(2, |&byte| byte == b'\t').nth(1).unwrap_or_default().trim_ascii()).into_owned()
}

/// What the reference was before the run first moved it, if its reflog says.
pub(super) fn value_before(repository: &Repository, name: &Path, history: &History) -> Option<Value> {
    let last = repository.stretches(Path::new("logs").join(name)).last()?;
    let (before, after) = (history.read(last.before).ok()?, history.read(last.after?).ok()?);
    // A renamed or copied branch brings another's reflog with it, which starts from nothing or from the wrong value.
    let added = only_in(&after, &before);
    let is_brought = added.iter().any(|line| message(line).starts_with("Branch: "));
    Some(field(added.first()?, 0).filter(|_| !is_brought))
}

/// Whether the entry gave another value than there was.
pub(crate) fn is_move(line: &[u8]) -> bool {
    field(line, 0) != field(line, 1)
}
