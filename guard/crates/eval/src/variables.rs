//! Reads shell variables.

use std::rc::Rc;

use palisade_effects::effect::Site;
use palisade_effects::value::{Secret, Value};
use palisade_secrets::is_secret_variable;
use palisade_shell::bytes::path_to_text;
use palisade_shell::is_name;

use crate::evaluator::Evaluator;
use crate::state::State;

pub(crate) fn scalar(evaluator: &mut Evaluator, name: &str, state: &State) -> Value {
    lookup(evaluator, name, state).first().cloned().unwrap_or_default()
}

/// The values of a variable. There are none if it is known to be unset.
pub(crate) fn lookup(evaluator: &mut Evaluator, name: &str, state: &State) -> Rc<Vec<Value>> {
    if let Some(variable) = state.variables.get(name) {
        evaluator.budget.spend(variable.values.iter().map(|value| 2 + value.text.len() / 32).sum());
        return Rc::clone(&variable.values);
    }
    let is_local = state.rarely_changed.site == Site::Local;
    let value = match name {
        "@" | "*" => {
            evaluator.budget.spend(state.arguments.iter().map(|value| 2 + value.text.len() / 32).sum());
            return Rc::clone(&state.arguments);
        }
        "0" | "BASH_SOURCE" => state.rarely_changed.script_name.as_deref().cloned().unwrap_or_else(|| "bash".into()),
        _ if let Ok(position) = name.parse::<usize>() => {
            return Rc::new(state.arguments.get(position.wrapping_sub(1)).cloned().into_iter().collect());
        }
        "#" if state.arguments.iter().all(|argument| argument.certain().is_some()) => {
            state.arguments.len().to_string().into()
        }
        "PWD" => Value::clone(&state.cwd),
        "HOME" if is_local => path_to_text(&evaluator.context.home).into(),
        "HOME" => "/home/user".into(),
        "RANDOM" | "SECONDS" | "LINENO" | "UID" | "EUID" | "PPID" | "BASHPID" | "REPLY" | "OLDPWD" | "_" => {
            Value::unknown()
        }
        _ if !is_name(name) => Value::unknown(),
        _ if evaluator.budget.spend(20) && is_secret_variable(name) => Value::secret(Secret::Variable(name.into())),
        _ => {
            let inherited = evaluator.context.environment.get(name).filter(|_| !state.options.own_environment);
            let usual = || (name == "TMPDIR").then(|| "/tmp".to_owned());
            let mut value = inherited.or_else(usual).map_or_else(Value::unknown, Value::from);
            value.origin.guessed = true;
            value.origin.unset = (value.known().is_none() && !state.options.nounset).then(|| name.into());
            value
        }
    };
    Rc::new(vec![value])
}

/// Holds the keys of an array that was given whole, as `([key]=value ...)`. No variable can have this name.
pub(crate) fn keys_of(array: &str) -> String {
    format!("{array}[]")
}
