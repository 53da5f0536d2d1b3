//! Reads the word lists under `data/`.

/// The words of a list, without its `#` comments.
pub fn words(list: &str) -> impl Iterator<Item = &str> {
    list.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace)
}
