//! How the settings of several files combine.

use std::collections::HashSet;
use std::hash::Hash;

/// Settings that combine with those of another file.
pub trait Layer: Default {
    /// Applies a trusted layer: its values win, and its lists are added.
    fn overlay(&mut self, later: Self);

    /// Applies only what makes things stricter, and names the fields that it left out.
    fn tighten(&mut self, project: Self) -> Vec<String>;
}

/// Adds what `list` does not hold yet.
pub(crate) fn add_new<T: Eq + Hash>(list: &mut Vec<T>, more: Vec<T>) {
    let mut seen: HashSet<&T> = list.iter().collect();
    let is_new: Vec<bool> = more.iter().map(|item| seen.insert(item)).collect();
    list.extend(more.into_iter().zip(is_new).filter_map(|(item, is_new)| is_new.then_some(item)));
}

/// Whether `asked` holds anything that `granted` does not.
pub(crate) fn adds_to<T: Eq + Hash>(granted: &[T], asked: &[T]) -> bool {
    let granted: HashSet<&T> = granted.iter().collect();
    asked.iter().any(|item| !granted.contains(item))
}
