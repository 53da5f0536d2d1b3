//! Finds misspelt names, which would otherwise be ignored silently.

use std::fs;
use std::path::{Path, PathBuf};

/// Whether `typed` is `meant` but for case, punctuation, and one letter that is wrong, missing, extra or swapped.
pub fn is_near(typed: &str, meant: &str) -> bool {
    let [typed, meant] = [typed, meant].map(|word| word.to_lowercase().replace(|c: char| !c.is_alphanumeric(), ""));
    typed.len().abs_diff(meant.len()) <= 3 && strsim::osa_distance(&typed, &meant) <= 1
}

/// A file beside `meant` whose name looks like a try at that one, as `Palisade.toml` or `palisade.toml.txt` does.
pub fn lookalike(meant: &Path) -> Option<PathBuf> {
    let wanted = meant.file_name()?.to_str()?;
    let names = fs::read_dir(meant.parent()?).ok()?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let mut names = Vec::from_iter(names.filter(|name| is_try_at(name, wanted)));
    // Where the file system ignores case, the other spelling is the file itself.
    let ignores_case = !names.iter().any(|name| name == wanted) && meant.exists();
    names.retain(|name| name != wanted && !(ignores_case && name.eq_ignore_ascii_case(wanted)));
    names.sort();
    names.into_iter().map(|name| meant.with_file_name(name)).find(|path| path.is_file())
}

/// Backups and files that were set aside have a digit or a sign in their names, or a longer ending.
fn is_try_at(name: &str, wanted: &str) -> bool {
    if name.len() + 2 < wanted.len() || name.len() > wanted.len() + 6 {
        return false;
    }
    let name = name.trim().to_ascii_lowercase();
    let name = name.strip_prefix('.').unwrap_or(&name);
    let is_plain = name.bytes().all(|byte| byte.is_ascii_lowercase() || b".-_".contains(&byte))
        && name.trim_matches(['.', '-', '_']) == name;
    // An editor that hides endings adds one of its own.
    let shorter =
        name.rsplit_once('.').filter(|(_, ending)| *ending == "txt" || wanted.ends_with(&format!(".{ending}")));
    is_plain && (is_near(name, wanted) || shorter.is_some_and(|(name, _)| is_near(name, wanted)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_are_told_from_other_files() {
        for slip in
            "Palisade.TOML .palisade.toml palisade.tml pallisade.toml palisade.toml.txt palisade.toml.toml".split(' ')
        {
            assert!(is_try_at(slip, "palisade.toml"), "{slip}");
        }
        for other in
            "palisade palisade.toml~ palisade.toml.bak _palisade.toml palisade2.toml palisade.yaml palisade.html"
                .split(' ')
        {
            assert!(!is_try_at(other, "palisade.toml"), "{other}");
        }
    }
}
