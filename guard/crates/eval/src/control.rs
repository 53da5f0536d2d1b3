//! Lists, pipelines, branches and loops.

use std::mem;
use std::rc::Rc;

use palisade_effects::text::UNKNOWN_MARK;
use palisade_effects::value::{Glob, Value};
use palisade_policies::guard::RuleId;
use palisade_shell::bytes::path_to_text;
use palisade_shell::pattern::Pattern;
use palisade_shell::syntax::{Arm, Command, Kind, Pipeline, RunCondition, Script, Statement, Word};

use crate::evaluator::Evaluator;
use crate::io::Io;
use crate::state::{Flow, Function, State, Status, merge_states};
use crate::{command, condition, expand, files, redirect, subshell};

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

pub(crate) fn run_script(evaluator: &mut Evaluator, script: &Script, mut states: Vec<State>, io: &Io) -> Vec<State> {
    for statement in &script.0 {
        states.iter_mut().for_each(|state| state.status = Status::Unknown);
        states = each(evaluator, merge_states(states, evaluator.budget), |evaluator, state| {
            run_statement(evaluator, statement, state, io)
        });
        if states.iter().all(|state| state.flow != Flow::Normal) {
            break;
        }
    }
    states
}

/// Takes each state that is still running one step on.
fn each(
    evaluator: &mut Evaluator,
    states: Vec<State>,
    mut step: impl FnMut(&mut Evaluator, State) -> Vec<State>,
) -> Vec<State> {
    let mut next = Vec::new();
    for state in states {
        match state.flow {
            _ if evaluator.budget.is_spent() => return Vec::new(),
            Flow::Normal => next.append(&mut step(evaluator, state)),
            _ => next.push(state),
        }
    }
    next
}

fn as_condition<T>(evaluator: &mut Evaluator, is_tested: bool, work: impl FnOnce(&mut Evaluator) -> T) -> T {
    let outer = evaluator.stack.in_condition;
    evaluator.stack.in_condition |= is_tested;
    let result = work(evaluator);
    evaluator.stack.in_condition = outer;
    result
}

fn run_statement(evaluator: &mut Evaluator, statement: &Statement, state: State, io: &Io) -> Vec<State> {
    let run = |evaluator: &mut Evaluator, state| {
        let mut states = vec![state];
        for (index, pipeline) in statement.pipelines.iter().enumerate() {
            let (taken, mut skipped) = match pipeline.runs {
                RunCondition::Always => (states, Vec::new()),
                RunCondition::OnSuccess => fork(states, Status::Success),
                RunCondition::OnFailure => fork(states, Status::Failure),
            };
            states = as_condition(evaluator, pipeline.negated || index + 1 < statement.pipelines.len(), |evaluator| {
                each(evaluator, taken, |evaluator, state| run_pipeline(evaluator, pipeline, state, io))
            });
            states.append(&mut skipped);
            if index > 0 {
                states = merge_states(states, evaluator.budget);
            }
        }
        states
    };
    if statement.background { vec![subshell::run(evaluator, state, io, run)] } else { run(evaluator, state) }
}

fn run_pipeline(evaluator: &mut Evaluator, pipeline: &Pipeline, state: State, io: &Io) -> Vec<State> {
    let mut states = match pipeline.stages.as_slice() {
        [] => vec![state],
        [only] => run_command(evaluator, only, state, io),
        [stages @ .., last] => {
            let mut piped = io.clone();
            for stage in stages {
                let output = subshell::capture(evaluator, &state, &piped, |evaluator, state, io| {
                    run_command(evaluator, stage, state, io)
                });
                piped.stdin = Some(Rc::new(output));
            }
            if is_fork_bomb(evaluator, stages, last) {
                evaluator.hazard(RuleId::SystemHalt, "starts processes without end");
            }
            vec![subshell::run(evaluator, state, &piped, |evaluator, state| {
                run_command(evaluator, last, state, &piped)
            })]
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

fn is_fork_bomb(evaluator: &Evaluator, stages: &[Command], last: &Command) -> bool {
    stages.iter().chain([last]).all(|stage| match &stage.kind {
        Kind::Simple { words, .. } if let [name] = words.as_slice() => {
            evaluator.stack.functions.last().is_some_and(|running| name.bare() == Some(running))
        }
        _ => false,
    })
}

pub(crate) fn run_command(evaluator: &mut Evaluator, command: &Command, mut state: State, io: &Io) -> Vec<State> {
    let outer = evaluator.location.span.clone();
    if !evaluator.location.in_nested_source {
        evaluator.location.span = command.span.clone();
    }
    let states = evaluator.nested(|evaluator| {
        if let Kind::Simple { assignments, words } = &command.kind {
            return command::simple_command(evaluator, assignments, words, &command.redirects, state, io);
        }
        let io = &redirect::apply(evaluator, &command.redirects, &mut state, io);
        run_compound(evaluator, &command.kind, state, io)
    });
    evaluator.location.span = outer;
    states
}

fn run_compound(evaluator: &mut Evaluator, kind: &Kind, mut state: State, io: &Io) -> Vec<State> {
    match kind {
        Kind::Simple { .. } => vec![state],
        Kind::Group(body) => run_script(evaluator, body, vec![state], io),
        Kind::Subshell(body) => {
            vec![subshell::run(evaluator, state, io, |evaluator, state| run_script(evaluator, body, vec![state], io))]
        }
        Kind::If { branches, otherwise } => {
            let (mut untaken, mut ends) = (vec![state], Vec::new());
            for (condition, body) in branches {
                let taken;
                (taken, untaken) = fork(
                    as_condition(evaluator, true, |evaluator| run_script(evaluator, condition, untaken, io)),
                    Status::Success,
                );
                ends.append(&mut run_script(evaluator, body, taken, io));
            }
            untaken.iter_mut().for_each(|state| state.status = Status::Unknown);
            ends.append(&mut run_script(evaluator, otherwise, untaken, io));
            ends
        }
        Kind::While { until, condition, body } => while_loop(evaluator, *until, condition, body, state, io),
        Kind::For { variable, items, body } => {
            let items = match items {
                Some(words) => expand::expand_words(evaluator, words, &mut state, io),
                None => state.arguments.to_vec(),
            };
            for_loop(evaluator, variable, items, body, state, io)
        }
        Kind::Case { subject, arms } => case(evaluator, subject, arms, state, io),
        Kind::Function { name, body } => {
            let function = Function { body: Rc::clone(body), from_nested_source: evaluator.location.in_nested_source };
            state.rarely_changed_mut(evaluator.budget).functions.insert(name.as_str().into(), function);
            vec![state]
        }
        Kind::Test(words) => condition::extended_test(evaluator, words, state, io),
        Kind::Arithmetic(expression) => {
            expand::arithmetic(evaluator, expression, &mut state, io);
            vec![state.with_status(Status::Unknown)]
        }
    }
}

/// Runs a loop's body once. The states that leave the loop go to `ends`.
fn run_iteration(
    evaluator: &mut Evaluator,
    body: &Script,
    states: Vec<State>,
    ends: &mut Vec<State>,
    io: &Io,
) -> Vec<State> {
    let mut again = Vec::new();
    let outer = mem::replace(&mut evaluator.stack.in_loop, true);
    let after = run_script(evaluator, body, states, io);
    evaluator.stack.in_loop = outer;
    for state in after {
        let goes_on = State { flow: Flow::Normal, status: Status::Unknown, ..state };
        match state.flow {
            Flow::Normal | Flow::Continue => again.push(goes_on),
            Flow::Break => ends.push(goes_on),
            flow => ends.push(State { flow, ..goes_on }),
        }
    }
    *ends = merge_states(mem::take(ends), evaluator.budget);
    again
}

fn for_loop(
    evaluator: &mut Evaluator,
    variable: &str,
    mut items: Vec<Value>,
    body: &Script,
    state: State,
    io: &Io,
) -> Vec<State> {
    if items.len() > SIMILAR_ITEMS {
        drop_similar_items(evaluator, &mut items, &state);
    }
    let may_be_empty = items.iter().all(|item| item.known().is_none());
    let mut ends = Vec::from_iter(may_be_empty.then(|| state.clone()));
    let mut states = vec![state];
    for item in items {
        states.iter_mut().for_each(|state| _ = state.set(variable, vec![item.clone()], evaluator.budget));
        states = run_iteration(evaluator, body, states, &mut ends, io);
    }
    ends.append(&mut states);
    ends
}

/// Drops most of the plain files that a wildcard matched in the project, and stands an unknown part in for them.
fn drop_similar_items(evaluator: &mut Evaluator, items: &mut Vec<Value>, state: &State) {
    let (mut similar, mut dropped) = (0, None);
    items.retain(|item| {
        if item.origin.glob == Glob::None || item.file_name().starts_with('.') {
            return true;
        }
        let path = files::resolve(evaluator, state, item, true).path;
        let is_plain = evaluator.context.in_project(&path)
            && evaluator.context.secret_at(&path).is_none()
            && evaluator.context.settings.protected_paths.is_empty()
            && item.file_name() != palisade_policies::settings::FILE_NAME;
        similar += usize::from(is_plain);
        let drops = is_plain && similar > SIMILAR_ITEMS;
        if drops {
            dropped = Some(format!("{}/{UNKNOWN_MARK}", path_to_text(&evaluator.context.root)));
        }
        !drops
    });
    items.extend(dropped.map(Value::from));
}

fn while_loop(
    evaluator: &mut Evaluator,
    until: bool,
    condition: &Script,
    body: &Script,
    state: State,
    io: &Io,
) -> Vec<State> {
    let reads = condition.0.iter().flat_map(|statement| &statement.pipelines).flat_map(|pipeline| &pipeline.stages).any(
        |command| matches!(&command.kind, Kind::Simple { words, .. } if words.first().and_then(Word::bare) == Some("read")),
    );
    // Paid for before they are made, since millions of short lines would take a second.
    let is_affordable = |text: &str| evaluator.budget.spend(text.len() / 4 + 10 * text.lines().count());
    let lines: Vec<Io> = match io.stdin.as_deref().filter(|input| reads && is_affordable(&input.text)) {
        Some(input) => {
            input.text.lines().map(|line| Io { stdin: Some(Rc::new(input.with_text(line))), ..io.clone() }).collect()
        }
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
            forget_changed(evaluator, &mut states, &before);
        }
        before.clone_from(&states);
        let input = lines.get(iteration).or(lines.last()).unwrap_or(io);
        let (taken, mut left) =
            fork(as_condition(evaluator, true, |evaluator| run_script(evaluator, condition, states, input)), wanted);
        ends.append(&mut left);
        states = merge_states(run_iteration(evaluator, body, taken, &mut ends, io), evaluator.budget);
    }
    ends.append(&mut states);
    ends.iter_mut().for_each(|state| state.status = Status::Unknown);
    ends
}

fn forget_changed(evaluator: &Evaluator, states: &mut [State], before: &[State]) {
    for state in states {
        evaluator.budget.spend(state.variables.len() * before.len());
        let is_new =
            |name: &Rc<str>| before.iter().all(|earlier| earlier.variables.get(name) != state.variables.get(name));
        let changed: Vec<_> = state
            .variables
            .iter()
            .filter(|(name, _)| is_new(name))
            .map(|(name, variable)| (Rc::clone(name), Value::joined(variable.values.iter(), "").transformed()))
            .collect();
        changed.into_iter().for_each(|(name, value)| _ = state.set(&name, vec![value], evaluator.budget));
        state.options.uncertain = true;
    }
}

fn case(evaluator: &mut Evaluator, subject: &Word, arms: &[Arm], mut state: State, io: &Io) -> Vec<State> {
    let subject = expand::expand_text(evaluator, subject, &mut state, io);
    let subject = subject.certain().filter(|_| !state.options.uncertain);
    let (mut ends, mut falling, mut matched) = (Vec::new(), Vec::new(), false);
    for arm in arms {
        let mut answers = Vec::new();
        for pattern in &arm.patterns {
            let pattern = expand::expand_pattern(evaluator, pattern, &mut state, io);
            let both = pattern.certain().zip(subject);
            answers.push(
                both.map(|(pattern, subject)| {
                    Pattern::new(pattern, evaluator.budget).matches(subject, evaluator.budget)
                }),
            );
        }
        let mut taken = mem::take(&mut falling);
        if !matched && answers.iter().any(|answer| *answer != Some(false)) {
            taken.push(state.clone());
        }
        matched |= answers.contains(&Some(true)) && !arm.falls_through;
        ends = merge_states(ends, evaluator.budget);
        let mut after = run_script(evaluator, &arm.body, taken, io);
        if arm.falls_through {
            falling.clone_from(&after);
        }
        ends.append(&mut after);
    }
    ends.extend((!matched).then(|| state.with_status(Status::Unknown)));
    ends
}
