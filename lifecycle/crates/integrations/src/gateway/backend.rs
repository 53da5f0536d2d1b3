//! The agents that have a chat bridge.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Pi,
    Hermes,
}

impl Backend {
    pub const ALL: [Self; 2] = [Self::Pi, Self::Hermes];

    pub fn session(self) -> String {
        format!("client-slack-{self}")
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Pi { "pi" } else { "hermes" })
    }
}
