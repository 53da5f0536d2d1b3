//! Works out what a call would do, and runs nothing.
//!
//! This module and `shell` are all that understand shell. Programs see expanded arguments, through `Call`.

mod braces;
mod builtins;
mod call;
mod command;
mod condition;
mod control;
mod expand;
mod files;
mod io;
mod parameter;
mod source;
mod state;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use palisade_policies::guard::RuleId;

pub(crate) use self::call::Call;
use self::io::Io;
use self::state::State;
use crate::context::Context;
use crate::disk::Disk;
use crate::effect::{Effect, RecordedEffect, Staging};
use crate::limits::{self, Budget, cost};
use crate::value::{Origin, Value};

pub(crate) struct Evaluator<'a> {
    pub(crate) disk: Disk<'a>,
    pub(crate) effects: Vec<RecordedEffect>,
    context: &'a Context,
    budget: &'a Budget,
    /// Whether to record every program that runs.
    records_programs: bool,
    span: Range<usize>,
    /// Inside text other than the call's own, the span stays on the command that brought it in.
    in_nested_source: bool,
    script: Option<Rc<Path>>,
    /// The origin of the unknown parts in the code being evaluated.
    unknown_origin: Origin,
    depth: usize,
    /// Whether a failure here is tested, so that `set -e` lets it pass.
    in_condition: bool,
    in_loop: bool,
    running_functions: Vec<Rc<str>>,
    running_scripts: Vec<PathBuf>,
    /// Whether a program has run that may have made directories which the guard does not know of.
    may_have_created: bool,
    /// Files that have been copied or moved aside.
    saved: Vec<PathBuf>,
    /// What the call has done to git's index.
    staged: Vec<Staging>,
}

impl<'a> Evaluator<'a> {
    pub(crate) fn new(context: &'a Context, budget: &'a Budget, records_programs: bool) -> Self {
        Self {
            disk: Disk::new(context, budget),
            effects: Vec::new(),
            context,
            budget,
            records_programs,
            span: 0..0,
            in_nested_source: false,
            script: None,
            unknown_origin: Origin::default(),
            depth: 0,
            in_condition: false,
            in_loop: false,
            running_functions: Vec::new(),
            running_scripts: Vec::new(),
            may_have_created: false,
            saved: Vec::new(),
            staged: Vec::new(),
        }
    }

    fn first_state(&self) -> State {
        State { cwd: Rc::new(self.context.cwd.to_string_lossy().into_owned().into()), ..State::default() }
    }

    /// Evaluates the text of a shell tool's call.
    pub(crate) fn shell_command(&mut self, text: &str) {
        self.span = 0..text.len();
        let io = Io::default();
        let ends = self.source_text(text, self.first_state(), &io);
        self.leave_shell(ends, &io);
    }

    /// Evaluates a tool that is not a shell, as if it were a program.
    pub(crate) fn tool(&mut self, act: impl FnOnce(&mut Call)) {
        self.in_nested_source = true;
        act(&mut Call::new(self.first_state(), self, "", &[], Io::default()));
    }

    fn record(&mut self, effect: Effect) {
        let originals = match &effect {
            Effect::Delete { target, recursive } => self.disk.originals(target, *recursive),
            _ => Vec::new(),
        };
        self.observe(effect);
        originals.into_iter().for_each(|(target, recursive)| self.observe(Effect::Delete { target, recursive }));
    }

    fn observe(&mut self, effect: Effect) {
        if self.budget.spend(cost::COMMAND) {
            self.effects.push(RecordedEffect { effect, span: self.span.clone(), script: self.script.clone() });
        }
    }

    fn hazard(&mut self, rule: RuleId, what: impl Into<String>) {
        self.record(Effect::Hazard { rule, what: what.into() });
    }

    /// Goes one level deeper. Past the limit, the budget is spent and nothing is done.
    fn nested<T: Default>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        if self.depth >= limits::NESTING {
            self.budget.exhaust();
        }
        if !self.budget.spend(cost::COMMAND) {
            return T::default();
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    /// Text from the code itself, whose unknown parts come from whatever built that code.
    fn literal(&self, text: &str) -> Value {
        self.budget.spend_bytes(text.len());
        let mut value = Value::from(text);
        if self.in_nested_source && value.known().is_none() {
            value.origin = self.unknown_origin.clone();
        }
        value
    }
}
