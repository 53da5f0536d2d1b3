//! The things that some providers cannot do.

/// A feature that some providers lack.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Capability {
    Probe,
    /// Pause and resume.
    Pause,
    ProtectedPort,
    KeepAlive,
    Restart,
    /// Publish a port, with or without a token.
    Https,
    Image,
    Size,
    Lifetime,
    /// Its machines are disposable, so a check may damage them.
    Throwaway,
}

impl Capability {
    pub fn description(self) -> &'static str {
        match self {
            Self::Probe => "tell whether a machine exists",
            Self::Pause => "pause or resume a machine",
            Self::ProtectedPort => "gate a port with a token",
            Self::KeepAlive => "turn a machine's time limit off",
            Self::Restart => "restart a machine",
            Self::Https => "publish a port",
            Self::Image => "boot a chosen image",
            Self::Size => "choose a machine's size",
            Self::Lifetime => "set a machine's time limit",
            Self::Throwaway => "give a throwaway machine",
        }
    }
}
