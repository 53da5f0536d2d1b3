//! What the hook says to an agent.

/// What the hook says to an agent.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Answer {
    /// Nothing, with exit status 0: the call runs.
    Silent,
    /// This on stdout, with exit status 0.
    Json(String),
    /// This on stderr, with exit status 2: the call could not be judged, and does not run.
    Refusal(String),
}
