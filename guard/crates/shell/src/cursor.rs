//! A position in the source that steps over line continuations, as Bash's reader does.

use std::cell::OnceCell;
use std::rc::Rc;

use crate::error::{OVER_LIMIT, Parsed};
use crate::limits::{self, Budget};
use crate::syntax::{Script, Word};

/// Reads a list of commands. A word can hold one, so this is how `word` calls back into `lexer`.
pub(crate) type ReadScript = fn(&mut Cursor, End) -> Parsed<Script>;

pub(crate) struct Cursor<'a> {
    pub(crate) source: &'a str,
    pub(crate) at: usize,
    /// Where `source` starts in the text that spans refer to.
    pub(crate) base: usize,
    pub(crate) depth: usize,
    pub(crate) budget: &'a Budget,
    pub(crate) heredocs: Vec<PendingHeredoc>,
    pub(crate) read_script: ReadScript,
}

pub(crate) fn ends_word(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'(' | b')' | b'<' | b'>')
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(source: &'a str, budget: &'a Budget, read_script: ReadScript) -> Self {
        budget.spend_bytes(source.len());
        Self { source, at: 0, base: 0, depth: 0, budget, heredocs: Vec::new(), read_script }
    }

    /// A cursor over text that was cut out of this one at `start`.
    pub(crate) fn within<'b>(&self, text: &'b str, start: usize) -> Cursor<'b>
    where
        'a: 'b,
    {
        Cursor { base: self.base + start, depth: self.depth, ..Cursor::new(text, self.budget, self.read_script) }
    }

    pub(crate) fn offset(&self) -> usize {
        self.base + self.at
    }

    pub(crate) fn rest(&self) -> &'a str {
        self.source.get(self.at..).unwrap_or_default()
    }

    pub(crate) fn peek(&mut self) -> Option<u8> {
        loop {
            match self.source.as_bytes().get(self.at..)? {
                [b'\\', b'\n', ..] => self.at += 2,
                rest => return rest.first().copied(),
            }
        }
    }

    pub(crate) fn eat(&mut self, text: &str) -> bool {
        let start = self.at;
        for byte in text.bytes() {
            if self.peek() != Some(byte) {
                self.at = start;
                return false;
            }
            self.at += 1;
        }
        true
    }

    pub(crate) fn sees(&mut self, text: &str) -> bool {
        let start = self.at;
        let found = self.eat(text);
        self.at = start;
        found
    }

    /// Takes `word` if it stands alone.
    pub(crate) fn eat_word(&mut self, word: &str) -> bool {
        let start = self.at;
        let found = self.eat(word) && self.peek().is_none_or(ends_word);
        if !found {
            self.at = start;
        }
        found
    }

    pub(crate) fn take_char(&mut self) -> &'a str {
        let rest = self.rest();
        let length = rest.chars().next().map_or(0, char::len_utf8);
        self.at += length;
        &rest[..length]
    }

    /// Takes bytes up to the first that `stops`, which must only choose among ASCII.
    pub(crate) fn take_until(&mut self, stops: impl Fn(u8) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.bytes().position(stops).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    /// Skips blanks, and a comment up to its newline.
    pub(crate) fn skip_blanks(&mut self) {
        while let Some(b' ' | b'\t') = self.peek() {
            self.at += 1;
        }
        if self.peek() == Some(b'#') {
            self.take_until(|byte| byte == b'\n');
        }
    }

    pub(crate) fn spend(&self, units: usize) -> Parsed<()> {
        if self.budget.spend(units) { Ok(()) } else { Err(OVER_LIMIT) }
    }

    pub(crate) fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth >= limits::NESTING {
            self.budget.exhaust();
            return Err(OVER_LIMIT);
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }
}

/// What closes the list being read.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum End {
    Source,
    Parenthesis,
    Brace,
}

/// A here-document whose body has not been read yet.
pub(crate) struct PendingHeredoc {
    pub(crate) delimiter: String,
    pub(crate) quoted: bool,
    pub(crate) strips_tabs: bool,
    pub(crate) body: Rc<OnceCell<Word>>,
}
