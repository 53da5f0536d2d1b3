//! Syntax errors.

/// Why some source was not understood.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct SyntaxError(pub &'static str);

pub(crate) type Parsed<T> = Result<T, SyntaxError>;

pub(crate) const OVER_LIMIT: SyntaxError = SyntaxError("it is too large or too deeply nested");
