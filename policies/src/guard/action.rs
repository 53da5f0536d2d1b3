//! What a rule does when it matches.

use serde::{Deserialize, Serialize};

/// What a rule does when it matches, from the mildest to the strictest.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// The rule is disabled.
    Off,
    /// The call runs, and the agent gets a warning.
    Warn,
    /// The agent asks you to decide. If the agent cannot ask, the call is denied.
    Ask,
    /// The call does not run.
    #[default]
    Deny,
}
