//! Finds the small functions that Python or JavaScript code defines, so that a call's arguments can be followed in.

use super::item::Item;
use super::language::Language;
use super::tokens::Token;

/// Only short functions are followed, since each call evaluates the body again.
const BODY_LIMIT: usize = 2048;
const TOKEN_LIMIT: usize = 600;

pub(super) struct UserFunction {
    /// Each with whether it takes the remaining arguments.
    parameters: Vec<(String, bool)>,
    pub(super) body: String,
}

impl UserFunction {
    /// What each parameter is in a call with `arguments`.
    pub(super) fn bindings<'h>(&'h self, arguments: &[Item]) -> Vec<(&'h str, Item)> {
        let mut positional = arguments.iter().filter(|argument| argument.label.is_empty()).cloned();
        let bind = |(name, takes_rest): &'h (String, bool)| {
            let named = arguments.iter().find(|argument| argument.label == *name).cloned();
            let given = if *takes_rest {
                Some(Item::list(positional.by_ref().collect(), "["))
            } else {
                named.or_else(|| positional.next())
            };
            (name.as_str(), given.unwrap_or_else(Item::unknown))
        };
        self.parameters.iter().map(bind).collect()
    }
}

/// The function whose definition starts at the first of `tokens`, which were cut from `code`.
pub(super) fn defined_at<'s>(tokens: &[Token<'s>], code: &str, language: Language) -> Option<(&'s str, UserFunction)> {
    use Token::{Mark, Name};
    let tokens = &tokens[..tokens.len().min(TOKEN_LIMIT)];
    let (name, rest) = match (language, tokens) {
        (Language::Python, [Name("def"), Name(name), rest @ ..])
        | (Language::JavaScript, [Name("function"), Name(name), rest @ ..])
        | (Language::JavaScript, [Name(name), Mark("="), Name("async" | "function"), rest @ ..])
        | (Language::JavaScript, [Name(name), Mark("="), rest @ ..]) => (*name, rest),
        _ => return None,
    };
    let (list, rest) = match rest {
        [Mark("("), inner @ ..] => inner.split_at(end_of(inner, |_| false)?),
        [Name(_), Mark("=>"), ..] => (&rest[..1], rest),
        _ => return None,
    };
    // What is left starts with the closing bracket, or with the one parameter.
    let rest = rest.get(1..)?;
    let offset = |token: &Token| match token {
        Mark(text) | Name(text) => text.as_ptr().addr().checked_sub(code.as_ptr().addr()).filter(|at| *at < code.len()),
        _ => None,
    };
    let body = match rest {
        _ if language == Language::Python => {
            let colon = offset(rest.iter().find(|token| **token == Mark(":"))?)?;
            indented(
                code.get(colon + 1..)?,
                code.get(..offset(&tokens[0])?)?.bytes().rev().take(256).take_while(|byte| *byte == b' ').count(),
            )
        }
        [open @ Mark("{"), inner @ ..] | [Mark("=>"), open @ Mark("{"), inner @ ..] => {
            code.get(offset(open)? + 1..offset(inner.get(end_of(inner, |_| false)?)?)?)?
        }
        [arrow @ Mark("=>"), inner @ ..] => {
            let end = inner.get(end_of(inner, |mark| matches!(mark, ";" | "," | "\n"))?)?;
            let start = code.get(offset(arrow)? + 2..)?;
            offset(end).and_then(|end| code.get(offset(arrow)? + 2..end)).unwrap_or_else(|| indented(start, usize::MAX))
        }
        _ => return None,
    };
    (body.len() <= BODY_LIMIT).then(|| (name, UserFunction { parameters: parameters(list), body: body.into() }))
}

/// Where the bracket that `tokens` are in closes, or where a mark that `ends` them stands outside any other.
fn end_of(tokens: &[Token], ends: impl Fn(&str) -> bool) -> Option<usize> {
    let mut depth = 0;
    tokens.iter().position(|token| {
        let Token::Mark(mark) = token else { return false };
        depth += i32::from(matches!(*mark, "(" | "[" | "{")) - i32::from(matches!(*mark, ")" | "]" | "}"));
        depth < 0 || (depth == 0 && ends(mark))
    })
}

/// The first line of `text`, and those after it that are blank or indented by more than `indent`.
fn indented(text: &str, indent: usize) -> &str {
    let text = &text[..text.floor_char_boundary(BODY_LIMIT + 4)];
    let is_inside = |line: &str| line.trim().is_empty() || line.len() - line.trim_start().len() > indent;
    let lines = text.split_inclusive('\n').enumerate().take_while(|(index, line)| *index == 0 || is_inside(line));
    &text[..lines.map(|(_, line)| line.len()).sum()]
}

fn parameters(mut list: &[Token]) -> Vec<(String, bool)> {
    let mut found = Vec::new();
    while !list.is_empty() {
        let (one, rest) = list.split_at(end_of(list, |mark| mark == ",").unwrap_or(list.len()));
        let mut words = one.iter().filter(|token| **token != Token::Mark("\n"));
        match (words.next(), words.next()) {
            (Some(Token::Name(name)), _) => found.push(((*name).into(), false)),
            (Some(Token::Mark("*" | "...")), Some(Token::Name(name))) => found.push(((*name).into(), true)),
            _ => found.push((String::new(), false)),
        }
        list = rest.get(1..).unwrap_or_default();
    }
    found
}
