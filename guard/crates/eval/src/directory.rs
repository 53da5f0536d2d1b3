//! `cd`, `pushd` and `popd`.

use std::path::Path;
use std::rc::Rc;

use palisade_effects::disk;
use palisade_effects::effect::Site;
use palisade_effects::text::UNKNOWN_MARK;
use palisade_effects::value::Value;
use palisade_shell::bytes::{path_to_text, text_to_path};

use crate::evaluator::Evaluator;
use crate::io::Io;
use crate::options::Options;
use crate::state::{State, Status};
use crate::{output, variables};

pub(crate) fn change_directory(
    evaluator: &mut Evaluator,
    builtin: &str,
    arguments: &[Value],
    mut state: State,
    io: &Io,
) -> Vec<State> {
    let options = Options::leading(arguments, "");
    let mut stayed = state.clone();
    let destination = match (builtin, options.operands.first()) {
        ("popd", _) | ("pushd", None) => match state.rarely_changed_mut(evaluator.budget).directories.pop() {
            Some(directory) => Value::clone(&directory),
            None => return vec![state],
        },
        (_, None) => variables::scalar(evaluator, "HOME", &state),
        (_, Some(operand)) if operand.is("-") => variables::scalar(evaluator, "OLDPWD", &state),
        (_, Some(operand)) => operand.clone(),
    };
    let previous = Rc::clone(&state.cwd);
    if builtin == "pushd" {
        state.rarely_changed_mut(evaluator.budget).directories.push(Rc::clone(&previous));
    }
    set_cwd(evaluator, &destination, options.has("-P"), &mut state);
    state.set("OLDPWD", vec![Value::clone(&previous)], evaluator.budget);
    if builtin != "cd" {
        output::emit(evaluator, &mut state, &io.stdout, &Value::unknown());
    }
    let is_missing = state.rarely_changed.site == Site::Local
        && !evaluator.changes.may_have_created
        && state
            .cwd
            .known()
            .map(Path::new)
            .is_some_and(|path| state.known_to_exist(path) != Some(true) && !evaluator.disk.is_directory(path));
    if is_missing && (evaluator.stack.in_condition || !state.options.errexit) {
        return vec![state.with_status(Status::Success), stayed.with_status(Status::Failure)];
    }
    // `cd ""` succeeds and goes nowhere.
    if destination.origin.unset.is_some() && destination.text.len() == 1 {
        stayed.options.uncertain = true;
        return vec![state, stayed];
    }
    vec![state]
}

pub(crate) fn set_cwd(evaluator: &mut Evaluator, destination: &Value, physically: bool, state: &mut State) {
    let base = if destination.text.starts_with(['/', UNKNOWN_MARK]) { None } else { Some(&*state.cwd) };
    let mut cwd = Value::joined(base.into_iter().chain([destination]), "/");
    evaluator.budget.spend(cwd.text.len() / 8);
    if cwd.text.starts_with('/') {
        let path = &text_to_path(&cwd.text);
        let path = if physically && cwd.known().is_some() {
            evaluator.disk.resolve(path, true)
        } else {
            disk::normalised(path)
        };
        cwd.text = path_to_text(path);
    }
    (cwd.origin.glob, cwd.origin.secret, cwd.origin.unset) = Default::default();
    if state.variables.contains_key("PWD") {
        state.restore("PWD".into(), None, evaluator.budget);
    }
    state.cwd = Rc::new(cwd);
}
