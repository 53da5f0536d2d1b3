//! Assignments, and the builtins that declare variables.

use std::rc::Rc;

use palisade_effects::text::{UNKNOWN_MARK, is_one_of};
use palisade_effects::value::{Secret, Value};
use palisade_secrets::is_secret_variable;
use palisade_shell::syntax::{Assignment, Part, Word};

use crate::evaluator::Evaluator;
use crate::io::Io;
use crate::state::State;
use crate::{expand, output, variables};

pub(crate) fn assign(evaluator: &mut Evaluator, assignment: &Assignment, state: &mut State, io: &Io) {
    let name = assignment.name.as_str();
    let index = assignment.index.as_ref().map(|index| expand::expand_text(evaluator, index, state, io));
    let keeps = assignment.append || index.is_some();
    let is_array = matches!(assignment.value.0.as_slice(), [Part::Array(_)]);
    let is_new_array = (is_array || index.is_some()) && !state.variables.contains_key(name);
    let mut values =
        if keeps && !is_new_array { variables::lookup(evaluator, name, state).to_vec() } else { Vec::new() };
    let mut keys = Vec::new();
    if let [Part::Array(members)] = assignment.value.0.as_slice() {
        for mut member in expand::expand_words(evaluator, members, state, io) {
            if let Some((key, value)) = member.text.strip_prefix('[').and_then(|keyed| keyed.split_once("]=")) {
                keys.push(Value::from(key));
                let home = value
                    .strip_prefix("~/")
                    .map(|rest| format!("{}/{rest}", variables::scalar(evaluator, "HOME", state).text));
                (member.text, member.origin.guessed) = (home.unwrap_or(value.into()), true);
            }
            values.push(member);
        }
    } else {
        let mut value = expand::expand_text(evaluator, &assignment.value, state, io);
        let is_fetched = assignment.value.0.iter().any(|part| matches!(part, Part::Command { .. }))
            && value.text == UNKNOWN_MARK.to_string();
        if is_fetched && value.origin.secret.is_none() && !name.contains(char::is_lowercase) && is_secret_variable(name)
        {
            value.origin.secret = Some(Rc::new(Secret::Variable(name.into())));
        }
        let at = index.map_or(Some(0), |index| index.text.trim_matches(['[', ']']).parse::<usize>().ok());
        value.origin.guessed |= at.is_none_or(|at| at > values.len());
        match at.and_then(|at| values.get_mut(at)) {
            Some(earlier) if assignment.append => earlier.push(&value),
            Some(earlier) => *earlier = value,
            None => values.push(value),
        }
    }
    if is_array || assignment.index.is_some() {
        let is_whole = !keeps && keys.iter().all(|key| key.known().is_some());
        state.set(&variables::keys_of(name), if is_whole { keys } else { Vec::new() }, evaluator.budget);
    }
    if name == "PWD" {
        state.options.uncertain = true;
    }
    state.set(name, values, evaluator.budget).exported |=
        name == "HOME" || evaluator.context.environment.get(name).is_some();
}

pub(crate) fn export(evaluator: &mut Evaluator, name: &str, state: &mut State) {
    if let Some(variable) = state.variables_mut(evaluator.budget).get_mut(name) {
        variable.exported = true;
    }
}

/// `export`, `declare` and their kin, whose arguments may be assignments.
pub(crate) fn declare(evaluator: &mut Evaluator, builtin: &str, words: &[Word], state: &mut State, io: &Io) {
    let (mut flags, mut named) = (String::new(), false);
    for word in words {
        let assignments = match word.as_assignment() {
            Some(assignment) => vec![(assignment.name.clone(), Some(assignment), None)],
            None => expand::expand_words(evaluator, std::slice::from_ref(word), state, io)
                .into_iter()
                .map(|argument| match argument.text.split_once('=') {
                    Some((name, value)) => (name.to_owned(), None, Some(argument.with_text(value))),
                    None => (argument.text, None, None),
                })
                .collect(),
        };
        for (name, assignment, value) in assignments {
            if name.starts_with(['-', '+']) {
                flags.push_str(&name);
                continue;
            }
            named = true;
            state.options.uncertain |= name.contains(UNKNOWN_MARK) || flags.contains(['n', 'i', 'l', 'u']);
            if flags.contains('p') {
                let value = variables::scalar(evaluator, &name, state).transformed();
                output::emit(evaluator, state, &io.stdout, &value);
                continue;
            }
            let is_local = !evaluator.stack.functions.is_empty()
                && is_one_of(builtin, "local declare typeset")
                && !flags.contains('g');
            if is_local {
                let earlier = state.variables.get(name.as_str()).cloned();
                state.rarely_changed_mut(evaluator.budget).shadowed.push((name.as_str().into(), earlier));
            }
            match (assignment, value) {
                (Some(assignment), _) => assign(evaluator, &assignment, state, io),
                (_, Some(value)) => _ = state.set(&name, vec![value], evaluator.budget),
                _ if is_local => _ = state.set(&name, Vec::new(), evaluator.budget),
                _ => {}
            }
            if builtin == "export" || flags.contains('x') {
                export(evaluator, &name, state);
            }
        }
    }
    let is_listing = words.iter().all(|word| word.bare().is_some());
    if !named && is_listing && !flags.contains(['f', 'F']) && builtin != "local" {
        output::emit(evaluator, state, &io.stdout, &Value::secret(Secret::Environment));
    }
}
