//! Applies redirects.

use std::rc::Rc;

use palisade_effects::effect::WriteMode;
use palisade_effects::value::Value;
use palisade_shell::syntax::{Part, Redirect, RedirectKind, Word};

use crate::evaluator::Evaluator;
use crate::io::{Io, Sink};
use crate::state::State;
use crate::{expand, files, output};

pub(crate) fn apply(evaluator: &mut Evaluator, redirects: &[Redirect], state: &mut State, outer: &Io) -> Io {
    let mut io = outer.clone();
    for Redirect { descriptor, kind } in redirects {
        let mut input = match kind {
            RedirectKind::Heredoc(body) => {
                body.get().map(|body| expand::expand_text(evaluator, body, state, outer)).unwrap_or_default()
            }
            RedirectKind::HereString(word) => expand::expand_text(evaluator, word, state, outer).line(),
            RedirectKind::Read(word) => {
                let paths = expand::expand_words(evaluator, std::slice::from_ref(word), state, outer);
                Value::joined(
                    &paths.iter().map(|path| files::read(evaluator, state, path, &io)).collect::<Vec<_>>(),
                    "",
                )
            }
            RedirectKind::Write { target, append, with_stderr } => {
                let sink = open_word(evaluator, target, *append, state, &io);
                io.point(*descriptor, sink, *with_stderr);
                continue;
            }
            RedirectKind::Duplicate(word) => {
                match word.bare() {
                    Some("1") => io.point(*descriptor, io.stdout.clone(), false),
                    Some("2") => io.point(*descriptor, io.stderr.clone(), false),
                    Some("-") => io.point(*descriptor, Sink::Discarded, false),
                    Some(number) if number.trim_end_matches('-').parse::<u32>().is_ok() => {
                        io.point(*descriptor, Sink::Shown, false)
                    }
                    _ if *descriptor == 1 => {
                        let sink = open_word(evaluator, word, false, state, &io);
                        io.point(1, sink, true);
                    }
                    _ => drop(expand::expand_text(evaluator, word, state, outer)),
                }
                continue;
            }
        };
        // Other descriptors are not told apart from standard input, so they add to it.
        if let Some(stdin) = io.stdin.as_ref().filter(|_| *descriptor != 0) {
            evaluator.budget.spend_bytes(stdin.text.len());
            input.push(stdin);
        }
        io.stdin = Some(Rc::new(input));
    }
    io
}

fn open_word(evaluator: &mut Evaluator, word: &Word, append: bool, state: &mut State, io: &Io) -> Sink {
    if let [Part::Process { script, .. }] = word.0.as_slice() {
        let sink = Sink::Process(Rc::clone(script));
        output::emit(evaluator, state, &sink, &Value::default());
        return sink;
    }
    let mode = if append { WriteMode::Append } else { WriteMode::Replace };
    let paths = expand::expand_words(evaluator, std::slice::from_ref(word), state, io);
    paths.iter().fold(Sink::Discarded, |_, path| output::open(evaluator, state, path, mode, io))
}
