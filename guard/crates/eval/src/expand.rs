//! Turns words into arguments: tildes, expansions, splitting and wildcards.

use std::mem;
use std::rc::Rc;

use palisade_effects::disk::Planned;
use palisade_effects::effect::Site;
use palisade_effects::text::UNKNOWN_MARK;
use palisade_effects::value::{Glob, Value};
use palisade_shell::bytes::text_to_path;
use palisade_shell::pattern::{self, Pattern};
use palisade_shell::syntax::{Part, Script, Word};

use crate::evaluator::Evaluator;
use crate::io::{Io, Sink};
use crate::parameter::{self, Expanded};
use crate::state::State;
use crate::{braces, code, output, subshell, variables};

/// The arguments that one word is turning into.
#[derive(Default)]
struct Fields {
    /// Each with the pattern that it also is.
    done: Vec<(Value, String)>,
    text: Value,
    pattern: String,
    started: bool,
    /// White space has just ended a field, so a delimiter that follows belongs to it.
    after_space: bool,
    /// Absent where words are not split.
    separators: Option<String>,
    wants_pattern: bool,
}

impl Fields {
    fn push(&mut self, value: &Value, quoted: bool) {
        self.text.push(value);
        match (self.wants_pattern, quoted) {
            (true, true) => pattern::push_escaped(&mut self.pattern, &value.text),
            (true, false) => self.pattern.push_str(&value.text),
            (false, _) => {}
        }
        self.started |= quoted || !value.text.is_empty();
        self.after_space &= !self.started;
    }

    fn push_split(&mut self, value: &Value) {
        let Some(separators) = self.separators.clone() else { return self.push(value, false) };
        for piece in value.text.split_inclusive(|c| separators.contains(c)) {
            let separator = piece.chars().next_back().filter(|c| separators.contains(*c));
            self.push(&value.with_text(&piece[..piece.len() - separator.map_or(0, char::len_utf8)]), false);
            match separator {
                Some(' ' | '\t' | '\n') => {
                    let ends_field = self.started;
                    self.finish();
                    self.after_space |= ends_field;
                }
                Some(_) => {
                    self.started |= !mem::take(&mut self.after_space);
                    self.finish();
                }
                None => {}
            }
        }
    }

    fn finish(&mut self) {
        let field = (mem::take(&mut self.text), mem::take(&mut self.pattern));
        if mem::take(&mut self.started) {
            self.done.push(field);
        }
    }
}

pub(crate) fn separators(state: &State) -> String {
    let custom = state.variables.get("IFS").and_then(|variable| variable.values.first());
    custom
        .filter(|value| value.text.len() < 32 && !value.text.contains(UNKNOWN_MARK))
        .map_or(" \t\n", |value| &value.text)
        .into()
}

pub(crate) fn expand_words(evaluator: &mut Evaluator, words: &[Word], state: &mut State, io: &Io) -> Vec<Value> {
    let mut arguments = Vec::with_capacity(words.len());
    for word in words {
        match word.0.as_slice() {
            [Part::Quoted(text)] => arguments.push(evaluator.literal(text)),
            [Part::Bare(text)] if !text.contains(['{', '~', '*', '?', '[', '(']) => {
                arguments.push(evaluator.literal(text))
            }
            parts if parts.iter().any(|part| matches!(part, Part::Bare(text) if text.contains('{'))) => {
                for word in braces::expand(word, evaluator.budget) {
                    expand_word(evaluator, &word, state, io, &mut arguments);
                }
            }
            _ => expand_word(evaluator, word, state, io, &mut arguments),
        }
    }
    arguments
}

fn expand_word(evaluator: &mut Evaluator, word: &Word, state: &mut State, io: &Io, arguments: &mut Vec<Value>) {
    let mut fields = Fields { separators: Some(separators(state)), wants_pattern: true, ..Fields::default() };
    let is_assignment = matches!(word.0.first(), Some(Part::Bare(text)) if text.split_once('=').is_some_and(|(name, _)| palisade_shell::is_name(name)));
    expand_parts(evaluator, word, is_assignment, false, &mut fields, state, io);
    fields.finish();
    for (field, pattern) in fields.done {
        if evaluator.budget.spend(4) && !state.options.noglob && pattern::has_wildcard(&pattern) {
            expand_glob(evaluator, field, &pattern, state, arguments);
        } else {
            arguments.push(field);
        }
    }
}

pub(crate) fn expand_glob(
    evaluator: &mut Evaluator,
    mut field: Value,
    pattern: &str,
    state: &State,
    arguments: &mut Vec<Value>,
) {
    let last = Pattern::new(pattern.trim_end_matches('/').rsplit('/').next().unwrap_or_default(), evaluator.budget);
    let takes_all = ["any.name", ".any.name"].iter().any(|name| last.matches(name, evaluator.budget));
    field.origin.glob = if takes_all { Glob::Everything } else { Glob::Some };
    let cwd = if pattern.starts_with('/') { Some("/") } else { state.cwd.known() };
    let matches = match cwd.filter(|_| state.rarely_changed.site == Site::Local && field.known().is_some()) {
        Some(cwd) => evaluator.disk.glob(&text_to_path(cwd), pattern, state.options.glob),
        None => Vec::new(),
    };
    if matches.is_empty() {
        field.origin.guessed = true;
        arguments.push(field);
    } else {
        arguments.extend(matches.into_iter().map(|path| field.with_text(path)));
    }
}

/// Expands a word that is neither split nor matched against files, such as an assignment's value.
pub(crate) fn expand_text(evaluator: &mut Evaluator, word: &Word, state: &mut State, io: &Io) -> Value {
    let mut fields = Fields::default();
    expand_parts(evaluator, word, false, false, &mut fields, state, io);
    fields.text
}

/// The same, with what was quoted escaped.
pub(crate) fn expand_pattern(evaluator: &mut Evaluator, word: &Word, state: &mut State, io: &Io) -> Value {
    let mut fields = Fields { wants_pattern: true, ..Fields::default() };
    expand_parts(evaluator, word, false, false, &mut fields, state, io);
    Value { text: fields.pattern, origin: fields.text.origin }
}

fn expand_parts(
    evaluator: &mut Evaluator,
    word: &Word,
    is_assignment: bool,
    splits_bare: bool,
    fields: &mut Fields,
    state: &mut State,
    io: &Io,
) {
    for (index, part) in word.0.iter().enumerate() {
        if !evaluator.budget.spend(2) {
            return;
        }
        match part {
            Part::Quoted(text) => fields.push(&evaluator.literal(text), true),
            Part::Bare(text) => {
                let start = if is_assignment { text.find('=').map_or(0, |at| at + 1) } else { 0 };
                let tilde =
                    (index == 0).then(|| expand_tilde(evaluator, &text[start..], word.0.len() == 1, state)).flatten();
                let mut rest = text.as_str();
                if let Some((directory, after)) = tilde {
                    fields.push(&text[..start].into(), false);
                    fields.push(&directory, true);
                    rest = after;
                }
                if splits_bare {
                    fields.push_split(&evaluator.literal(rest))
                } else {
                    fields.push(&evaluator.literal(rest), false)
                }
            }
            Part::Parameter { parameter, quoted } => {
                match evaluator.nested(|evaluator| Some(parameter::expand(evaluator, parameter, state, io))) {
                    Some(Expanded::Values { values, joined }) => {
                        push_values(evaluator, &values, joined, *quoted, fields)
                    }
                    Some(Expanded::Operand { guessed }) => {
                        fields.push(&Value { text: String::new(), origin: guessed }, *quoted);
                        evaluator.nested(|evaluator| {
                            expand_parts(evaluator, &parameter.operand, false, true, fields, state, io)
                        });
                    }
                    None => {}
                }
            }
            Part::Command { script, quoted } => {
                let mut inner = state.clone();
                inner.options.errexit = false;
                let mut output = output_of(evaluator, script, &inner, io);
                output.text.truncate(output.text.trim_end_matches('\n').len());
                push_values(evaluator, &[output], false, *quoted, fields);
            }
            Part::Process { script, takes_input: true } => {
                output::emit(evaluator, state, &Sink::Process(Rc::clone(script)), &Value::default());
                fields.push(&"/dev/fd/63".into(), true);
            }
            Part::Process { script, .. } => {
                let output = output_of(evaluator, script, state, io);
                let path = format!("/dev/fd/{}", 64 + evaluator.disk.planned.len());
                evaluator.disk.planned.insert(path.clone().into(), Planned::File(output));
                fields.push(&path.into(), true);
            }
            Part::Arithmetic(expression) => {
                evaluator.nested(|evaluator| arithmetic(evaluator, expression, state, io));
                fields.push(&Value::unknown(), true);
            }
            Part::Array(members) => {
                let members = evaluator.nested(|evaluator| expand_words(evaluator, members, state, io));
                fields.push(&Value::joined(&members, " "), true);
            }
            Part::Broken(code) => {
                code::evaluate_unparsed(evaluator, code, "a substitution does not parse", state.clone());
                fields.push(&Value::unknown(), true);
            }
        }
    }
}

fn output_of(evaluator: &mut Evaluator, script: &Script, state: &State, io: &Io) -> Value {
    subshell::capture(evaluator, state, io, |evaluator, state, io| {
        evaluator.interpreter.run_script(evaluator, script, vec![state], io)
    })
}

fn push_values(evaluator: &Evaluator, values: &[Value], joined: bool, quoted: bool, fields: &mut Fields) {
    for (index, value) in values.iter().enumerate() {
        let splits = !quoted && fields.separators.is_some();
        if !evaluator.budget.spend(2 + value.text.len() / if splits { 1 } else { 16 }) {
            return;
        }
        match &fields.separators {
            _ if index == 0 => {}
            Some(separators) if joined && quoted => {
                fields.push(&separators.chars().take(1).collect::<String>().into(), true)
            }
            Some(_) => fields.finish(),
            None => fields.push(&" ".into(), true),
        }
        if quoted { fields.push(value, true) } else { fields.push_split(value) }
    }
    fields.started |= quoted && joined;
}

/// The directory that a leading `~` names, and the text after it.
fn expand_tilde<'t>(
    evaluator: &mut Evaluator,
    text: &'t str,
    is_whole_word: bool,
    state: &State,
) -> Option<(Value, &'t str)> {
    let rest = text.strip_prefix('~')?;
    let (user, after) = rest.split_at(rest.find('/').or(is_whole_word.then_some(rest.len()))?);
    let directory = match user {
        "" => variables::scalar(evaluator, "HOME", state),
        "+" => Value::clone(&state.cwd),
        "-" => variables::scalar(evaluator, "OLDPWD", state),
        _ if variables::scalar(evaluator, "USER", state).text == user => variables::scalar(evaluator, "HOME", state),
        "root" => "/root".into(),
        _ if user.starts_with(char::is_alphabetic)
            && user.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) =>
        {
            format!("/home/{user}").into()
        }
        _ => return None,
    };
    Some((directory, after))
}

/// The result is never worked out; variables that the expression may assign become unknown.
pub(crate) fn arithmetic(evaluator: &mut Evaluator, expression: &Word, state: &mut State, io: &Io) {
    let expression = expand_text(evaluator, expression, state, io);
    forget_assigned(evaluator, &expression.text, state);
}

pub(crate) fn forget_assigned(evaluator: &mut Evaluator, expression: &str, state: &mut State) {
    if ["=", "++", "--"].iter().any(|operator| expression.contains(operator)) {
        let names = expression.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        for name in names.filter(|name| palisade_shell::is_name(name)).take_while(|_| evaluator.budget.spend(8)) {
            state.set(name, vec![Value::unknown()], evaluator.budget);
        }
    }
}
