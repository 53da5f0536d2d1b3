//! Subshells, and the output that comes back from them.

use std::mem;
use std::rc::Rc;

use palisade_effects::value::Value;

use crate::code;
use crate::evaluator::Evaluator;
use crate::io::{Io, Sink};
use crate::state::{State, Status};

/// Runs `body` in a copy of the shell. Only its output comes back.
pub(crate) fn run(
    evaluator: &mut Evaluator,
    mut state: State,
    io: &Io,
    body: impl FnOnce(&mut Evaluator, State) -> Vec<State>,
) -> State {
    let mut inner = State { captured: Rc::default(), ..state.clone() };
    if !inner.rarely_changed.traps.is_empty() {
        inner.rarely_changed_mut(evaluator.budget).traps.clear();
    }
    let in_loop = mem::take(&mut evaluator.stack.in_loop);
    let ends = body(evaluator, inner);
    evaluator.stack.in_loop = in_loop;
    let ends = code::leave_shell(evaluator, ends, io);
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
        state.append_output(&output, evaluator.budget);
    }
    state.with_status(Status::Unknown)
}

/// Runs `body` in a subshell, and gives what it prints.
pub(crate) fn capture(
    evaluator: &mut Evaluator,
    state: &State,
    io: &Io,
    body: impl FnOnce(&mut Evaluator, State, &Io) -> Vec<State>,
) -> Value {
    let io = Io { stdout: Sink::Captured, ..io.clone() };
    let state = State { captured: Rc::default(), ..state.clone() };
    Rc::unwrap_or_clone(run(evaluator, state, &io, |evaluator, state| body(evaluator, state, &io)).captured)
}
