//! Why a program gave no result.

use std::io;
use std::time::Duration;

/// Why a program gave no result.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It could not be started.
    #[error("cannot run {program}")]
    Start {
        /// Its name or path.
        program: String,
        /// What the system said.
        source: io::Error,
    },
    /// It was killed at its time limit.
    #[error("it did not finish within {} s", .0.as_secs())]
    TimedOut(Duration),
    /// It was killed for printing more than this many bytes.
    #[error("it printed more than {} MiB", .0 >> 20)]
    TooMuchOutput(usize),
    /// It was killed because this process was told to stop.
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
    /// It ended with a status other than 0. The text is its own, and may hold anything.
    #[error("{0}")]
    Failed(String),
    /// Its output could not be read or passed on.
    #[error(transparent)]
    Io(io::Error),
}

/// A writer can only fail with an [`io::Error`], so one of ours may come back wrapped in it.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Io)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Io(error) => error,
            Error::Start { program, source } => Self::new(source.kind(), format!("cannot run {program}: {source}")),
            Error::TimedOut(_) => Self::new(io::ErrorKind::TimedOut, error),
            _ => Self::other(error),
        }
    }
}

/// This process got the signal with this number.
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
#[error("interrupted by signal {0}")]
pub struct Interrupted(pub i32);

impl Interrupted {
    /// The interrupt that led to `error`, if one did.
    pub fn behind(error: &(dyn std::error::Error + 'static)) -> Option<Self> {
        std::iter::successors(Some(error), |error| error.source()).find_map(|cause| match cause.downcast_ref() {
            Some(Error::Interrupted(interrupted)) => Some(*interrupted),
            _ => cause.downcast_ref().copied(),
        })
    }
}
