//! A match in text, and the marker that excuses one.

use std::ops::Range;

/// On a line, or on the one before it, this says that what looks like a credential is none.
const ALLOW_MARKER: &[u8] = b"palisade:allow";

/// Takes the place of a secret whose kind is not known.
pub(crate) const HIDDEN: &str = "[redacted]";

pub(crate) struct Found<'a> {
    pub(crate) span: Range<usize>,
    pub(crate) what: &'a str,
}

pub(crate) fn is_marked_allowed(text: &[u8], at: usize) -> bool {
    const REACH: usize = 512;
    let is_newline = |byte: &u8| *byte == b'\n';
    let before = text[at.saturating_sub(REACH)..at].rsplit(is_newline).take(2);
    let after = text[at..text.len().min(at + REACH)].split(is_newline).take(1);
    before.chain(after).any(|line| position(line, ALLOW_MARKER).is_some())
}

pub(crate) fn position(text: &[u8], wanted: &[u8]) -> Option<usize> {
    text.windows(wanted.len()).position(|window| window == wanted)
}
