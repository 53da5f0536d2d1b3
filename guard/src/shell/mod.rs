//! Bash source to our own syntax.
//!
//! tree-sitter-bash misreads words, redirects and heredocs without reporting an error, and its scanner can crash on
//! text that is not ASCII. So the source is repaired before it is parsed: `lexer` and `word` read the commands, and
//! `tree` has tree-sitter parse the skeleton that remains, then audits the tree against the tokens.

mod cursor;
pub(crate) mod escapes;
mod heredoc;
mod lexer;
mod list;
pub(crate) mod outline;
pub(crate) mod pattern;
pub(crate) mod syntax;
#[cfg(test)]
mod tests;
mod tree;
mod word;

use self::cursor::Cursor;
use self::syntax::Script;
use crate::limits::Budget;

/// Why some source was not understood.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct SyntaxError(pub(crate) &'static str);

type Parsed<T> = Result<T, SyntaxError>;

/// Parses a whole program. Past a limit, the budget is left spent.
pub(crate) fn parse(source: &str, budget: &Budget) -> Parsed<Script> {
    Cursor::new(source, budget).script(lexer::End::Source)
}

/// Whether `text` can name a variable.
pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
}

/// `text` as one shell word.
pub(crate) fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
