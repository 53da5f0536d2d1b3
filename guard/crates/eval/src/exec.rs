//! Programs, shells and scripts that a program runs in turn.

use std::mem;
use std::rc::Rc;

use palisade_effects::disk::Reader;
use palisade_effects::value::Value;
use palisade_shell::bytes::path_to_text;

use crate::call::Call;
use crate::io::Sink;
use crate::source::{self, Script};
use crate::state::{ShellOptions, State};
use crate::{code, output, set, subshell};

/// Runs another program with this one's input and output.
pub fn run(call: &mut Call, command: &[Value]) {
    if command.is_empty() {
        return;
    }
    call.printed = true;
    let (state, io) = (call.state.clone(), &call.io);
    let ends = call.evaluator.nested(|evaluator| evaluator.interpreter.dispatch(evaluator, command, true, state, io));
    if let Some(end) = ends.into_iter().next() {
        call.state.captured = end.captured;
    }
}

/// What `work` prints.
pub fn output_of(call: &mut Call, work: impl FnOnce(&mut Call)) -> Value {
    let earlier =
        (mem::take(&mut call.state.captured), mem::replace(&mut call.io.stdout, Sink::Captured), call.printed);
    work(call);
    let output = mem::replace(&mut call.state.captured, earlier.0);
    (call.io.stdout, call.printed) = (earlier.1, earlier.2);
    Rc::unwrap_or_clone(output)
}

/// Runs `code` in a new shell. `arguments` start with `$0`, and `flags` are those of `set`.
pub fn shell_with(call: &mut Call, code: &Value, arguments: &[Value], flags: &str) {
    call.printed = true;
    let (evaluator, io) = (&mut *call.evaluator, &call.io);
    let parent = State { captured: mem::take(&mut call.state.captured), ..call.state.clone() };
    let after = subshell::run(evaluator, parent, io, |evaluator, mut state| {
        state.variables_mut(evaluator.budget).retain(|_, variable| variable.exported);
        state.options = ShellOptions { own_environment: state.options.own_environment, ..ShellOptions::default() };
        set::run(evaluator, &[format!("-{flags}").into()], &mut state, io);
        state.arguments = Rc::new(arguments.get(1..).unwrap_or_default().to_vec());
        state.rarely_changed_mut(evaluator.budget).script_name = arguments.first().cloned().map(Rc::new);
        let outer = (mem::take(&mut evaluator.stack.in_condition), mem::take(&mut evaluator.stack.functions));
        let ends = code::run(evaluator, code, state, io);
        (evaluator.stack.in_condition, evaluator.stack.functions) = outer;
        ends
    });
    call.state.captured = after.captured;
}

pub fn shell(call: &mut Call, code: &Value) {
    shell_with(call, code, &[], "");
}

/// Joins `words` with spaces and gives them to a shell, as ssh and watch do.
pub fn shell_words(call: &mut Call, words: &[Value]) {
    shell(call, &Value::joined(words, " "));
}

/// Evaluates the file at `path` with `evaluate`, unless it is trusted.
pub fn follow(call: &mut Call, path: &Value, evaluate: impl FnOnce(&mut Call, &Value)) {
    follow_as(call, Reader::Other, path, evaluate);
}

pub fn follow_as(call: &mut Call, reader: Reader, path: &Value, evaluate: impl FnOnce(&mut Call, &Value)) {
    let Some(script) = load_script(call, path, reader) else { return };
    follow_script(call, &script, evaluate);
}

/// The same for the input, which may come straight from a file.
pub fn follow_input(call: &mut Call, evaluate: impl FnOnce(&mut Call, &Value)) {
    follow_input_as(call, Reader::Other, evaluate);
}

pub fn follow_input_as(call: &mut Call, reader: Reader, evaluate: impl FnOnce(&mut Call, &Value)) {
    let input = call.input();
    call.set_input(None);
    match input.origin.file.as_deref().filter(|_| input.text.len() == 1) {
        Some(path) => follow_as(call, reader, &path_to_text(path).into(), evaluate),
        None => evaluate(call, &input),
    }
}

pub fn follow_script(call: &mut Call, script: &Script, evaluate: impl FnOnce(&mut Call, &Value)) {
    let mut output = Rc::default();
    let state = State { captured: Rc::default(), ..call.state.clone() };
    let is_trusted = source::follow(call.evaluator, script, |evaluator| {
        let mut child = Call::new(state, evaluator, call.name, call.args, call.io.clone());
        evaluate(&mut child, &script.code);
        output = child.finish();
        output.origin.secret.is_some()
    });
    call.printed = true;
    output::emit(
        call.evaluator,
        &mut call.state,
        &Sink::Captured,
        &if is_trusted { Value::unknown() } else { Rc::unwrap_or_clone(output) },
    );
}

/// The script at `path`, unless it is one that the guard does not read.
pub fn load_script(call: &mut Call, path: &Value, reader: Reader) -> Option<Script> {
    source::load(call.evaluator, &call.state, path, &call.io, reader)
}
