use std::collections::HashSet;
use std::hash::Hash;

pub(crate) fn extend_with_new<T: Clone + Eq + Hash>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) {
    let mut present: HashSet<T> = list.iter().cloned().collect();
    list.extend(items.into_iter().filter(|item| present.insert(item.clone())));
}
