//! Simple commands: expansion, then a function, a builtin or a program.

use std::mem;
use std::rc::Rc;

use palisade_effects::text::is_one_of;
use palisade_effects::value::Value;
use palisade_shell::syntax::{Assignment, Redirect, RedirectKind, Word};

use crate::evaluator::Evaluator;
use crate::io::Io;
use crate::state::{Flow, State, Status};
use crate::{assignment, builtins, expand, files, output, redirect};

pub(crate) fn simple_command(
    evaluator: &mut Evaluator,
    assignments: &[Assignment],
    words: &[Word],
    redirects: &[Redirect],
    mut state: State,
    io: &Io,
) -> Vec<State> {
    state.status = Status::Unknown;
    if let Some((first, rest)) = words.split_first()
        && let Some(name) = first.bare().filter(|name| is_one_of(name, "export declare typeset local readonly"))
    {
        let io = &redirect::apply(evaluator, redirects, &mut state, io);
        assignments.iter().for_each(|assignment| assignment::assign(evaluator, assignment, &mut state, io));
        assignment::declare(evaluator, name, rest, &mut state, io);
        return vec![state];
    }
    let arguments = expand::expand_words(evaluator, words, &mut state, io);
    let inner = &redirect::apply(evaluator, redirects, &mut state, io);
    if arguments.is_empty() {
        assignments.iter().for_each(|assignment| assignment::assign(evaluator, assignment, &mut state, io));
        // `$(<file)`
        if let ([], [Redirect { kind: RedirectKind::Read(_), .. }]) = (assignments, redirects) {
            output::emit(evaluator, &mut state, &inner.stdout, &files::stdin(evaluator, inner));
        }
        return vec![state];
    }
    let mut hidden = Vec::new();
    for assignment in assignments {
        hidden.push((Rc::from(assignment.name.as_str()), state.variables.get(assignment.name.as_str()).cloned()));
        assignment::assign(evaluator, assignment, &mut state, io);
        assignment::export(evaluator, &assignment.name, &mut state);
    }
    if state.options.xtrace && !arguments[0].is("[ test") {
        arguments
            .iter()
            .filter(|argument| argument.origin.secret.is_some())
            .for_each(|argument| output::emit(evaluator, &mut state, &io.stderr, argument));
    }
    let mut ends = dispatch(evaluator, &arguments, true, state, inner);
    for end in &mut ends {
        hidden.iter().rev().for_each(|(name, earlier)| end.restore(Rc::clone(name), earlier.clone(), evaluator.budget));
    }
    ends
}

pub(crate) fn dispatch(
    evaluator: &mut Evaluator,
    arguments: &[Value],
    with_functions: bool,
    state: State,
    io: &Io,
) -> Vec<State> {
    let Some((name, rest)) = arguments.split_first() else { return vec![state] };
    if with_functions && state.rarely_changed.functions.contains_key(name.text.as_str()) {
        return call_function(evaluator, &name.text, rest, state, io);
    }
    match builtins::run(evaluator, &name.text, rest, state, io) {
        Ok(ends) => ends,
        Err(state) => vec![evaluator.interpreter.run_program(evaluator, arguments, state, io)],
    }
}

fn call_function(evaluator: &mut Evaluator, name: &str, arguments: &[Value], mut state: State, io: &Io) -> Vec<State> {
    let Some((name, function)) =
        state.rarely_changed.functions.get_key_value(name).map(|(name, function)| (name.clone(), function.clone()))
    else {
        return vec![state];
    };
    // A second pass shows what recursion does to the arguments; more would only repeat it.
    if evaluator.stack.functions.iter().filter(|running| **running == name).count() > 1 {
        state.options.uncertain = true;
        return vec![state];
    }
    state.options.uncertain |= evaluator.stack.functions.contains(&name);
    let outer_arguments = mem::replace(&mut state.arguments, Rc::new(arguments.to_vec()));
    let outer_locals = state.rarely_changed.shadowed.len();
    let in_nested_source = evaluator.location.in_nested_source;
    evaluator.location.in_nested_source |= function.from_nested_source;
    evaluator.stack.functions.push(name);
    let in_loop = mem::take(&mut evaluator.stack.in_loop);
    let mut ends = evaluator.interpreter.run_command(evaluator, &function.body, state, io);
    evaluator.stack.in_loop = in_loop;
    evaluator.stack.functions.pop();
    evaluator.location.in_nested_source = in_nested_source;
    for end in &mut ends {
        end.arguments = Rc::clone(&outer_arguments);
        if end.flow != Flow::Exit {
            end.flow = Flow::Normal;
        }
        if end.rarely_changed.shadowed.len() > outer_locals {
            for (name, earlier) in
                end.rarely_changed_mut(evaluator.budget).shadowed.split_off(outer_locals).into_iter().rev()
            {
                end.restore(name, earlier, evaluator.budget);
            }
        }
    }
    ends
}
