//! Checks a word before it goes on a provider's command line.

use anyhow::{Result, ensure};
use palisade_system::display::quoted;

/// `word`, if no program could take it for an option and no shell for more than one word.
pub(super) fn safe_argument<'a>(what: &str, word: &'a str) -> Result<&'a str> {
    ensure!(quoted(word) == word && !word.starts_with('-'), "`{word}` cannot be {what}");
    Ok(word)
}
