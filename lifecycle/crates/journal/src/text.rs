//! Compares and merges text, line by line.

use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput};

/// A larger file is neither shown nor merged.
pub(crate) const LIMIT: u64 = 64 << 20;

/// Git's own test.
pub(crate) fn is_binary(content: &[u8]) -> bool {
    content.iter().take(8000).any(|&byte| byte == 0)
}

/// Each with its line end.
pub(crate) fn lines(content: &[u8]) -> Vec<&[u8]> {
    content.split_inclusive(|&byte| byte == b'\n').collect()
}

/// Lines of the old text, and the lines of the new one that replace them.
pub(crate) struct Edit {
    pub(crate) old: Range<usize>,
    pub(crate) new: Range<usize>,
}

pub(crate) fn edits(old: &[u8], new: &[u8]) -> Vec<Edit> {
    let input = InternedInput::new(old, new);
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_lines(&input);
    let widen = |range: Range<u32>| range.start as usize..range.end as usize;
    diff.hunks().map(|hunk| Edit { old: widen(hunk.before), new: widen(hunk.after) }).collect()
}

/// `base` with the edits of both sides. `None` if they differ in the same or in neighbouring lines, as in git.
pub(crate) fn merge(base: &[u8], one: &[u8], other: &[u8]) -> Option<Vec<u8>> {
    if [base, one, other].into_iter().any(is_binary) {
        return None;
    }
    let mut all = Vec::new();
    for side in [one, other] {
        let lines = lines(side);
        all.extend(edits(base, side).into_iter().map(|edit| (edit.old, lines[edit.new].concat())));
    }
    all.sort_by_key(|(old, _)| (old.start, old.end));
    all.dedup();
    if all.windows(2).any(|pair| pair[0].0.end >= pair[1].0.start) {
        return None;
    }
    let (base, mut merged, mut next) = (lines(base), Vec::new(), 0);
    for (old, new) in all {
        merged.extend(base[next..old.start].concat());
        merged.extend(new);
        next = old.end;
    }
    merged.extend(base[next..].concat());
    Some(merged)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_edits_that_are_apart_or_equal_merge() {
        for (one, other, expected) in [
            ("A\nb\nc\n", "a\nb\nC\n", Some("A\nb\nC\n")),
            ("b\nc\n", "a\nb\nc\nd", Some("b\nc\nd")),
            ("A\nb\nc\n", "A\nb\nC\r\n", Some("A\nb\nC\r\n")),
            ("A\nb\nc\n", "a\nB\nc\n", None),
            ("a\nb\nc\nd\n", "a\nb\nc\ne\n", None),
            ("", "a\nB\nc\n", None),
            ("\0\nb\nc\n", "a\nb\nC\n", None),
        ] {
            let merged = merge(b"a\nb\nc\n", one.as_bytes(), other.as_bytes());
            assert_eq!(merged.as_deref(), expected.map(str::as_bytes), "{one:?} {other:?}");
        }
    }
}
