//! `test`, `[` and `[[`.
//!
//! Only a comparison of text that is certain rules a branch out. A test of a file never does, since the disk may
//! change before it runs; each branch only learns what the test would have shown.

use palisade_effects::value::Value;
use palisade_shell::pattern::{self, Pattern};
use palisade_shell::syntax::Word;

use crate::evaluator::Evaluator;
use crate::io::Io;
use crate::state::{State, Status};
use crate::{expand, files};

pub(crate) fn extended_test(evaluator: &mut Evaluator, words: &[Word], mut state: State, io: &Io) -> Vec<State> {
    let mut operands: Vec<Value> = Vec::new();
    for word in words {
        let is_pattern = operands.last().is_some_and(|operator| operator.is("= == !="));
        operands.push(if is_pattern {
            expand::expand_pattern(evaluator, word, &mut state, io)
        } else {
            expand::expand_text(evaluator, word, &mut state, io)
        });
    }
    test(evaluator, &operands, true, state)
}

pub(crate) fn test(evaluator: &mut Evaluator, mut operands: &[Value], has_patterns: bool, state: State) -> Vec<State> {
    let mut negated = false;
    while let [first, rest @ ..] = operands
        && first.text == "!"
        && !rest.is_empty()
    {
        (negated, operands) = (!negated, rest);
    }
    let status = |holds: bool| if holds != negated { Status::Success } else { Status::Failure };
    let decided = |holds: Option<bool>, state: State| {
        let status = holds.filter(|_| !state.options.uncertain).map_or(Status::Unknown, status);
        vec![state.with_status(status)]
    };
    let (subject, wants_empty) = match operands {
        [operator, path] if operator.is("-e -f -d -s -r -L -h") => {
            let target = files::resolve(evaluator, &state, path, true);
            let Some(path) = target.local() else { return decided(None, state) };
            let (mut present, mut absent) = (state.clone(), state);
            present.note_existence(path, true);
            // A directory that fails `-f` is still there.
            if operator.is("-e -s") || (operator.is("-f -r") && !evaluator.disk.is_directory(path)) {
                absent.note_existence(path, false);
            }
            return vec![present.with_status(status(true)), absent.with_status(status(false))];
        }
        [left, operator, right] if operator.is("= == !=") => {
            let equal = left.certain().zip(right.certain()).map(|(left, right)| match has_patterns {
                true if pattern::has_wildcard(right) => {
                    Pattern::new(right, evaluator.budget).matches(left, evaluator.budget)
                }
                true => left == pattern::unescaped(right),
                false => left == right,
            });
            return decided(equal.map(|equal| equal != operator.is("!=")), state);
        }
        [operator, subject] if operator.is("-n -z") => (subject, operator.is("-z")),
        [subject] => (subject, false),
        _ => return decided(None, assume_checked(evaluator, operands, state)),
    };
    match &subject.origin.unset {
        Some(name) => {
            let mut set = state.clone();
            set.set(name, vec![Value::unknown()], evaluator.budget);
            vec![set.with_status(status(!wants_empty)), state.with_status(status(wants_empty))]
        }
        None => decided(subject.certain().map(|text| text.is_empty() == wants_empty), state),
    }
}

/// A variable that a longer test looks at is taken to be guarded against being empty.
fn assume_checked(evaluator: &Evaluator, operands: &[Value], mut state: State) -> State {
    for name in operands.iter().filter_map(|operand| operand.origin.unset.as_ref()) {
        state.set(name, vec![Value::unknown()], evaluator.budget);
    }
    state
}
