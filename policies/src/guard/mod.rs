//! The `[guard]` table of `palisade.toml`.

mod action;
mod command_pattern;
mod custom;
mod rule_id;

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, de};

pub use self::action::Action;
#[doc(hidden)]
pub use self::command_pattern::{Term, terms};
pub use self::custom::{
    ArgPattern, BranchPattern, CommandPattern, CustomId, CustomRule, OptionNames, ProgramName, Word,
};
pub use self::rule_id::RuleId;
use crate::layer::{Layer, add_new, adds_to};
use crate::paths::PathPattern;

/// How strict the guard is with commands that it cannot fully analyse.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Level {
    /// Judges only the effects that it can determine.
    #[default]
    Standard,
    /// Also denies unparseable input, computed commands and delete targets that it cannot resolve.
    Strict,
    /// Also denies recursive deletes in the project and inline interpreter code.
    Paranoid,
}

/// The guard's settings.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct GuardSettings {
    /// How strict the guard is. Default: `standard`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub level: Option<Level>,
    /// Whether an agent may discard uncommitted work in a linked git worktree. Default: `false`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worktree_discards: Option<bool>,
    /// Whether the guard saves files before an agent deletes them. Default: `true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoints: Option<bool>,
    /// Whether credentials are removed from tool output before the agent sees it. Default: `true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redact_output: Option<bool>,
    /// If set, the agent may not merge pull requests or push to these branches. A branch name may end in `*`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merge_gate: Option<Vec<BranchPattern>>,
    /// Extra files to treat as secret, so that the agent cannot read them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secret_paths: Vec<PathPattern>,
    /// Paths that the agent may read, but not change or delete.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub protected_paths: Vec<PathPattern>,
    /// Extra paths outside the project that the agent may delete or overwrite.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disposable_paths: Vec<PathPattern>,
    /// Overrides the action of built-in rules, by rule name. An override applies at every level.
    #[serde(deserialize_with = "rule_actions", skip_serializing_if = "BTreeMap::is_empty")]
    pub rules: BTreeMap<RuleId, Action>,
    /// Your own rules, in addition to the built-in ones.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub custom: Vec<CustomRule>,
}

fn rule_actions<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<RuleId, Action>, D::Error> {
    let rules = BTreeMap::<RuleId, Action>::deserialize(deserializer)?;
    match rules.iter().find(|(id, action)| id.is_locked() && **action != Action::Deny) {
        Some((id, _)) => Err(de::Error::custom(format!("the rule `{id}` cannot be loosened"))),
        None => Ok(rules),
    }
}

impl Layer for GuardSettings {
    fn overlay(&mut self, later: Self) {
        self.level = later.level.or(self.level);
        self.worktree_discards = later.worktree_discards.or(self.worktree_discards);
        self.checkpoints = later.checkpoints.or(self.checkpoints);
        self.redact_output = later.redact_output.or(self.redact_output);
        if let Some(branches) = later.merge_gate {
            add_new(self.merge_gate.get_or_insert_default(), branches);
        }
        self.rules.extend(later.rules);
        add_new(&mut self.secret_paths, later.secret_paths);
        add_new(&mut self.protected_paths, later.protected_paths);
        add_new(&mut self.disposable_paths, later.disposable_paths);
        add_new(&mut self.custom, later.custom);
    }

    fn tighten(&mut self, mut project: Self) -> Vec<String> {
        let mut left_out = Vec::new();
        if project.level.take_if(|level| *level < self.level.unwrap_or_default()).is_some() {
            left_out.push("guard.level".into());
        }
        if project.worktree_discards.take_if(|on| *on && self.worktree_discards != Some(true)).is_some() {
            left_out.push("guard.worktreeDiscards".into());
        }
        let safeguards = [
            ("guard.checkpoints", &mut project.checkpoints, self.checkpoints),
            ("guard.redactOutput", &mut project.redact_output, self.redact_output),
        ];
        for (field, asked, present) in safeguards {
            if asked.take_if(|on| !*on && present != Some(false)).is_some() {
                left_out.push(field.into());
            }
        }
        if adds_to(&self.disposable_paths, &std::mem::take(&mut project.disposable_paths)) {
            left_out.push("guard.disposablePaths".into());
        }
        project.rules.retain(|id, action| {
            let tightens = *action >= self.rules.get(id).copied().unwrap_or_default();
            if !tightens {
                left_out.push(format!("guard.rules.{id}"));
            }
            tightens
        });
        // Named one by one, so that a new field does not compile until it has been judged here.
        let Self {
            level: _,
            worktree_discards: _,
            checkpoints: _,
            redact_output: _,
            disposable_paths: _,
            rules: _,
            // These can only add denials.
            merge_gate: _,
            secret_paths: _,
            protected_paths: _,
            custom: _,
        } = project;
        self.overlay(project);
        left_out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EVERYTHING: &str = r#"
        level = "strict"
        worktreeDiscards = true
        secretPaths = ["config/*.yml"]
        protectedPaths = ["data"]
        disposablePaths = ["~/scratch"]
        rules = { git-clean = "warn", shell-computed = "deny" }
        [[custom]]
        id = "no-publish"
        program = "npm"
        subcommand = ["publish"]
        argMatches = '^--tag=\w+'
        reason = "Releases come from CI."
    "#;

    fn parse(text: &str) -> GuardSettings {
        toml::from_str(text).unwrap()
    }

    #[test]
    fn settings_round_trip() {
        let settings = parse(EVERYTHING);
        assert_eq!(parse(&toml::to_string(&settings).unwrap()), settings);
    }

    #[test]
    fn a_project_only_tightens() {
        let mut settings = parse("level = 'paranoid'");
        let left_out = settings.tighten(parse(EVERYTHING));
        assert_eq!(
            left_out,
            ["guard.level", "guard.worktreeDiscards", "guard.disposablePaths", "guard.rules.git-clean"]
        );
        assert_eq!((settings.level, settings.worktree_discards), (Some(Level::Paranoid), None));
        assert_eq!(settings.rules, BTreeMap::from([(RuleId::ShellComputed, Action::Deny)]));
        assert!(settings.disposable_paths.is_empty());
        assert_eq!((settings.secret_paths.len(), settings.protected_paths.len(), settings.custom.len()), (1, 1, 1));
    }

    #[test]
    fn mistakes_are_errors() {
        for (text, message) in [
            ("rules.git-clen = 'off'", "no rule `git-clen`"),
            ("rules.delete-root = 'warn'", "cannot be loosened"),
            ("custom = [{ id = 'shred', program = 'x', reason = 'r' }]", "built-in"),
            ("custom = [{ id = 'a', program = 'npm publish', reason = 'r' }]", "one word"),
            ("custom = [{ id = 'a', program = '/bin/npm', reason = 'r' }]", "write `npm`"),
            ("custom = [{ id = 'a', program = 'x', subcommand = ['--force'], reason = 'r' }]", "anyArgs"),
            ("custom = [{ id = 'a', program = 'x', when = ['a | b'], reason = 'r' }]", "each side"),
            ("custom = [{ id = 'a', program = 'x', valued = 'env', reason = 'r' }]", "not an option"),
            ("mergeGate = ['refs/heads/main']", "never match"),
            ("mergeGate = ['main ']", "never match"),
            ("mergeGate = ['*/release']", "never match"),
            ("custom = [{ id = 'a', program = 'x', reason = 'r', argMatches = '(' }]", "unclosed group"),
        ] {
            let error = toml::from_str::<GuardSettings>(text).unwrap_err();
            assert!(error.message().contains(message), "{text}: {error}");
        }
    }
}
