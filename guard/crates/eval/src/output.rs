//! Sends output where it goes: to the agent, a pipe, a file or the network.

use std::path::Path;
use std::rc::Rc;

use palisade_effects::effect::{Route, WriteMode};
use palisade_effects::value::Value;

use crate::evaluator::Evaluator;
use crate::io::{Io, Sink};
use crate::state::State;
use crate::{files, subshell};

pub(crate) fn emit(evaluator: &mut Evaluator, state: &mut State, sink: &Sink, output: &Value) {
    match sink {
        Sink::Captured => state.append_output(output, evaluator.budget),
        _ if !evaluator.budget.spend_bytes(output.text.len()) => {}
        Sink::Shown => files::reveal(evaluator, output, Route::Printed),
        Sink::Network => files::reveal(evaluator, output, Route::Uploaded),
        Sink::Discarded => {}
        Sink::File(target) => files::store(evaluator, target, output),
        Sink::Process(script) => {
            let io = Io { stdin: Some(Rc::new(output.clone())), ..Io::default() };
            subshell::run(evaluator, state.clone(), &io, |evaluator, state| {
                evaluator.interpreter.run_script(evaluator, script, vec![state], &io)
            });
        }
    }
}

/// Opens `path` for writing.
pub(crate) fn open(evaluator: &mut Evaluator, state: &State, path: &Value, mode: WriteMode, io: &Io) -> Sink {
    match path.text.as_str() {
        "/dev/null" | "/dev/zero" => Sink::Discarded,
        "/dev/stdout" | "/dev/fd/1" | "/proc/self/fd/1" => io.stdout.clone(),
        "/dev/stderr" | "/dev/fd/2" | "/proc/self/fd/2" => io.stderr.clone(),
        "/dev/tty" => Sink::Shown,
        text if files::is_socket(evaluator, text) => Sink::Network,
        text if Path::new(text).starts_with("/dev/fd") => Sink::Shown,
        _ => {
            let target = files::resolve(evaluator, state, path, true);
            files::begin_write(evaluator, target.clone(), mode);
            Sink::File(Rc::new(target))
        }
    }
}
