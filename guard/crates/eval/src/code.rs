//! Code that arrives as text: the call itself, `eval`, `sh -c` and traps.

use std::mem;

use palisade_effects::text::{UNKNOWN_MARK, is_one_of};
use palisade_effects::value::Value;
use palisade_policies::guard::RuleId;

use crate::evaluator::Evaluator;
use crate::io::Io;
use crate::state::{Flow, State, merge_states};

/// Programs whose mere name, in text that does not parse, is reason to deny it.
const DESTRUCTIVE_WORDS: &str =
    "rm rmtree shred dd mkfs wipefs truncate -delete --hard --force printenv dropdb destroy";

pub(crate) fn run_text(evaluator: &mut Evaluator, text: &str, state: State, io: &Io) -> Vec<State> {
    match palisade_shell::parse(text, evaluator.budget) {
        Ok(script) => evaluator.interpreter.run_script(evaluator, &script, vec![state], io),
        Err(_) if evaluator.budget.is_spent() => Vec::new(),
        Err(error) => {
            evaluate_unparsed(evaluator, text, error.0, state.clone());
            vec![state]
        }
    }
}

/// Bash runs the lines before a syntax error, and another shell may run them all. So each scrap is judged as a
/// command, with quotes and brackets ignored.
pub(crate) fn evaluate_unparsed(evaluator: &mut Evaluator, text: &str, why: &str, mut state: State) {
    evaluator.hazard(RuleId::ShellUnparseable, format!("cannot be parsed: {why}"));
    evaluator.budget.spend(text.len() / 2);
    let is_break = |c: char| "\n;&|()`".contains(c);
    for scrap in text.split(is_break).take_while(|_| !evaluator.budget.is_spent()) {
        let words = scrap.split_whitespace().map(|word| word.replace(['\'', '"', '\\', '{', '}', '<'], ""));
        let words: Vec<String> = words
            .skip_while(|word| word.is_empty() || is_one_of(word, "if then else elif do while until ! time"))
            .collect();
        if let Some(word) =
            words.iter().find(|word| is_one_of(word.rsplit(['/', '.']).next().unwrap_or_default(), DESTRUCTIVE_WORDS))
        {
            return evaluator.hazard(
                RuleId::ShellUnclear,
                format!("cannot be parsed ({why}), and names `{}`", palisade_effects::text::for_display(word)),
            );
        }
        if let Ok(script) = palisade_shell::parse(&words.join(" "), evaluator.budget) {
            let in_nested_source = mem::replace(&mut evaluator.location.in_nested_source, true);
            let end = evaluator
                .interpreter
                .run_script(evaluator, &script, vec![state.clone()], &Io::default())
                .into_iter()
                .next();
            state = State { flow: Flow::Normal, ..end.unwrap_or(state) };
            evaluator.location.in_nested_source = in_nested_source;
        }
    }
}

/// Evaluates text that the call has built, in the current shell.
pub(crate) fn run(evaluator: &mut Evaluator, code: &Value, mut state: State, io: &Io) -> Vec<State> {
    let unknown_origin = mem::replace(&mut evaluator.location.unknown_origin, code.origin.clone());
    let in_nested_source = mem::replace(&mut evaluator.location.in_nested_source, true);
    state.options.uncertain |= code.origin.guessed || code.text.contains(UNKNOWN_MARK);
    // A shell takes a byte order mark for a part of the first word. The text is also judged as its author meant it.
    let meant =
        code.text.strip_prefix('\u{feff}').filter(|text| !text.starts_with('#')).map(|text| (text, state.clone()));
    let ends = evaluator.nested(|evaluator| run_text(evaluator, &code.text, state, io));
    if let Some((text, state)) = meant {
        evaluator.nested(|evaluator| run_text(evaluator, text, state, io));
    }
    (evaluator.location.unknown_origin, evaluator.location.in_nested_source) = (unknown_origin, in_nested_source);
    ends
}

/// Runs the traps, with the variables as they are at the end.
pub(crate) fn leave_shell(evaluator: &mut Evaluator, mut ends: Vec<State>, io: &Io) -> Vec<State> {
    if ends.iter().all(|end| end.rarely_changed.traps.is_empty()) {
        return ends;
    }
    ends.iter_mut().for_each(|end| (end.flow, end.status) = Default::default());
    let mut ends = merge_states(ends, evaluator.budget);
    for end in &mut ends {
        for (code, span) in mem::take(&mut end.rarely_changed_mut(evaluator.budget).traps) {
            let outer = mem::replace(&mut evaluator.location.span, span);
            run(evaluator, &code, end.clone(), io);
            evaluator.location.span = outer;
        }
    }
    ends
}
