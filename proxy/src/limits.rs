//! The caps on what clients can hold.

use std::time::Duration;

/// The caps on what clients can hold.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Limits {
    /// Client connections at once. More are answered 503.
    pub connections: usize,
    /// For each step of setting up: the request's head, resolving and dialling, the ClientHello.
    pub setup: Duration,
    /// For a connection on which nothing moves in either direction.
    pub idle: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { connections: 8192, setup: Duration::from_secs(30), idle: Duration::from_secs(24 * 3600) }
    }
}
