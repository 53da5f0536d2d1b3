//! Brace expansion.

use palisade_effects::text::UNKNOWN_MARK;
use palisade_shell::limits::{self, Budget};
use palisade_shell::syntax::{Part, Word};

/// A longer sequence of numbers gives its ends, and an unknown part for the rest.
const SEQUENCE: u64 = 64;

#[derive(Clone, Copy)]
enum Atom<'a> {
    Char(char),
    Part(&'a Part),
}

pub(crate) fn expand(word: &Word, budget: &Budget) -> Vec<Word> {
    let atoms = word.0.iter().flat_map(|part| match part {
        Part::Bare(text) => text.chars().map(Atom::Char).collect(),
        _ => vec![Atom::Part(part)],
    });
    let (mut pending, mut words) = (vec![(atoms.collect::<Vec<_>>(), 0)], Vec::new());
    while let Some((atoms, depth)) = pending.pop().filter(|_| !budget.is_spent()) {
        if depth > limits::NESTING {
            budget.exhaust();
        }
        let Some((open, close, choices)) = (0..atoms.len()).find_map(|open| group(&atoms, open, budget)) else {
            words.push(assemble(&atoms, budget));
            continue;
        };
        for choice in choices.iter().rev().take_while(|_| budget.spend(2 + atoms.len() / 2)) {
            pending.push(([&atoms[..open], choice, &atoms[close + 1..]].concat(), depth + 1));
        }
    }
    words
}

fn assemble(atoms: &[Atom], budget: &Budget) -> Word {
    let mut word = Word::default();
    for atom in atoms {
        match atom {
            Atom::Char(c) => word.push_text(c.encode_utf8(&mut [0; 4]), false),
            Atom::Part(Part::Quoted(text)) if !budget.spend_bytes(text.len()) => {}
            Atom::Part(part) => word.0.push((*part).clone()),
        }
    }
    word
}

/// The group that opens at `open`, if there is one: its two ends and its choices.
fn group<'a>(atoms: &[Atom<'a>], open: usize, budget: &Budget) -> Option<(usize, usize, Vec<Vec<Atom<'a>>>)> {
    if !matches!(atoms[open], Atom::Char('{')) || !budget.spend(1 + (atoms.len() - open) / 32) {
        return None;
    }
    let (mut depth, mut start, mut choices) = (0, open + 1, Vec::new());
    for (at, atom) in atoms.iter().enumerate().skip(start) {
        match (atom, depth) {
            (Atom::Char('{'), _) => depth += 1,
            (Atom::Char('}'), 0) if choices.is_empty() => return Some((open, at, sequence(&atoms[start..at])?)),
            (Atom::Char(end @ (',' | '}')), 0) => {
                choices.push(atoms[start..at].to_vec());
                start = at + 1;
                if *end == '}' {
                    return Some((open, at, choices));
                }
            }
            (Atom::Char('}'), _) => depth -= 1,
            _ => {}
        }
    }
    None
}

fn sequence<'a>(atoms: &[Atom]) -> Option<Vec<Vec<Atom<'a>>>> {
    let text: String = atoms
        .iter()
        .take(64)
        .map(|atom| if let Atom::Char(c) = atom { Some(*c) } else { None })
        .collect::<Option<_>>()?;
    let (from, rest) = text.split_once("..")?;
    let (to, step) = rest.split_once("..").unwrap_or((rest, "1"));
    let step = step.parse::<i32>().ok()?.unsigned_abs().max(1);
    let letter = |text: &str| {
        if let [byte] = text.as_bytes() { byte.is_ascii_alphabetic().then_some(i64::from(*byte)) } else { None }
    };
    let letters = letter(from).zip(letter(to));
    let (first, last) = letters.or_else(|| Some((from.parse::<i32>().ok()?.into(), to.parse::<i32>().ok()?.into())))?;
    let is_padded =
        |text: &str| text.trim_start_matches('-').len() > 1 && text.trim_start_matches('-').starts_with('0');
    let width = if is_padded(from) || is_padded(to) { from.len().max(to.len()) } else { 0 };
    let nth = |n: u64| {
        let number = first + (last - first).signum() * i64::from(step) * n as i64;
        if letters.is_some() { char::from(number as u8).to_string() } else { format!("{number:0width$}") }
    };
    let steps = first.abs_diff(last) / u64::from(step);
    let items =
        if steps < SEQUENCE { (0..=steps).map(nth).collect() } else { vec![nth(0), UNKNOWN_MARK.into(), nth(steps)] };
    Some(items.iter().map(|item: &String| item.chars().map(Atom::Char).collect()).collect())
}
