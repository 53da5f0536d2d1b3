//! Text with unknown parts, and lists of words.

/// Marks a part of some text that cannot be worked out. It is NUL, which no shell string can hold.
pub const UNKNOWN_MARK: char = '\0';

/// `text` for people: unknown parts marked, and cut to a readable length.
pub fn for_display(text: &str) -> String {
    let cut = text.floor_char_boundary(160);
    text[..cut].replace(UNKNOWN_MARK, "…") + if cut < text.len() { "…" } else { "" }
}

/// Whether `word` is one of `words`, which are separated by spaces.
///
/// Lists are kept this way because a table of `&str` costs a relocation an entry, at every start of the hook.
pub fn is_one_of(word: &str, words: &str) -> bool {
    !word.is_empty() && words.as_bytes().split(|&byte| byte == b' ').any(|listed| listed == word.as_bytes())
}
