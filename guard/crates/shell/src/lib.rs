//! Bash text to a syntax tree.
//!
//! The parser is hand-written, because tree-sitter-bash misreads words, redirects and heredocs without reporting an
//! error, and its scanner can crash on text that is not ASCII. `lexer` and `word` read the commands. tree-sitter sees
//! only the skeleton of the compound commands, in `tree`, which checks the result against the tokens.
//!
//! This crate serves Palisade's other crates, and may change in any release.
#![expect(missing_docs, reason = "an internal crate: an item has a comment where its name does not say enough")]

pub mod bytes;
mod cursor;
mod error;
pub mod escapes;
mod heredoc;
mod lexer;
pub mod limits;
mod list;
pub mod outline;
pub mod pattern;
pub mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod token;
mod tree;
mod word;

pub use crate::error::SyntaxError;
pub use crate::lexer::parse;
pub use crate::text::{is_name, quote};
