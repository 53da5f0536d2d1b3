//! The builtins that change the shell itself. Those that only print are among the programs.

use std::rc::Rc;

use palisade_effects::text::UNKNOWN_MARK;
use palisade_effects::value::Value;

use crate::evaluator::Evaluator;
use crate::expand::{self, separators};
use crate::io::Io;
use crate::options::Options;
use crate::state::{Flow, State, Status};
use crate::{code, condition, directory, files, set, source, subshell};

/// Gives the state back if `name` is no such builtin.
pub(crate) fn run(
    evaluator: &mut Evaluator,
    name: &str,
    arguments: &[Value],
    mut state: State,
    io: &Io,
) -> Result<Vec<State>, State> {
    match name {
        "cd" | "pushd" | "popd" => return Ok(directory::change_directory(evaluator, name, arguments, state, io)),
        "test" => return Ok(condition::test(evaluator, arguments, false, state)),
        "[" => {
            return Ok(condition::test(
                evaluator,
                arguments.split_last().map_or(arguments, |(_, rest)| rest),
                false,
                state,
            ));
        }
        "eval" => return Ok(code::run(evaluator, &Value::joined(arguments, " "), state, io)),
        "source" | "." => return Ok(source::source_file(evaluator, arguments, state, io)),
        "command" | "builtin" | "exec" => return Ok(command(evaluator, arguments, state, io)),
        "exit" => state.flow = Flow::Exit,
        "return" if !evaluator.stack.functions.is_empty() || !evaluator.stack.scripts.is_empty() => {
            state.flow = Flow::Return;
            state.status = match arguments.first().and_then(Value::certain) {
                Some("0") => Status::Success,
                Some(_) => Status::Failure,
                None => Status::Unknown,
            };
        }
        // Outside a loop these do nothing, and with a count they leave more than one, so they may also fall through.
        "break" | "continue" if !arguments.is_empty() || !evaluator.stack.in_loop => {}
        "break" => state.flow = Flow::Break,
        "continue" => state.flow = Flow::Continue,
        ":" | "true" | "false" | "wait" | "umask" | "ulimit" | "hash" | "return" => {}
        "set" => set::run(evaluator, arguments, &mut state, io),
        "shopt" => shopt(arguments, &mut state),
        "shift" => shift(evaluator, arguments, &mut state),
        "unset" => unset(evaluator, arguments, &mut state),
        "read" | "mapfile" | "readarray" => read_variables(evaluator, name, arguments, &mut state, io),
        "getopts" => {
            ["OPTARG", "OPTIND"].into_iter().chain(arguments.get(1).map(|name| name.text.as_str())).for_each(|name| {
                state.set(name, vec![Value::unknown()], evaluator.budget);
            })
        }
        "let" => expand::forget_assigned(evaluator, &Value::joined(arguments, " ").text, &mut state),
        "printf"
            if let [option, variable, rest @ ..] = arguments
                && option.is("-v") =>
        {
            let command = [&["printf".into()], rest].concat();
            let text = subshell::capture(evaluator, &state, io, |evaluator, state, io| {
                vec![evaluator.interpreter.run_program(evaluator, &command, state, io)]
            });
            state.set(&variable.text, vec![text], evaluator.budget);
        }
        "trap" => trap(evaluator, arguments, &mut state),
        "alias" => state = alias(evaluator, arguments, state, io),
        _ => return Err(state),
    }
    Ok(vec![state])
}

fn read_variables(evaluator: &mut Evaluator, builtin: &str, arguments: &[Value], state: &mut State, io: &Io) {
    let options =
        Options::parse(arguments, if builtin == "read" { "-a -d -i -n -N -p -t -u" } else { "-d -n -O -s -u -C -c" });
    let mut input = if io.stdin.is_some() { files::stdin(evaluator, io) } else { Value::unknown() };
    // How much has been read already is not tracked.
    input.origin.guessed = true;
    if !evaluator.budget.spend(input.text.len() / 2) {
        return;
    }
    let names: Vec<&str> = options.operands.iter().map(|name| name.text.as_str()).collect();
    if builtin != "read" {
        let lines = input.text.lines().map(|line| input.with_text(line)).collect();
        state.set(names.first().unwrap_or(&"MAPFILE"), lines, evaluator.budget);
        return;
    }
    let separators = separators(state);
    let is_separator = |c: char| separators.contains(c);
    let is_padding = |c: char| is_separator(c) && c.is_whitespace();
    let takes_all = options.value("-d").is_some() && input.origin.listing.is_none();
    let mut rest =
        if takes_all { &input.text } else { input.text.lines().next().unwrap_or_default() }.trim_matches(is_padding);
    if let Some(array) = options.value("-a") {
        let fields = rest.split(is_separator).filter(|field| !field.is_empty()).map(|field| input.with_text(field));
        state.set(&array.text, fields.collect(), evaluator.budget);
    }
    let names = if names.is_empty() { vec!["REPLY"] } else { names };
    for (index, name) in names.iter().enumerate() {
        let is_last = index + 1 == names.len();
        let unsplit = (rest, if rest.contains(UNKNOWN_MARK) { "\0" } else { "" });
        let (field, after) = rest.split_once(is_separator).filter(|_| !is_last).unwrap_or(unsplit);
        let mut value = input.with_text(field);
        // In `IFS== read name value`, the first field is only a name.
        if !is_last && index == 0 && separators == "=" {
            value.origin.secret = None;
        }
        state.set(name, vec![value], evaluator.budget);
        rest = after.trim_start_matches(is_padding);
    }
}

fn shopt(arguments: &[Value], state: &mut State) {
    let options = Options::parse(arguments, "");
    let is_on = |name: &str, before| {
        if options.operands.iter().any(|operand| operand.is(name)) { !options.has("-u") } else { before }
    };
    let glob = &mut state.options.glob;
    (glob.dotglob, glob.globstar) = (is_on("dotglob", glob.dotglob), is_on("globstar", glob.globstar));
}

fn shift(evaluator: &Evaluator, arguments: &[Value], state: &mut State) {
    let count = arguments.first().map_or(Some(1), |count| count.text.parse().ok());
    state.options.uncertain |= count.is_none();
    evaluator.budget.spend(state.arguments.iter().map(|argument| 1 + argument.text.len() / 32).sum());
    if let Some(rest) = state.arguments.get(count.unwrap_or(1)..) {
        state.arguments = Rc::new(rest.to_vec());
    }
}

fn unset(evaluator: &Evaluator, arguments: &[Value], state: &mut State) {
    let options = Options::parse(arguments, "");
    for name in &options.operands {
        if options.has("-f") {
            state.rarely_changed_mut(evaluator.budget).functions.remove(name.text.as_str());
        } else {
            state.options.uncertain |= name.text.contains(['[', UNKNOWN_MARK]);
            state.set(&name.text, Vec::new(), evaluator.budget);
        }
    }
}

fn trap(evaluator: &Evaluator, arguments: &[Value], state: &mut State) {
    if let [code, _, ..] = Options::leading(arguments, "").operands.as_slice() {
        let trap = (Rc::new(code.clone()), evaluator.location.span.clone());
        if !state.rarely_changed.traps.contains(&trap) {
            state.rarely_changed_mut(evaluator.budget).traps.push(trap);
        }
    }
}

/// An alias is taken as a function.
fn alias(evaluator: &mut Evaluator, arguments: &[Value], mut state: State, io: &Io) -> State {
    for (name, code) in arguments.iter().filter_map(|argument| argument.text.split_once('=')) {
        let is_own = code.split(' ').next() == Some(name);
        let definition = format!("{name}() {{ {}{code} \"$@\"\n}}", if is_own { "command " } else { "" });
        let before = state.clone();
        state = code::run(evaluator, &definition.into(), state, io).pop().unwrap_or(before);
    }
    state
}

fn command(evaluator: &mut Evaluator, arguments: &[Value], state: State, io: &Io) -> Vec<State> {
    let options = Options::leading(arguments, "-a");
    if options.has("-v -V") {
        let which = [&["which".into()], options.operands.as_slice()].concat();
        return evaluator.interpreter.dispatch(evaluator, &which, false, state, io);
    }
    evaluator.nested(|evaluator| evaluator.interpreter.dispatch(evaluator, &options.operands, false, state, io))
}
