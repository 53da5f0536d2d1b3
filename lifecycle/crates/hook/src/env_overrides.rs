//! The environment variables that change the hook's settings, under Palisade's names and cc-safety-net's.

use palisade_policies::guard::{Action, GuardSettings, Level, RuleId};

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

fn is_set_to(variable: Variables, name: &str, words: &[&str]) -> bool {
    variable(name).is_some_and(|value| words.iter().any(|word| value.trim().eq_ignore_ascii_case(word)))
}

const YES: &[&str] = &["1", "true", "yes", "on"];

/// The variable that turns a user's or project's hook off, if one is set.
pub fn off_switch(variable: Variables) -> Option<&'static str> {
    let switches = [("PALISADE_GUARD", &["off"][..]), ("CC_SAFETY_NET_OFF", YES)];
    switches.into_iter().find(|(name, words)| is_set_to(variable, name, words)).map(|(name, _)| name)
}

/// A managed hook takes only what tightens: files that the agent can write feed the environment.
pub(super) fn apply(settings: &mut GuardSettings, variable: Variables, managed: bool) {
    let is_on = |names: [&str; 2]| names.iter().any(|name| is_set_to(variable, name, YES));
    let is_level = |word| is_set_to(variable, "CC_SAFETY_NET_LEVEL", &[word]);
    // A misspelt level was meant to raise it, so it counts as strict.
    let asked = if is_on(["CC_SAFETY_NET_PARANOID", "SAFETY_NET_PARANOID"]) || is_level("paranoid") {
        Some(Level::Paranoid)
    } else {
        (is_on(["CC_SAFETY_NET_STRICT", "SAFETY_NET_STRICT"])
            || variable("CC_SAFETY_NET_LEVEL").is_some() && !is_level("standard") && !is_level(""))
        .then_some(Level::Strict)
    };
    settings.level = settings.level.max(asked);
    if is_on(["CC_SAFETY_NET_PARANOID_RM", "SAFETY_NET_PARANOID_RM"]) {
        settings.rules.insert(RuleId::DeleteRecursive, Action::Deny);
    }
    if is_on(["CC_SAFETY_NET_PARANOID_INTERPRETERS", "SAFETY_NET_PARANOID_INTERPRETERS"]) {
        settings.rules.insert(RuleId::InlineCode, Action::Deny);
    }
    if !managed && is_on(["CC_SAFETY_NET_WORKTREE", "SAFETY_NET_WORKTREE"]) {
        settings.worktree_discards = Some(true);
    }
}
