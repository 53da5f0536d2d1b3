//! Judges a coding agent's tool calls by what they would do.
//!
//! ```text
//! payload -> adapter -> tool call -> parse -> lower -> evaluate -> effects -> policy -> verdict -> adapter -> answer
//! ```
//!
//! Nothing in a call is ever run, and the work on one is bounded by size and steps.
//!
//! What is hidden from this documentation serves Palisade's other crates, and may change in any release.

mod adapters;
mod code;
mod context;
mod credentials;
mod disk;
mod effect;
mod eval;
mod hook;
mod limits;
mod loss;
mod options;
mod policy;
mod programs;
mod rules;
mod shell;
mod signals;
mod tool;
mod value;
mod verdict;

use std::path::Path;

use palisade_policies::guard::GuardSettings;
use palisade_policies::settings::Sources;

use crate::context::Context;
pub use crate::context::Environment;
pub use crate::credentials::{Fingerprints, Leak, Scanner, Scope};
use crate::eval::Evaluator;
pub use crate::hook::{Answer, Call, Event, Output, answer, serve};
use crate::limits::Budget;
pub use crate::loss::Loss;
pub use crate::rules::{Rule, reference, rule};
use crate::tool::ToolCall;
pub use crate::verdict::{Finding, Step, Verdict};

/// Which settings a guard obeys.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum SettingsSource {
    /// The system's, the user's and the project's files.
    Discovered,
    /// The same without the user's file, for a hook that the agent must not be able to loosen.
    Managed,
    /// These, and no file.
    Given(GuardSettings),
}

/// The guard, for calls made in one directory.
#[derive(Debug)]
pub struct Guard {
    context: Context,
    problems: Vec<String>,
    untrusted: Vec<String>,
}

impl Guard {
    /// Finds the project that holds `cwd`, and reads its settings.
    pub fn new(cwd: &Path, environment: Environment, source: SettingsSource) -> Self {
        let mut guard = Self { context: Context::new(cwd, environment), problems: Vec::new(), untrusted: Vec::new() };
        guard.context.trusts_environment = !matches!(source, SettingsSource::Managed);
        let loaded = match source {
            SettingsSource::Discovered => {
                Sources::with_state_home(&guard.context.root, guard.context.state_home()).load_guard()
            }
            SettingsSource::Managed => Sources::managed(&guard.context.root).load_guard(),
            SettingsSource::Given(settings) => {
                guard.context.settings = settings;
                return guard;
            }
        };
        guard.context.settings = loaded.settings;
        guard.problems = loaded.problems.iter().map(ToString::to_string).collect();
        guard.untrusted = loaded.untrusted;
        guard
    }

    /// The settings in force.
    pub fn settings(&self) -> &GuardSettings {
        &self.context.settings
    }

    /// For a layer that is not a file, such as the environment.
    pub fn settings_mut(&mut self) -> &mut GuardSettings {
        &mut self.context.settings
    }

    /// The project's root, or where there is no project, the call's directory.
    pub fn root(&self) -> &Path {
        &self.context.root
    }

    /// Each settings file that had to be left out, with its line and why.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// Judges a shell command.
    pub fn check(&self, command: &str) -> Verdict {
        self.judge(&[ToolCall::Shell(command.into())], false)
    }

    /// The same evaluation, with every step of it kept.
    pub fn explain(&self, command: &str) -> Verdict {
        self.judge(&[ToolCall::Shell(command.into())], true)
    }

    fn judge(&self, calls: &[ToolCall], records_programs: bool) -> Verdict {
        let budget = Budget::new();
        let mut evaluator = Evaluator::new(&self.context, &budget, records_programs);
        calls.iter().for_each(|call| call.evaluate(&mut evaluator));
        let Evaluator { mut disk, effects, .. } = evaluator;
        let matches = policy::judge(&effects, &mut disk);
        let mut findings: Vec<Finding> = Vec::new();
        for found in &matches {
            if !findings.iter().any(|first| first.rule == found.rule) {
                findings.push(found.clone());
            }
        }
        Verdict {
            findings,
            matches,
            over_limit: budget.is_spent(),
            problems: self.problems.clone(),
            untrusted: self.untrusted.clone(),
            effects,
        }
    }
}

/// The words of each simple command in a Bash program, with `§` for an expansion, or why it does not parse.
///
/// This is for comparing the parser with others.
#[doc(hidden)]
pub fn outline(source: &str) -> Result<Vec<Vec<String>>, &'static str> {
    shell::parse(source, &Budget::new()).map(|script| shell::outline::outline(&script)).map_err(|error| error.0)
}
