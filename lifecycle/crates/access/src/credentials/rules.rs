//! Request rules, with every preset resolved.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use palisade_policies::hosts::{Entry, RequestRule, RequestRules};
use palisade_policies::settings::AccessSettings;
use palisade_system::operator::Operator;
use palisade_system::state::StateHome;

use crate::presets;

#[derive(Clone, Default)]
pub struct Rules {
    allow: Vec<RequestRule>,
    deny: Vec<RequestRule>,
}

impl Rules {
    /// A preset that cannot be resolved is an error, since its hosts would then take any request.
    pub(super) fn resolve(
        access: &AccessSettings,
        state: &StateHome,
        writable: &[PathBuf],
        operator: Operator,
    ) -> Result<Self> {
        let resolve = |rules: &[RequestRule]| {
            let mut resolved = Vec::new();
            for rule in rules {
                let hosts =
                    presets::resolve_outside(std::slice::from_ref(rule.hosts()), state.path(), writable, operator);
                if let Some(warning) = hosts.warnings.first() {
                    bail!("the request rule '{rule}' cannot be applied: {warning}");
                }
                resolved.extend(hosts.entries.into_iter().map(|entry| rule.for_hosts(entry)));
            }
            Ok(resolved)
        };
        Ok(Self { allow: resolve(&access.request_allow)?, deny: resolve(&access.request_deny)? })
    }

    /// A rule a line, with `!` before one that denies, and `#` before a comment.
    pub fn parse(text: &str) -> Result<Self> {
        let mut rules = Self::default();
        for (number, line) in (1..).zip(text.lines()) {
            let words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
            let line = words.collect::<Vec<_>>().join(" ");
            let (list, rule) =
                line.strip_prefix('!').map_or((&mut rules.allow, &*line), |rule| (&mut rules.deny, rule));
            if !line.is_empty() {
                list.push(rule.parse().with_context(|| format!("line {number}"))?);
            }
        }
        Ok(rules)
    }

    pub(super) fn allowed_hosts(&self) -> Vec<Entry> {
        self.allow.iter().map(|rule| rule.hosts().clone()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn len(&self) -> usize {
        self.allow.len() + self.deny.len()
    }

    pub fn compile(&self) -> Result<RequestRules> {
        Ok(RequestRules::new(&self.allow, &self.deny)?)
    }

    /// Those of deny rules too.
    pub(super) fn hosts(&self) -> impl Iterator<Item = &Entry> {
        self.allow.iter().chain(&self.deny).map(RequestRule::hosts)
    }
}

impl fmt::Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.allow.iter().try_for_each(|rule| writeln!(f, "{rule}"))?;
        self.deny.iter().try_for_each(|rule| writeln!(f, "!{rule}"))
    }
}
