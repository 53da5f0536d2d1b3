//! Lists, pipelines, branches and loops.

use std::mem;
use std::rc::Rc;

use palisade_policies::guard::RuleId;

use super::Evaluator;
use super::io::{Io, Sink};
use super::state::{Flow, Function, State, Status, merge_states};
use crate::shell::pattern::Pattern;
use crate::shell::syntax::{Arm, Command, Kind, Pipeline, RunCondition, Script, Statement, Word};
use crate::value::{Glob, UNKNOWN_MARK, Value};

/// A loop over more matches of a wildcard than this takes only those that could be judged differently.
const SIMILAR_ITEMS: usize = 48;

/// The states that go on when a test must give `wanted`, and those that do not. An unknown status does both.
fn fork(states: Vec<State>, wanted: Status) -> (Vec<State>, Vec<State>) {
    let other = if wanted == Status::Success { Status::Failure } else { Status::Success };
    let (mut taken, mut skipped) = (Vec::new(), Vec::new());
    for state in states {
        if state.flow != Flow::Normal || state.status == other {
            skipped.push(state);
        } else {
            skipped.extend((state.status == Status::Unknown).then(|| state.clone().with_status(other)));
            taken.push(state.with_status(wanted));
        }
    }
    (taken, skipped)
}

impl Evaluator<'_> {
    pub(super) fn script(&mut self, script: &Script, mut states: Vec<State>, io: &Io) -> Vec<State> {
        for statement in &script.0 {
            states.iter_mut().for_each(|state| state.status = Status::Unknown);
            states = self.each(merge_states(states, self.budget), |this, state| this.statement(statement, state, io));
            if states.iter().all(|state| state.flow != Flow::Normal) {
                break;
            }
        }
        states
    }

    /// Takes each state that is still running one step on.
    fn each(&mut self, states: Vec<State>, mut step: impl FnMut(&mut Self, State) -> Vec<State>) -> Vec<State> {
        let mut next = Vec::new();
        for state in states {
            match state.flow {
                _ if self.budget.is_spent() => return Vec::new(),
                Flow::Normal => next.append(&mut step(self, state)),
                _ => next.push(state),
            }
        }
        next
    }

    fn as_condition<T>(&mut self, is_tested: bool, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.in_condition;
        self.in_condition |= is_tested;
        let result = work(self);
        self.in_condition = outer;
        result
    }

    fn statement(&mut self, statement: &Statement, state: State, io: &Io) -> Vec<State> {
        let run = |this: &mut Self, state| {
            let mut states = vec![state];
            for (index, pipeline) in statement.pipelines.iter().enumerate() {
                let (taken, mut skipped) = match pipeline.runs {
                    RunCondition::Always => (states, Vec::new()),
                    RunCondition::OnSuccess => fork(states, Status::Success),
                    RunCondition::OnFailure => fork(states, Status::Failure),
                };
                states = this.as_condition(pipeline.negated || index + 1 < statement.pipelines.len(), |this| {
                    this.each(taken, |this, state| this.pipeline(pipeline, state, io))
                });
                states.append(&mut skipped);
                if index > 0 {
                    states = merge_states(states, this.budget);
                }
            }
            states
        };
        if statement.background { vec![self.subshell(state, io, run)] } else { run(self, state) }
    }

    fn pipeline(&mut self, pipeline: &Pipeline, state: State, io: &Io) -> Vec<State> {
        let mut states = match pipeline.stages.as_slice() {
            [] => vec![state],
            [only] => self.command(only, state, io),
            [stages @ .., last] => {
                let mut piped = io.clone();
                for stage in stages {
                    let output = self.capture(&state, &piped, |this, state, io| this.command(stage, state, io));
                    piped.stdin = Some(Rc::new(output));
                }
                if self.is_fork_bomb(stages, last) {
                    self.hazard(RuleId::SystemHalt, "starts processes without end");
                }
                vec![self.subshell(state, &piped, |this, state| this.command(last, state, &piped))]
            }
        };
        for state in states.iter_mut().filter(|_| pipeline.negated) {
            state.status = match state.status {
                Status::Success => Status::Failure,
                Status::Failure => Status::Success,
                Status::Unknown => Status::Unknown,
            };
        }
        states
    }

    fn is_fork_bomb(&self, stages: &[Command], last: &Command) -> bool {
        stages.iter().chain([last]).all(|stage| match &stage.kind {
            Kind::Simple { words, .. } if let [name] = words.as_slice() => {
                self.running_functions.last().is_some_and(|running| name.bare() == Some(running))
            }
            _ => false,
        })
    }

    /// Runs `body` in a copy of the shell. Only its output comes back.
    pub(super) fn subshell(
        &mut self,
        mut state: State,
        io: &Io,
        body: impl FnOnce(&mut Self, State) -> Vec<State>,
    ) -> State {
        let mut inner = State { captured: Rc::default(), ..state.clone() };
        if !inner.rarely_changed.traps.is_empty() {
            inner.rarely_changed_mut(self.budget).traps.clear();
        }
        let in_loop = mem::take(&mut self.in_loop);
        let ends = body(self, inner);
        self.in_loop = in_loop;
        let ends = self.leave_shell(ends, io);
        let mut outputs = ends.iter().map(|end| &end.captured).filter(|output| !output.text.is_empty());
        if let Some(first) = outputs.next() {
            let mut output = Value::clone(first);
            for other in outputs.filter(|other| *other != first) {
                // Of two outcomes, one that is wholly known says more than an unknown part would.
                if output.known().is_none() && other.known().is_some() {
                    output.text.clone_from(&other.text);
                }
                output.origin.join(&other.origin);
                output.origin.guessed = true;
            }
            output.origin.guessed |= ends.iter().any(|end| end.captured.text.is_empty());
            self.emit(&mut state, &Sink::Captured, &output);
        }
        state.with_status(Status::Unknown)
    }

    /// Runs `body` in a subshell, and gives what it prints.
    pub(super) fn capture(
        &mut self,
        state: &State,
        io: &Io,
        body: impl FnOnce(&mut Self, State, &Io) -> Vec<State>,
    ) -> Value {
        let io = Io { stdout: Sink::Captured, ..io.clone() };
        let state = State { captured: Rc::default(), ..state.clone() };
        Rc::unwrap_or_clone(self.subshell(state, &io, |this, state| body(this, state, &io)).captured)
    }

    pub(super) fn command(&mut self, command: &Command, mut state: State, io: &Io) -> Vec<State> {
        let outer = self.span.clone();
        if !self.in_nested_source {
            self.span = command.span.clone();
        }
        let states = self.nested(|this| {
            if let Kind::Simple { assignments, words } = &command.kind {
                return this.simple_command(assignments, words, &command.redirects, state, io);
            }
            let io = &this.redirected(&command.redirects, &mut state, io);
            this.compound(&command.kind, state, io)
        });
        self.span = outer;
        states
    }

    fn compound(&mut self, kind: &Kind, mut state: State, io: &Io) -> Vec<State> {
        match kind {
            Kind::Simple { .. } => vec![state],
            Kind::Group(body) => self.script(body, vec![state], io),
            Kind::Subshell(body) => vec![self.subshell(state, io, |this, state| this.script(body, vec![state], io))],
            Kind::If { branches, otherwise } => {
                let (mut untaken, mut ends) = (vec![state], Vec::new());
                for (condition, body) in branches {
                    let taken;
                    (taken, untaken) =
                        fork(self.as_condition(true, |this| this.script(condition, untaken, io)), Status::Success);
                    ends.append(&mut self.script(body, taken, io));
                }
                untaken.iter_mut().for_each(|state| state.status = Status::Unknown);
                ends.append(&mut self.script(otherwise, untaken, io));
                ends
            }
            Kind::While { until, condition, body } => self.while_loop(*until, condition, body, state, io),
            Kind::For { variable, items, body } => {
                let items = match items {
                    Some(words) => self.expand_words(words, &mut state, io),
                    None => state.arguments.to_vec(),
                };
                self.for_loop(variable, items, body, state, io)
            }
            Kind::Case { subject, arms } => self.case(subject, arms, state, io),
            Kind::Function { name, body } => {
                let function = Function { body: Rc::clone(body), from_nested_source: self.in_nested_source };
                state.rarely_changed_mut(self.budget).functions.insert(name.as_str().into(), function);
                vec![state]
            }
            Kind::Test(words) => self.extended_test(words, state, io),
            Kind::Arithmetic(expression) => {
                self.arithmetic(expression, &mut state, io);
                vec![state.with_status(Status::Unknown)]
            }
        }
    }

    /// Runs a loop's body once. The states that leave the loop go to `ends`.
    fn iteration(&mut self, body: &Script, states: Vec<State>, ends: &mut Vec<State>, io: &Io) -> Vec<State> {
        let mut again = Vec::new();
        let outer = mem::replace(&mut self.in_loop, true);
        let after = self.script(body, states, io);
        self.in_loop = outer;
        for state in after {
            let goes_on = State { flow: Flow::Normal, status: Status::Unknown, ..state };
            match state.flow {
                Flow::Normal | Flow::Continue => again.push(goes_on),
                Flow::Break => ends.push(goes_on),
                flow => ends.push(State { flow, ..goes_on }),
            }
        }
        *ends = merge_states(mem::take(ends), self.budget);
        again
    }

    fn for_loop(&mut self, variable: &str, mut items: Vec<Value>, body: &Script, state: State, io: &Io) -> Vec<State> {
        if items.len() > SIMILAR_ITEMS {
            self.drop_similar_items(&mut items, &state);
        }
        let may_be_empty = items.iter().all(|item| item.known().is_none());
        let mut ends = Vec::from_iter(may_be_empty.then(|| state.clone()));
        let mut states = vec![state];
        for item in items {
            states.iter_mut().for_each(|state| _ = state.set(variable, vec![item.clone()], self.budget));
            states = self.iteration(body, states, &mut ends, io);
        }
        ends.append(&mut states);
        ends
    }

    /// Drops most of the plain files that a wildcard matched in the project, and stands an unknown part in for them.
    fn drop_similar_items(&mut self, items: &mut Vec<Value>, state: &State) {
        let (mut similar, mut dropped) = (0, None);
        items.retain(|item| {
            if item.origin.glob == Glob::None || item.file_name().starts_with('.') {
                return true;
            }
            let path = self.target(state, item, true).path;
            let is_plain = self.context.in_project(&path)
                && self.context.secret_at(&path).is_none()
                && self.context.settings.protected_paths.is_empty()
                && item.file_name() != palisade_policies::settings::FILE_NAME;
            similar += usize::from(is_plain);
            let drops = is_plain && similar > SIMILAR_ITEMS;
            if drops {
                dropped = Some(format!("{}/{UNKNOWN_MARK}", self.context.root.display()));
            }
            !drops
        });
        items.extend(dropped.map(Value::from));
    }

    fn while_loop(&mut self, until: bool, condition: &Script, body: &Script, state: State, io: &Io) -> Vec<State> {
        let reads = condition.0.iter().flat_map(|statement| &statement.pipelines).flat_map(|pipeline| &pipeline.stages).any(
            |command| matches!(&command.kind, Kind::Simple { words, .. } if words.first().and_then(Word::bare) == Some("read")),
        );
        // Paid for before they are made, since millions of short lines would take a second.
        let is_affordable = |text: &str| self.budget.spend(text.len() / 4 + 10 * text.lines().count());
        let lines: Vec<Io> = match io.stdin.as_deref().filter(|input| reads && is_affordable(&input.text)) {
            Some(input) => input
                .text
                .lines()
                .map(|line| Io { stdin: Some(Rc::new(input.with_text(line))), ..io.clone() })
                .collect(),
            None => Vec::new(),
        };
        let wanted = if until { Status::Failure } else { Status::Success };
        let (mut states, mut ends) = (vec![state], Vec::new());
        // Two passes show what the loop changes, and a last one takes those values as unknown.
        let iterations = lines.len().max(2);
        let mut before = Vec::new();
        for iteration in 0..=iterations {
            if states.is_empty() || (iteration >= lines.len() && states == before) {
                break;
            }
            if iteration == iterations {
                self.forget_changed(&mut states, &before);
            }
            before.clone_from(&states);
            let input = lines.get(iteration).or(lines.last()).unwrap_or(io);
            let (taken, mut left) = fork(self.as_condition(true, |this| this.script(condition, states, input)), wanted);
            ends.append(&mut left);
            states = merge_states(self.iteration(body, taken, &mut ends, io), self.budget);
        }
        ends.append(&mut states);
        ends.iter_mut().for_each(|state| state.status = Status::Unknown);
        ends
    }

    fn forget_changed(&self, states: &mut [State], before: &[State]) {
        for state in states {
            self.budget.spend(state.variables.len() * before.len());
            let is_new =
                |name: &Rc<str>| before.iter().all(|earlier| earlier.variables.get(name) != state.variables.get(name));
            let changed: Vec<_> = state
                .variables
                .iter()
                .filter(|(name, _)| is_new(name))
                .map(|(name, variable)| (Rc::clone(name), Value::joined(variable.values.iter(), "").transformed()))
                .collect();
            changed.into_iter().for_each(|(name, value)| _ = state.set(&name, vec![value], self.budget));
            state.options.uncertain = true;
        }
    }

    fn case(&mut self, subject: &Word, arms: &[Arm], mut state: State, io: &Io) -> Vec<State> {
        let subject = self.expand_text(subject, &mut state, io);
        let subject = subject.certain().filter(|_| !state.options.uncertain);
        let (mut ends, mut falling, mut matched) = (Vec::new(), Vec::new(), false);
        for arm in arms {
            let mut answers = Vec::new();
            for pattern in &arm.patterns {
                let pattern = self.expand_pattern(pattern, &mut state, io);
                let both = pattern.certain().zip(subject);
                answers.push(
                    both.map(|(pattern, subject)| Pattern::new(pattern, self.budget).matches(subject, self.budget)),
                );
            }
            let mut taken = mem::take(&mut falling);
            if !matched && answers.iter().any(|answer| *answer != Some(false)) {
                taken.push(state.clone());
            }
            matched |= answers.contains(&Some(true)) && !arm.falls_through;
            ends = merge_states(ends, self.budget);
            let mut after = self.script(&arm.body, taken, io);
            if arm.falls_through {
                falling.clone_from(&after);
            }
            ends.append(&mut after);
        }
        ends.extend((!matched).then(|| state.with_status(Status::Unknown)));
        ends
    }
}
