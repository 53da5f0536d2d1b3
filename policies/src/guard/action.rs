//! What a rule does when it matches.

use serde::{Deserialize, Serialize};

/// What a rule does when it matches, from the mildest to the strictest.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// Nothing.
    Off,
    /// The call runs, and the agent is told.
    Warn,
    /// The operator decides, where the agent can ask. Elsewhere the call is denied.
    Ask,
    /// The call does not run.
    #[default]
    Deny,
}
