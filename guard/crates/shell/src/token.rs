//! What the lexer hands to `tree`.

use std::ops::Range;

use crate::list::Piece;
use crate::syntax::Word;

pub(crate) enum Token {
    Run(Vec<Piece>),
    /// A reserved word or bracket, and where it stands.
    Keyword(&'static str, Range<usize>),
    For(String, Option<Vec<Word>>, usize),
    Case(Word, usize),
    Patterns(Vec<Word>),
    ArmEnd {
        falls_through: bool,
    },
}
