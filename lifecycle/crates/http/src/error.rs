//! Why a request failed, and whether the server may have acted on it.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No connection was made, so the server has done nothing.
    #[error("request failed: {0:#}")]
    Unsent(anyhow::Error),
    /// The server may have acted on the request.
    #[error("request failed: {0:#}")]
    Unanswered(anyhow::Error),
}
