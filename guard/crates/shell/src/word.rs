//! Reads one word: its quotes, expansions and substitutions.

use std::cell::OnceCell;
use std::mem;
use std::rc::Rc;

use crate::cursor::{Cursor, End, PendingHeredoc, ends_word};
use crate::error::{OVER_LIMIT, Parsed, SyntaxError};
use crate::escapes::unescape;
use crate::heredoc::without_quotes;
use crate::limits::cost;
use crate::syntax::{Parameter, Part, RedirectKind, Script, Word};
use crate::text::is_name;

/// Longer operators come first.
const OPERATORS: &str = ":- := :+ :? - = + ? ## # %% % // /# /% / ^^ ^ ,, , : @";

fn is_special(byte: u8) -> bool {
    matches!(byte, b'\\' | b'\'' | b'"' | b'$' | b'`')
}

impl<'a> Cursor<'a> {
    pub(crate) fn at_word(&mut self) -> bool {
        match self.peek() {
            Some(b'<' | b'>') => self.sees("<(") || self.sees(">("),
            next => next.is_some_and(|byte| !ends_word(byte)),
        }
    }

    pub(crate) fn open_heredoc(&mut self, strips_tabs: bool) -> Parsed<RedirectKind> {
        self.skip_blanks();
        let start = self.at;
        self.required_word()?;
        let written = self.source[start..self.at].replace("\\\n", "");
        let body = Rc::new(OnceCell::new());
        self.heredocs.push(PendingHeredoc {
            delimiter: without_quotes(&written),
            quoted: written.contains(['\'', '"', '\\']),
            strips_tabs,
            body: Rc::clone(&body),
        });
        Ok(RedirectKind::Heredoc(body))
    }

    /// Reads the bodies that are due. In a substitution, Bash also ends one at `DELIMITER)`.
    pub(crate) fn read_heredocs(&mut self, in_substitution: bool) -> Parsed<()> {
        for heredoc in mem::take(&mut self.heredocs) {
            let start = self.at;
            let text = self.body_text(&heredoc, in_substitution);
            self.spend(text.len() / 16)?;
            let body = if heredoc.quoted {
                Word(vec![Part::Quoted(text)])
            } else {
                self.within(&text, start).expanding_text()
            };
            heredoc.body.get_or_init(|| body);
        }
        Ok(())
    }

    pub(crate) fn skip_lines(&mut self) -> Parsed<()> {
        self.skip_blanks();
        while self.eat("\n") {
            self.read_heredocs(false)?;
            self.skip_blanks();
        }
        Ok(())
    }

    pub(crate) fn required_word(&mut self) -> Parsed<Word> {
        self.skip_blanks();
        if self.at_word() { self.word(false) } else { Err(SyntaxError("a word is missing")) }
    }

    /// Reads up to an unquoted blank or operator. In a regular expression, `|` and parentheses are text.
    pub(crate) fn word(&mut self, is_regex: bool) -> Parsed<Word> {
        let mut word = Word::default();
        while let Some(byte) = self.peek() {
            self.spend(cost::TOKEN)?;
            let last = match word.0.last() {
                Some(Part::Bare(text)) => text.as_str(),
                _ => "",
            };
            match byte {
                b'(' if is_regex || last.ends_with(['?', '*', '+', '@', '!']) => {
                    self.balanced(&mut word, b'(', b')')?
                }
                b'(' if word.0.len() == 1 && last.strip_suffix('=').is_some_and(is_array_target) => {
                    word.0.push(self.array()?);
                }
                b'|' if is_regex => word.push_text(self.take_char(), false),
                b'<' | b'>' if self.eat("<(") || self.eat(">(") => {
                    word.0.push(Part::Process {
                        script: self.substitution(End::Parenthesis)?,
                        takes_input: byte == b'>',
                    });
                }
                _ if ends_word(byte) => break,
                _ if is_special(byte) => self.special(&mut word)?,
                _ => word.push_text(self.take_until(|byte| ends_word(byte) || is_special(byte)), false),
            }
        }
        Ok(word)
    }

    pub(crate) fn array(&mut self) -> Parsed<Part> {
        self.at += 1;
        self.nested(|cursor| {
            let mut members = Vec::new();
            loop {
                cursor.skip_lines()?;
                if cursor.eat(")") {
                    return Ok(Part::Array(members));
                }
                members.push(cursor.required_word()?);
            }
        })
    }

    /// Reads from an opening bracket to its match, both included.
    pub(crate) fn balanced(&mut self, word: &mut Word, open: u8, close: u8) -> Parsed<()> {
        let mut depth = 0_usize;
        loop {
            self.spend(1)?;
            match self.peek().ok_or(SyntaxError("a bracket is not closed"))? {
                byte if is_special(byte) => self.special(word)?,
                byte => {
                    word.push_text(self.take_char(), false);
                    depth = (depth + usize::from(byte == open)).saturating_sub(usize::from(byte == close));
                    if depth == 0 {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// Reads an escape, a quotation or an expansion outside double quotes.
    fn special(&mut self, word: &mut Word) -> Parsed<()> {
        if self.eat("\\") {
            let escaped = self.take_char();
            word.push_text(if escaped.is_empty() { "\\" } else { escaped }, true);
        } else if self.eat("'") {
            word.push_text(self.single_quoted()?, true);
        } else if self.eat("$'") {
            let start = self.at;
            loop {
                self.take_until(|byte| matches!(byte, b'\\' | b'\''));
                match self.take_char() {
                    "\\" => self.take_char(),
                    "'" => break,
                    _ => return Err(SyntaxError("a quote is not closed")),
                };
            }
            let text = unescape(&self.source[start..self.at - 1]);
            word.push_text(text.split('\0').next().unwrap_or_default(), true);
        } else if self.eat("\"") || self.eat("$\"") {
            if self.sees("\"") {
                word.push_text("", true);
            }
            self.quoted_text(word, Some(b'"'))?;
        } else {
            self.expansion(word, false, false)?;
        }
        Ok(())
    }

    fn single_quoted(&mut self) -> Parsed<&'a str> {
        let text = self.take_until(|byte| byte == b'\'');
        if self.take_char().is_empty() { Err(SyntaxError("a quote is not closed")) } else { Ok(text) }
    }

    /// Reads the whole source as the body of an unquoted heredoc.
    pub(crate) fn expanding_text(&mut self) -> Word {
        let mut word = Word::default();
        if self.quoted_text(&mut word, None).is_err() {
            word.0.push(Part::Broken(self.rest().into()));
        }
        word
    }

    /// Reads text in which only `$` and backticks are live. On an error, the cursor is left at the faulty expansion.
    fn quoted_text(&mut self, word: &mut Word, close: Option<u8>) -> Parsed<()> {
        loop {
            self.spend(cost::TOKEN)?;
            match self.peek() {
                next if next == close => {
                    self.take_char();
                    return Ok(());
                }
                None => return Err(SyntaxError("a quote is not closed")),
                Some(b'\\') => self.quoted_escape(word, if close.is_some() { "$`\\\"" } else { "$`\\" }),
                Some(b'$' | b'`') => {
                    let start = self.at;
                    self.expansion(word, true, close.is_some()).inspect_err(|_| self.at = start)?;
                }
                Some(_) => {
                    let text = self.take_until(|byte| matches!(byte, b'\\' | b'$' | b'`') || Some(byte) == close);
                    word.push_text(text, true);
                }
            }
        }
    }

    fn quoted_escape(&mut self, word: &mut Word, escapable: &str) {
        self.at += 1;
        if !self.rest().starts_with(|c| escapable.contains(c)) {
            word.push_text("\\", true);
        }
        word.push_text(self.take_char(), true);
    }

    fn expansion(&mut self, word: &mut Word, quoted: bool, in_double_quotes: bool) -> Parsed<()> {
        let part = if self.eat("`") {
            self.backticks(quoted, in_double_quotes)?
        } else {
            self.at += 1;
            if let Some(expression) = self.arithmetic()? {
                Part::Arithmetic(expression)
            } else if self.eat("(") {
                Part::Command { script: self.substitution(End::Parenthesis)?, quoted }
            } else if ["{ ", "{\t", "{\n", "{|"].iter().any(|opener| self.eat(opener)) {
                Part::Command { script: self.substitution(End::Brace)?, quoted }
            } else if self.eat("{") {
                Part::Parameter { parameter: Rc::new(self.nested(|cursor| cursor.braced(quoted))?), quoted }
            } else if self.sees("[") {
                let mut expression = Word::default();
                self.nested(|cursor| cursor.balanced(&mut expression, b'[', b']'))?;
                Part::Arithmetic(expression)
            } else if let Some(name) = self.parameter_name(false) {
                Part::Parameter { parameter: Rc::new(plain_parameter(name)), quoted }
            } else {
                word.push_text("$", quoted);
                return Ok(());
            }
        };
        word.0.push(part);
        Ok(())
    }

    fn substitution(&mut self, end: End) -> Parsed<Rc<Script>> {
        let outer = mem::take(&mut self.heredocs);
        let script = self.nested(|cursor| (cursor.read_script)(cursor, end));
        let mut unread = mem::replace(&mut self.heredocs, outer);
        self.heredocs.append(&mut unread);
        script.map(Rc::new)
    }

    fn backticks(&mut self, quoted: bool, in_double_quotes: bool) -> Parsed<Part> {
        let (start, mut code) = (self.at, String::new());
        loop {
            code.push_str(self.take_until(|byte| matches!(byte, b'\\' | b'`')));
            match self.take_char() {
                "`" => break,
                "" => return Err(SyntaxError("a backtick is not closed")),
                _ => match self.take_char() {
                    "\n" => {}
                    escaped @ ("$" | "`" | "\\") => code.push_str(escaped),
                    "\"" if in_double_quotes => code.push('"'),
                    other => code.extend(["\\", other]),
                },
            }
        }
        match self.within(&code, start).nested(|cursor| (cursor.read_script)(cursor, End::Source)) {
            Ok(script) => Ok(Part::Command { script: Rc::new(script), quoted }),
            Err(OVER_LIMIT) => Err(OVER_LIMIT),
            Err(_) => Ok(Part::Broken(code)),
        }
    }

    /// Reads `((...))` if that is what follows. `((a); b)` is two subshells instead.
    pub(crate) fn arithmetic(&mut self) -> Parsed<Option<Word>> {
        let before = self.at;
        if !self.eat("((") {
            return Ok(None);
        }
        let (start, mut depth, mut quote) = (self.at, 1, None);
        let mut bytes = self.rest().bytes().enumerate();
        let mut length = None;
        while let Some((index, byte)) = bytes.next() {
            match (byte, quote) {
                (b'\\', None | Some(b'"')) => drop(bytes.next()),
                (b'\'' | b'"', None) => quote = Some(byte),
                _ if quote == Some(byte) => quote = None,
                (b'(', None) => depth += 1,
                (b')', None) if depth > 1 => depth -= 1,
                (b')', None) => {
                    length = Some(index);
                    break;
                }
                _ => {}
            }
        }
        self.spend(length.unwrap_or(self.rest().len()) / 16)?;
        if let Some(length) = length {
            self.at += length;
            if self.eat("))") {
                let text = &self.source[start..start + length];
                return self.nested(|cursor| Ok(Some(cursor.within(text, start).expanding_text())));
            }
        }
        self.at = before;
        Ok(None)
    }

    fn parameter_name(&mut self, braced: bool) -> Option<String> {
        let first = self.peek()?;
        if b"@*#?-$!".contains(&first) || (first.is_ascii_digit() && !braced) {
            return Some(self.take_char().into());
        }
        let mut name = String::new();
        while self.peek().is_some_and(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            name.push_str(self.take_until(|byte| !byte.is_ascii_alphanumeric() && byte != b'_'));
        }
        (!name.is_empty()).then_some(name)
    }

    /// Reads what follows `${`.
    fn braced(&mut self, quoted: bool) -> Parsed<Parameter> {
        let length = !self.sees("#}") && self.eat("#");
        let indirect = !self.sees("!}") && self.eat("!");
        let name = if self.sees("$(") || self.sees("${") { None } else { self.parameter_name(true) };
        let mut parameter = Parameter { length, indirect, ..plain_parameter(name.unwrap_or_default()) };
        if self.sees("[") {
            self.balanced(parameter.index.insert(Word::default()), b'[', b']')?;
        }
        if self.eat("}") {
            return Ok(parameter);
        }
        parameter.operator = OPERATORS.split(' ').find(|operator| self.eat(operator)).unwrap_or("~");
        let is_value = parameter.operator.ends_with(['-', '=', '+', '?']);
        let replaces = parameter.operator.starts_with('/');
        if parameter.operator == "//" && self.eat("/") {
            parameter.operand.push_text("/", true);
        }
        self.operand(&mut parameter.operand, quoted && is_value, replaces)?;
        if self.eat("/") {
            self.operand(&mut parameter.replacement, false, false)?;
        }
        self.at += 1;
        Ok(parameter)
    }

    fn operand(&mut self, word: &mut Word, quoted: bool, ends_at_slash: bool) -> Parsed<()> {
        let ends = |byte| byte == b'}' || (ends_at_slash && byte == b'/');
        loop {
            self.spend(cost::TOKEN)?;
            match self.peek().ok_or(SyntaxError("a `${` is not closed"))? {
                byte if ends(byte) => return Ok(()),
                b'\\' if quoted => self.quoted_escape(word, "$`\\\"}"),
                // Here single quotes hide a `}`, but stay in the value and do not stop expansions.
                b'\'' if quoted => {
                    let start = self.at;
                    self.at += 1;
                    self.single_quoted()?;
                    word.0.append(&mut self.within(&self.source[start..self.at], start).expanding_text().0);
                }
                b'$' | b'`' if quoted && !self.sees("$'") => self.expansion(word, true, true)?,
                b'<' | b'>' if !quoted && (self.eat("<(") || self.eat(">(")) => {
                    word.0.push(Part::Process { script: self.substitution(End::Parenthesis)?, takes_input: false });
                }
                byte if is_special(byte) => self.special(word)?,
                _ => {
                    word.push_text(self.take_char(), quoted);
                    word.push_text(
                        self.take_until(|byte| ends(byte) || is_special(byte) || b"<>".contains(&byte)),
                        quoted,
                    );
                }
            }
        }
    }
}

fn plain_parameter(name: String) -> Parameter {
    let (operand, replacement) = Default::default();
    Parameter { name, length: false, indirect: false, index: None, operator: "", operand, replacement }
}

fn is_array_target(text: &str) -> bool {
    is_name(text.trim_end_matches('+'))
}
