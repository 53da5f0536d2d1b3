//! The things that some providers cannot do.

/// What not every provider can do.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Ability {
    Probe,
    /// And resume.
    Pause,
    Gate,
    KeepAlive,
    Restart,
    /// Publish a port, gated or not.
    Https,
    Image,
    Size,
    Lifetime,
    /// Its machines are nobody's computer, so a check may wreck them.
    Throwaway,
}

impl Ability {
    pub fn description(self) -> &'static str {
        match self {
            Self::Probe => "tell whether a machine exists",
            Self::Pause => "pause or resume a machine",
            Self::Gate => "gate a port with a token",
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
