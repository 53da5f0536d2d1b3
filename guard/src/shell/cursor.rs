//! A position in the source that steps over line continuations, as Bash's reader does.

use super::heredoc::Pending;
use super::{Parsed, SyntaxError};
use crate::limits::{self, Budget};

pub(super) struct Cursor<'a> {
    pub(super) source: &'a str,
    pub(super) at: usize,
    /// Where `source` starts in the text that spans refer to.
    pub(super) base: usize,
    pub(super) depth: usize,
    pub(super) budget: &'a Budget,
    pub(super) heredocs: Vec<Pending>,
}

pub(super) const OVER_LIMIT: SyntaxError = SyntaxError("it is too large or too deeply nested");

pub(super) fn ends_word(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'(' | b')' | b'<' | b'>')
}

impl<'a> Cursor<'a> {
    pub(super) fn new(source: &'a str, budget: &'a Budget) -> Self {
        budget.spend_bytes(source.len());
        Self { source, at: 0, base: 0, depth: 0, budget, heredocs: Vec::new() }
    }

    /// A cursor over text that was cut out of this one at `start`.
    pub(super) fn within<'b>(&self, text: &'b str, start: usize) -> Cursor<'b>
    where
        'a: 'b,
    {
        Cursor { base: self.base + start, depth: self.depth, ..Cursor::new(text, self.budget) }
    }

    pub(super) fn offset(&self) -> usize {
        self.base + self.at
    }

    pub(super) fn rest(&self) -> &'a str {
        self.source.get(self.at..).unwrap_or_default()
    }

    pub(super) fn peek(&mut self) -> Option<u8> {
        loop {
            match self.source.as_bytes().get(self.at..)? {
                [b'\\', b'\n', ..] => self.at += 2,
                rest => return rest.first().copied(),
            }
        }
    }

    pub(super) fn eat(&mut self, text: &str) -> bool {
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

    pub(super) fn sees(&mut self, text: &str) -> bool {
        let start = self.at;
        let found = self.eat(text);
        self.at = start;
        found
    }

    /// Takes `word` if it stands alone.
    pub(super) fn eat_word(&mut self, word: &str) -> bool {
        let start = self.at;
        let found = self.eat(word) && self.peek().is_none_or(ends_word);
        if !found {
            self.at = start;
        }
        found
    }

    pub(super) fn take_char(&mut self) -> &'a str {
        let rest = self.rest();
        let length = rest.chars().next().map_or(0, char::len_utf8);
        self.at += length;
        &rest[..length]
    }

    /// Takes bytes up to the first that `stops`, which must only choose among ASCII.
    pub(super) fn take_until(&mut self, stops: impl Fn(u8) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.bytes().position(stops).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    /// Skips blanks, and a comment up to its newline.
    pub(super) fn skip_blanks(&mut self) {
        while let Some(b' ' | b'\t') = self.peek() {
            self.at += 1;
        }
        if self.peek() == Some(b'#') {
            self.take_until(|byte| byte == b'\n');
        }
    }

    pub(super) fn skip_lines(&mut self) -> Parsed<()> {
        self.skip_blanks();
        while self.eat("\n") {
            self.read_heredocs(false)?;
            self.skip_blanks();
        }
        Ok(())
    }

    pub(super) fn spend(&self, units: usize) -> Parsed<()> {
        if self.budget.spend(units) { Ok(()) } else { Err(OVER_LIMIT) }
    }

    pub(super) fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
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
