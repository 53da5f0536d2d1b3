//! What describes a built-in rule.

use palisade_policies::guard::{Action, GuardSettings, Level, RuleId};

/// A built-in rule.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Rule {
    /// Its stable name.
    pub id: RuleId,
    /// The lowest level at which it applies.
    pub level: Level,
    /// What it does, unless the settings say otherwise.
    pub action: Action,
    /// Why it exists.
    pub reason: &'static str,
    /// What to do instead.
    pub alternative: &'static str,
    /// Commands that it matches.
    pub denies: &'static [&'static str],
    /// Similar commands that pass.
    pub allows: &'static [&'static str],
}

impl Rule {
    pub(super) fn new(id: RuleId) -> Self {
        Self { id, level: Level::Standard, action: Action::Deny, reason: "", alternative: "", denies: &[], allows: &[] }
    }

    /// What the rule does under these settings.
    pub fn action_under(&self, settings: &GuardSettings) -> Action {
        match settings.rules.get(&self.id) {
            Some(action) if !self.id.is_locked() => *action,
            _ if settings.level.unwrap_or_default() >= self.level => self.action,
            _ => Action::Off,
        }
    }
}
