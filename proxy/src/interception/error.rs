//! The error of setting up interception.

/// Why interception could not be set up. It never holds a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InterceptionError(pub(super) String);

impl InterceptionError {
    pub(super) fn new(problem: impl ToString) -> Self {
        Self(problem.to_string())
    }
}
