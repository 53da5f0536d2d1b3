//! Shell patterns: `*`, `?`, brackets and the extended forms.
//!
//! Matching tracks the set of positions reached, so nothing is compiled and no pattern takes exponential time.

use crate::limits::Budget;

const GROUP_NESTING: usize = 4;

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Pattern(Vec<Element>);

#[derive(Clone, Debug, Eq, PartialEq)]
enum Element {
    Char(char),
    Any,
    Star,
    Set {
        negated: bool,
        ranges: Vec<(char, char)>,
    },
    /// `?(a|b)` and its kin, by their first character.
    Group(char, Vec<Pattern>),
}

/// Whether `text` holds an unescaped wildcard.
pub fn has_wildcard(text: &str) -> bool {
    let mut bytes = text.bytes();
    let closes = text.contains(']');
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'*' | b'?' => return true,
            b'[' if closes => return true,
            b'+' | b'@' | b'!' if bytes.clone().next() == Some(b'(') => return true,
            _ => {}
        }
    }
    false
}

/// Appends `text` so that it matches only itself.
pub fn push_escaped(pattern: &mut String, text: &str) {
    for c in text.chars() {
        if matches!(c, '\\' | '*' | '?' | '[' | ']' | '(' | ')' | '|' | '!' | '^' | '-') {
            pattern.push('\\');
        }
        pattern.push(c);
    }
}

pub fn unescaped(pattern: &str) -> String {
    let mut chars = pattern.chars();
    std::iter::from_fn(|| chars.next().map(|c| if c == '\\' { chars.next().unwrap_or(c) } else { c })).collect()
}

impl Pattern {
    pub fn new(text: &str, budget: &Budget) -> Self {
        // An unclosed bracket is scanned to the end, once for each.
        let openers = text.bytes().filter(|byte| b"[(".contains(byte)).count();
        if !budget.spend(text.len().saturating_mul(16 + openers) / 16) {
            return Self(Vec::new());
        }
        Self::parse(&text.chars().collect::<Vec<_>>(), 0)
    }

    fn parse(mut chars: &[char], depth: usize) -> Self {
        let mut elements = Vec::new();
        while let Some((&first, rest)) = chars.split_first() {
            let (element, rest) = match (first, rest) {
                ('\\', [escaped, rest @ ..]) => Some((Element::Char(*escaped), rest)),
                ('?' | '*' | '+' | '@' | '!', ['(', inner @ ..]) => group(first, inner, depth),
                ('[', _) => set(rest),
                _ => None,
            }
            .unwrap_or(match first {
                '*' => (Element::Star, rest),
                '?' => (Element::Any, rest),
                _ => (Element::Char(first), rest),
            });
            elements.push(element);
            chars = rest;
        }
        Self(elements)
    }

    pub fn matches(&self, text: &str, budget: &Budget) -> bool {
        if let Some(Element::Char(last)) = self.0.last()
            && !text.ends_with(*last)
        {
            return false;
        }
        let chars: Vec<char> = text.chars().collect();
        self.ends(&chars, 0, budget)[chars.len()]
    }

    /// For each position in `text`, whether a match that starts at `start` can end there.
    pub fn ends(&self, text: &[char], start: usize, budget: &Budget) -> Vec<bool> {
        let mut reached = vec![false; text.len() + 1];
        if !budget.spend(1 + (self.0.len() + 1).saturating_mul(text.len()) / 64) {
            return reached;
        }
        reached[start] = true;
        for element in &self.0 {
            let Some(first) = reached.iter().position(|&here| here) else { break };
            match element {
                Element::Star => reached[first..].fill(true),
                Element::Group(kind, choices) => reached = group_ends(*kind, choices, text, reached, budget),
                single => {
                    for at in (first..text.len()).rev() {
                        reached[at + 1] = reached[at] && single.accepts(text[at]);
                    }
                    reached[first] = false;
                }
            }
        }
        reached
    }
}

fn group_ends(kind: char, choices: &[Pattern], text: &[char], mut starts: Vec<bool>, budget: &Budget) -> Vec<bool> {
    let mut ends = if matches!(kind, '?' | '*') { starts.clone() } else { vec![false; starts.len()] };
    for start in 0..starts.len() {
        if !starts[start] || budget.is_spent() {
            continue;
        }
        let reached: Vec<_> = choices.iter().map(|choice| choice.ends(text, start, budget)).collect();
        for end in start..starts.len() {
            if reached.iter().any(|choice| choice[end]) != (kind == '!') {
                ends[end] = true;
                starts[end] |= matches!(kind, '*' | '+');
            }
        }
    }
    ends
}

impl Element {
    fn accepts(&self, c: char) -> bool {
        match self {
            Self::Char(wanted) => *wanted == c,
            Self::Set { negated, ranges } => ranges.iter().any(|(low, high)| (*low..=*high).contains(&c)) != *negated,
            _ => true,
        }
    }
}

fn group(kind: char, chars: &[char], depth: usize) -> Option<(Element, &[char])> {
    let (mut choices, mut start, mut open, mut at) = (Vec::new(), 0, 0, 0);
    loop {
        match (*chars.get(at)?, open) {
            ('\\', _) => at += 1,
            ('(', _) => open += 1,
            (')', 0) if depth >= GROUP_NESTING => return Some((Element::Star, &chars[at + 1..])),
            (end @ ('|' | ')'), 0) if depth < GROUP_NESTING => {
                choices.push(Pattern::parse(&chars[start..at], depth + 1));
                start = at + 1;
                if end == ')' {
                    return Some((Element::Group(kind, choices), &chars[start..]));
                }
            }
            (')', _) => open -= 1,
            _ => {}
        }
        at += 1;
    }
}

fn set(chars: &[char]) -> Option<(Element, &[char])> {
    let negated = matches!(chars.first(), Some('!' | '^'));
    let mut rest = &chars[usize::from(negated)..];
    let mut ranges = Vec::new();
    loop {
        rest = match rest {
            [']', rest @ ..] if !ranges.is_empty() => return Some((Element::Set { negated, ranges }, rest)),
            ['[', ':', name @ ..] if let Some(end) = name.windows(2).take(8).position(|pair| pair == [':', ']']) => {
                ranges.extend(class(&name[..end].iter().collect::<String>()));
                &name[end + 2..]
            }
            [low, '-', high, rest @ ..] if *high != ']' && *low != '\\' => {
                ranges.push((*low, *high));
                rest
            }
            ['\\', c, rest @ ..] | [c, rest @ ..] => {
                ranges.push((*c, *c));
                rest
            }
            [] => return None,
        };
    }
}

fn class(name: &str) -> impl Iterator<Item = (char, char)> {
    let bounds = match name {
        "alpha" => "azAZ",
        "alnum" => "azAZ09",
        "digit" => "09",
        "xdigit" => "09afAF",
        "lower" => "az",
        "upper" => "AZ",
        "space" => "  \t\r",
        "blank" => "  \t\t",
        "punct" => "!/:@[`{~",
        _ => " ~",
    };
    bounds.as_bytes().chunks_exact(2).map(|pair| (pair[0].into(), pair[1].into()))
}
