//! Keeps masks out of git. Were one seen as a new file, `git add -A` would start to track the secret's name.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use palisade_project::masks::is_secret_name;

/// The operator's `own` ignore file, with the masks added. `candidates` are the secret-named files, masked or not.
pub(super) fn with_masks(own: &str, root: &Path, masks: &[PathBuf], candidates: &[PathBuf]) -> String {
    let masks = BTreeSet::from_iter(masks);
    let in_sight: BTreeSet<_> =
        candidates.iter().filter(|path| !masks.contains(path)).filter_map(|path| path.file_name()).collect();
    let (mut by_name, mut by_path) = (BTreeSet::new(), BTreeSet::new());
    for mask in masks.iter().filter(|mask| mask.starts_with(root)) {
        // A name holds when its folder is moved. It is not used where it would hide a file that is no mask.
        let name = mask.file_name().filter(|name| is_secret_name(mask) && !in_sight.contains(name));
        by_name.extend(name.map(|name| format!("{0}\n!{0}/\n", pattern(name.as_ref()))));
        // Every repository reads this file, each from its own top.
        let tops = mask.ancestors().skip(1).take_while(|folder| folder.starts_with(root));
        for top in tops.filter(|top| *top == root || top.join(".git").exists()) {
            let inner = mask.strip_prefix(top).ok().filter(|inner| top == root || !root.join(inner).exists());
            by_path.extend(inner.map(|inner| format!("/{}\n", pattern(inner))));
        }
    }
    format!("{}{own}\n{}", String::from_iter(by_name), String::from_iter(by_path))
}

fn pattern(path: &Path) -> String {
    let mut pattern = String::new();
    for byte in path.as_os_str().as_encoded_bytes() {
        match char::from(*byte) {
            special @ ('\\' | '*' | '?' | '[' | ' ' | '#' | '!') => pattern.extend(['\\', special]),
            plain if plain.is_ascii_graphic() => pattern.push(plain),
            _ => pattern.push('?'),
        }
    }
    pattern
}
