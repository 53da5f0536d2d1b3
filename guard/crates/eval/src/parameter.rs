//! Variables, and `${...}` with its operators.

use palisade_effects::value::{Origin, Secret, Value};
use palisade_shell::is_name;
use palisade_shell::limits::Budget;
use palisade_shell::pattern::Pattern;
use palisade_shell::syntax::Parameter;

use crate::evaluator::Evaluator;
use crate::io::Io;
use crate::state::State;
use crate::variables::{self, keys_of};

pub(crate) enum Expanded {
    /// `joined` is for `$*`, and for anything that is one word even when empty.
    Values { values: Vec<Value>, joined: bool },
    /// The operand stands in, to be expanded in place.
    Operand { guessed: Origin },
}

fn single(value: Value) -> Expanded {
    Expanded::Values { values: vec![value], joined: true }
}

/// Applies `offset` or `offset:length`.
fn slice<'a, T>(items: &'a [T], bounds: &str) -> Option<&'a [T]> {
    let number = |text: &str| text.trim().trim_matches(['(', ')']).parse::<isize>().ok();
    let (offset, length) = bounds.split_once(':').map_or((bounds, None), |(offset, length)| (offset, Some(length)));
    let offset = if offset.is_empty() { 0 } else { number(offset)? };
    let start = if offset < 0 { items.len().checked_add_signed(offset) } else { Some(offset.unsigned_abs()) };
    let rest = start.and_then(|start| items.get(start..)).unwrap_or_default();
    match length.map(number) {
        None => Some(rest),
        Some(Some(length @ ..0)) => rest.get(..rest.len().checked_add_signed(length)?),
        Some(length) => rest.get(..length?.unsigned_abs().min(rest.len())),
    }
}

fn edit(text: &str, operator: &str, operand: &str, replacement: &str, budget: &Budget) -> Option<String> {
    budget.spend(text.len() / 4).then_some(())?;
    let chars: Vec<char> = text.chars().collect();
    let pattern = Pattern::new(operand, budget);
    let ends = |start| pattern.ends(&chars, start, budget);
    let longest = |start| ends(start).iter().rposition(|&reached| reached);
    let mut suffixes = (0..=chars.len()).filter(|&start| !budget.is_spent() && ends(start)[chars.len()]);
    let part = |range: std::ops::Range<usize>| chars[range].iter().collect::<String>();
    let first_and_rest = || (part(0..chars.len().min(1)), part(chars.len().min(1)..chars.len()));
    Some(match operator {
        "#" => part(ends(0).iter().position(|&reached| reached).unwrap_or(0)..chars.len()),
        "##" => part(longest(0).unwrap_or(0)..chars.len()),
        "%" => part(0..suffixes.next_back().unwrap_or(chars.len())),
        "%%" => part(0..suffixes.next().unwrap_or(chars.len())),
        "/#" => longest(0).map_or_else(|| text.into(), |end| replacement.to_owned() + &part(end..chars.len())),
        "/%" => suffixes.next().map_or_else(|| text.into(), |start| part(0..start) + replacement),
        "/" | "//" if chars.is_empty() && !operand.is_empty() && longest(0).is_some() => replacement.into(),
        "/" | "//" => {
            let (mut result, mut at, mut replaces) = (String::new(), 0, true);
            while at < chars.len() {
                budget.spend(1).then_some(())?;
                if let Some(end) = replaces.then(|| longest(at)).flatten().filter(|&end| end > at) {
                    budget.spend_bytes(replacement.len());
                    result.push_str(replacement);
                    (at, replaces) = (end, operator == "//");
                } else {
                    result.push(chars[at]);
                    at += 1;
                }
            }
            result
        }
        ":" if !text.contains(palisade_effects::text::UNKNOWN_MARK) => slice(&chars, operand)?.iter().collect(),
        _ if !operand.is_empty() => return None,
        "^^" => text.to_uppercase(),
        ",," => text.to_lowercase(),
        "^" => first_and_rest().0.to_uppercase() + &first_and_rest().1,
        "," => first_and_rest().0.to_lowercase() + &first_and_rest().1,
        _ => return None,
    })
}

fn keyed(array: &str, key: Option<&str>, values: &[Value], state: &State) -> Option<Value> {
    let keys = Some(&state.variables.get(keys_of(array).as_str())?.values).filter(|keys| keys.len() == values.len())?;
    values.get(keys.iter().rposition(|known| Some(known.text.as_str()) == key)?).cloned()
}

pub(crate) fn expand(evaluator: &mut Evaluator, parameter: &Parameter, state: &mut State, io: &Io) -> Expanded {
    let index = parameter.index.as_ref().map(|index| evaluator.interpreter.expand_text(evaluator, index, state, io));
    let index = index.as_ref().map(|index| index.text.trim_matches(['[', ']']));
    let mut name = parameter.name.clone();
    if parameter.indirect {
        match variables::scalar(evaluator, &name, state) {
            _ if index.is_some() || matches!(parameter.operator, "@" | "~") => return single(Value::unknown()),
            named if named.known().is_some() => name = named.text,
            _ if parameter.operator.ends_with('+') => {
                return Expanded::Operand { guessed: Origin { guessed: true, ..Origin::default() } };
            }
            _ => return single(Value::secret(Secret::Environment)),
        }
    }
    let all = variables::lookup(evaluator, &name, state);
    let spread = if matches!(name.as_str(), "@" | "*") {
        Some(name.as_str())
    } else {
        index.filter(|index| matches!(*index, "@" | "*"))
    };
    let mut values = match index.map(str::parse::<isize>) {
        _ if spread.is_some() => all.to_vec(),
        None => all.first().cloned().into_iter().collect(),
        Some(Ok(at)) => all
            .get(if at < 0 { all.len().wrapping_add_signed(at) } else { at.unsigned_abs() })
            .cloned()
            .into_iter()
            .collect(),
        Some(Err(_)) if let Some(value) = keyed(&name, index, &all, state) => vec![value],
        // With an index that is not worked out, any member may be meant.
        Some(Err(_)) => {
            let mut values = all.to_vec();
            values.iter_mut().for_each(|value| value.origin.guessed = true);
            values.push(Value::unknown());
            return Expanded::Values { values, joined: false };
        }
    };
    let is_certain = values.iter().all(|value| value.certain().is_some());
    if parameter.length {
        let length =
            if spread.is_some() { values.len() } else { values.first().map_or(0, |value| value.text.chars().count()) };
        return single(if is_certain { length.to_string().into() } else { Value::unknown() });
    }
    let joined = spread != Some("@");
    if parameter.operator.ends_with(['-', '=', '+', '?']) {
        return alternative(evaluator, parameter, values, joined, state, io);
    }
    let operand = evaluator.interpreter.expand_pattern(evaluator, &parameter.operand, state, io);
    let replacement = evaluator.interpreter.expand_text(evaluator, &parameter.replacement, state, io);
    if parameter.operator == ":" && spread.is_some() {
        if !is_name(&name) {
            values.insert(0, variables::scalar(evaluator, "0", state));
        }
        values =
            slice(&values, &operand.text).map_or_else(|| vec![Value::joined(&values, "").transformed()], <[_]>::to_vec);
    } else if !parameter.operator.is_empty() {
        for value in &mut values {
            let edited = operand.known().and_then(|operand| {
                edit(&value.text, parameter.operator, operand, &replacement.text, evaluator.budget)
            });
            let is_exact = value.known().is_some()
                || edited.as_ref().is_some_and(|text| text.contains(palisade_effects::text::UNKNOWN_MARK));
            match edited.filter(|_| is_exact) {
                Some(text) if text == value.text => {}
                Some(text) => (value.text, value.origin.listing) = (text, None),
                None => *value = value.transformed(),
            }
            value.origin.join(&replacement.origin);
        }
    }
    Expanded::Values { values, joined }
}

/// `${x:-word}` and its kin. A variable that nothing is known of counts as unset, but as set for `:+`.
fn alternative(
    evaluator: &mut Evaluator,
    parameter: &Parameter,
    mut values: Vec<Value>,
    joined: bool,
    state: &mut State,
    io: &Io,
) -> Expanded {
    let whole = Value::joined(&values, " ");
    let is_missing = values.is_empty() || (parameter.operator.starts_with(':') && whole.text.is_empty());
    let is_unknown = whole.text == Value::unknown().text;
    let guessed = whole.certain().is_none();
    let kept_taint = Origin {
        secret: whole.origin.secret.clone(),
        overflowed: whole.origin.overflowed,
        guessed,
        ..Origin::default()
    };
    match parameter.operator.trim_start_matches(':') {
        "+" if !is_missing => return Expanded::Operand { guessed: Origin { guessed, ..Origin::default() } },
        "-" if is_missing || (is_unknown && !parameter.operand.0.is_empty()) => {
            return Expanded::Operand { guessed: kept_taint };
        }
        "=" if is_missing || is_unknown => {
            let mut value = evaluator.interpreter.expand_text(evaluator, &parameter.operand, state, io);
            value.origin.join(&kept_taint);
            state.set(&parameter.name, vec![value.clone()], evaluator.budget);
            return single(value);
        }
        "?" => {
            values.iter_mut().for_each(|value| value.origin.unset = None);
            if is_missing || whole.origin.unset.is_some() {
                values = vec![Value::unknown()];
                state.set(&parameter.name, values.clone(), evaluator.budget);
            }
        }
        "+" => values = vec![whole],
        _ => {}
    }
    // The operand's commands are judged even where it is not used.
    evaluator.interpreter.expand_text(evaluator, &parameter.operand, state, io);
    Expanded::Values { values, joined }
}
