//! A program's variables, directory and machine, which its children inherit.

use std::path::PathBuf;
use std::rc::Rc;

use palisade_effects::effect::Site;
use palisade_effects::value::{Secret, Value};

use crate::call::Call;
use crate::state::RarelyChangedState;
use crate::{directory, variables};

pub fn variable(call: &mut Call, name: &str) -> Value {
    variables::scalar(call.evaluator, name, &call.state)
}

/// The value that the call itself has given to a variable.
pub fn assigned(call: &Call, name: &str) -> Option<Value> {
    call.state.variables.get(name)?.values.first().cloned()
}

/// What listing the environment would print.
pub fn environment(call: &Call) -> Value {
    let is_bare = call.state.options.own_environment && call.state.rarely_changed.site != Site::Remote;
    if !is_bare {
        return Value::secret(Secret::Environment);
    }
    let exported = call.state.variables.values().filter(|variable| variable.exported);
    Value::joined(exported.flat_map(|variable| variable.values.iter()), "").transformed()
}

pub fn set_variable(call: &mut Call, name: &str, value: Value) {
    call.state.set(name, vec![value], call.evaluator.budget).exported = true;
}

pub fn clear_environment(call: &mut Call) {
    call.state.variables = Rc::default();
    call.state.options.own_environment = true;
}

pub fn change_directory(call: &mut Call, directory: &Value) {
    directory::set_cwd(call.evaluator, directory, false, &mut call.state);
}

/// Moves to another machine or into a container, where `mounts` lead back to this one.
pub fn switch_site(call: &mut Call, site: Site, cwd: &str, mounts: Vec<(PathBuf, PathBuf)>) {
    clear_environment(call);
    call.state.cwd = Rc::new(cwd.into());
    call.state.rarely_changed = Rc::new(RarelyChangedState { site, mounts, ..RarelyChangedState::default() });
}
