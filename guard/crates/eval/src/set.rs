//! `set`, and so the options of a new shell.

use std::rc::Rc;

use palisade_effects::value::{Secret, Value};

use crate::evaluator::Evaluator;
use crate::io::Io;
use crate::output;
use crate::state::State;

pub(crate) fn run(evaluator: &mut Evaluator, arguments: &[Value], state: &mut State, io: &Io) {
    if arguments.is_empty() {
        return output::emit(evaluator, state, &io.stdout, &Value::secret(Secret::Environment));
    }
    let mut rest = arguments;
    while let [flags, after @ ..] = rest
        && flags.text.starts_with(['-', '+'])
    {
        rest = after;
        if flags.is("-- -") {
            state.arguments = Rc::new(rest.to_vec());
            return;
        }
        let named = if flags.text.contains('o') { rest.split_off_first().map(|name| name.text.as_str()) } else { None };
        let options = &mut state.options;
        for (letter, name, option) in [
            ('e', "errexit", &mut options.errexit),
            ('u', "nounset", &mut options.nounset),
            ('x', "xtrace", &mut options.xtrace),
            ('a', "allexport", &mut options.allexport),
            ('f', "noglob", &mut options.noglob),
        ] {
            if flags.text.contains(letter) || named == Some(name) {
                *option = flags.text.starts_with('-');
            }
        }
    }
    if !rest.is_empty() {
        state.arguments = Rc::new(rest.to_vec());
    }
}
