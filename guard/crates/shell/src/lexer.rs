//! Splits a list of commands into reserved words and the runs of simple commands and operators between them.

use crate::cursor::{Cursor, End};
use crate::error::{Parsed, SyntaxError};
use crate::limits::{Budget, cost};
use crate::list::{self, Piece};
use crate::syntax::{Assignment, Command, Kind, Redirect, RedirectKind, RunCondition, Script, Word};
use crate::text::is_name;
use crate::token::Token;
use crate::tree;

/// The brackets whose closers mean different things in different places.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Open {
    Parenthesis,
    Brace,
    LoopBrace,
    Case,
}

#[derive(Default)]
struct Tokens {
    list: Vec<Token>,
    open: Vec<Open>,
}

impl Tokens {
    fn piece(&mut self, piece: Piece) {
        match self.list.last_mut() {
            Some(Token::Run(pieces)) => pieces.push(piece),
            _ => self.list.push(Token::Run(vec![piece])),
        }
    }
}

const RESERVED: &str = "if then elif else fi while until do done for select case esac function time coproc { } ! [[";

impl Cursor<'_> {
    fn script(&mut self, end: End) -> Parsed<Script> {
        let mut tokens = Tokens::default();
        loop {
            self.spend(cost::TOKEN)?;
            self.skip_blanks();
            let closed = match end {
                End::Source => self.peek().is_none(),
                End::Parenthesis => tokens.open.is_empty() && self.eat(")"),
                End::Brace => tokens.open.is_empty() && self.eat("}"),
            };
            if closed {
                break;
            }
            self.token(&mut tokens, end)?;
        }
        match tokens.list.as_mut_slice() {
            [] => Ok(Script::default()),
            // With no compound command, there is no structure to ask tree-sitter about.
            [Token::Run(pieces)] => list::assemble(std::mem::take(pieces)),
            _ => tree::lower(tokens.list, self.depth, self.budget),
        }
    }

    fn token(&mut self, tokens: &mut Tokens, end: End) -> Parsed<()> {
        let start = self.offset();
        let piece = match self.peek().ok_or(SyntaxError("a substitution is not closed"))? {
            b'\n' => {
                self.at += 1;
                self.read_heredocs(end == End::Parenthesis)?;
                Piece::Newline
            }
            b';' if self.sees(";;") || self.sees(";&") => {
                let falls_through = self.eat(";;&") || self.eat(";&") || !self.eat(";;");
                tokens.list.push(Token::ArmEnd { falls_through });
                return self.patterns(tokens);
            }
            b';' if self.eat(";") => Piece::End { background: false },
            b'&' if self.eat("&&") => Piece::Then(RunCondition::OnSuccess),
            b'&' if !self.sees("&>") && self.eat("&") => Piece::End { background: true },
            b'|' if self.eat("||") => Piece::Then(RunCondition::OnFailure),
            b'|' if self.eat("|&") => Piece::Pipe { with_stderr: true },
            b'|' if self.eat("|") => Piece::Pipe { with_stderr: false },
            b'(' => match self.arithmetic()? {
                Some(expression) => self.with_redirects(Kind::Arithmetic(expression), start)?,
                None => {
                    self.eat("(");
                    tokens.open.push(Open::Parenthesis);
                    tokens.list.push(Token::Keyword("(", start..self.offset()));
                    return Ok(());
                }
            },
            b')' => {
                self.at += 1;
                tokens.open.pop_if(|open| *open == Open::Parenthesis).ok_or(SyntaxError("a `)` has no `(`"))?;
                return self.close(tokens, ")", start);
            }
            first => match self.reserved_word(first) {
                Some(word) => return self.keyword(tokens, word, start),
                None => self.simple_command()?,
            },
        };
        tokens.piece(piece);
        Ok(())
    }

    fn reserved_word(&mut self, first: u8) -> Option<&'static str> {
        // With these options `time` is the program, not the keyword.
        if !b"itefwudsc{}![".contains(&first) || (self.sees("time -") && !self.sees("time -p")) {
            return None;
        }
        RESERVED.split(' ').find(|word| word.as_bytes()[0] == first && self.eat_word(word))
    }

    fn keyword(&mut self, tokens: &mut Tokens, word: &'static str, start: usize) -> Parsed<()> {
        match word {
            "!" => tokens.piece(Piece::Prefix { negates: true }),
            "time" => {
                self.skip_blanks();
                self.eat_word("-p");
                tokens.piece(Piece::Prefix { negates: false });
            }
            "coproc" => self.skip_coprocess_name(),
            "[[" => {
                let words = self.test_words()?;
                tokens.piece(self.with_redirects(Kind::Test(words), start)?);
            }
            "function" => {
                let name = self.required_word()?;
                self.empty_parentheses();
                tokens.piece(function(&name)?);
            }
            "for" | "select" => self.loop_head(tokens, start)?,
            "case" => {
                let subject = self.required_word()?;
                self.skip_lines()?;
                if !self.eat_word("in") {
                    return Err(SyntaxError("a `case` has no `in`"));
                }
                tokens.open.push(Open::Case);
                tokens.list.push(Token::Case(subject, start));
                self.patterns(tokens)?;
            }
            "esac" => {
                tokens.open.pop_if(|open| *open == Open::Case).ok_or(SyntaxError("an `esac` has no `case`"))?;
                if !matches!(tokens.list.last(), Some(Token::ArmEnd { .. } | Token::Case(..))) {
                    tokens.list.push(Token::ArmEnd { falls_through: false });
                }
                self.close(tokens, word, start)?;
            }
            "}" => match tokens.open.pop() {
                Some(Open::Brace) => self.close(tokens, word, start)?,
                Some(Open::LoopBrace) => self.close(tokens, "done", start)?,
                _ => return Err(SyntaxError("a `}` has no `{`")),
            },
            "fi" | "done" => self.close(tokens, word, start)?,
            _ => {
                tokens.open.extend((word == "{").then_some(Open::Brace));
                tokens.list.push(Token::Keyword(word, start..self.offset()));
            }
        }
        Ok(())
    }

    /// Ends a compound command, which redirects may follow.
    fn close(&mut self, tokens: &mut Tokens, word: &'static str, start: usize) -> Parsed<()> {
        let redirects = self.redirects()?;
        tokens.list.push(Token::Keyword(word, start..self.offset()));
        if !redirects.is_empty() {
            tokens.piece(Piece::Redirects(redirects));
        }
        Ok(())
    }

    fn with_redirects(&mut self, kind: Kind, start: usize) -> Parsed<Piece> {
        let redirects = self.redirects()?;
        Ok(Piece::Command(Command { kind, redirects, span: start..self.offset() }))
    }

    fn redirects(&mut self) -> Parsed<Vec<Redirect>> {
        let mut redirects = Vec::new();
        loop {
            let end = self.at;
            self.skip_blanks();
            let Some(redirect) = self.redirect()? else {
                self.at = end;
                return Ok(redirects);
            };
            redirects.push(redirect);
        }
    }

    /// A coprocess has a name only when a compound command follows it.
    fn skip_coprocess_name(&mut self) {
        self.skip_blanks();
        let start = self.at;
        self.take_until(|byte| !byte.is_ascii_alphanumeric() && byte != b'_');
        self.skip_blanks();
        if !["{ ", "{\n", "(", "while ", "for ", "if "].iter().any(|opener| self.sees(opener)) {
            self.at = start;
        }
    }

    fn loop_head(&mut self, tokens: &mut Tokens, start: usize) -> Parsed<()> {
        self.skip_blanks();
        if let Some(expression) = self.arithmetic()? {
            tokens.list.push(Token::Keyword("while", start..self.offset()));
            tokens.piece(self.with_redirects(Kind::Arithmetic(expression), start)?);
        } else {
            let variable = self.required_word()?.bare().ok_or(SyntaxError("a loop has no variable"))?.to_owned();
            self.skip_lines()?;
            let mut items = self.eat_word("in").then(Vec::new);
            self.skip_blanks();
            while let Some(items) = items.as_mut().filter(|_| self.at_word()) {
                items.push(self.word(false)?);
                self.skip_blanks();
            }
            tokens.list.push(Token::For(variable, items, start));
        }
        self.skip_blanks();
        self.eat(";");
        self.skip_lines()?;
        if self.eat_word("{") {
            tokens.open.push(Open::LoopBrace);
        } else if !self.eat_word("do") {
            return Err(SyntaxError("a loop has no `do`"));
        }
        tokens.list.push(Token::Keyword("do", start..self.offset()));
        Ok(())
    }

    /// Reads `a | b)`, unless the `case` ends here.
    fn patterns(&mut self, tokens: &mut Tokens) -> Parsed<()> {
        self.skip_lines()?;
        let start = self.offset();
        if self.eat_word("esac") {
            return self.keyword(tokens, "esac", start);
        }
        self.eat("(");
        let mut patterns = Vec::new();
        loop {
            patterns.push(self.required_word()?);
            self.skip_blanks();
            if self.eat(")") {
                tokens.list.push(Token::Patterns(patterns));
                return Ok(());
            }
            if !self.eat("|") {
                return Err(SyntaxError("a `case` pattern has no `)`"));
            }
        }
    }

    fn test_words(&mut self) -> Parsed<Vec<Word>> {
        let mut words: Vec<Word> = Vec::new();
        loop {
            self.spend(cost::TOKEN)?;
            self.skip_lines()?;
            if self.eat_word("]]") {
                return Ok(words);
            }
            let is_regex = words.last().and_then(Word::bare) == Some("=~");
            if self.at_word() || (is_regex && self.sees("(")) {
                words.push(self.word(is_regex)?);
            } else {
                let operator = ["&&", "||", "(", ")", "<", ">"].into_iter().find(|operator| self.eat(operator));
                let mut word = Word::default();
                word.push_text(operator.ok_or(SyntaxError("a `[[` is not closed"))?, false);
                words.push(word);
            }
        }
    }

    fn simple_command(&mut self) -> Parsed<Piece> {
        let (mut assignments, mut words, mut redirects) = (Vec::new(), Vec::new(), Vec::new());
        let mut span = self.offset()..self.offset();
        loop {
            if let Some(redirect) = self.redirect()? {
                redirects.push(redirect);
            } else if !self.at_word() {
                break;
            } else if !words.is_empty() {
                words.push(self.word(false)?);
            } else if let Some(assignment) = self.element_assignment()? {
                assignments.push(assignment);
            } else {
                let word = self.word(false)?;
                match word.as_assignment() {
                    Some(assignment) => assignments.push(assignment),
                    None => words.push(word),
                }
            }
            span.end = self.offset();
            self.skip_blanks();
        }
        if self.sees("(") {
            return match words.as_slice() {
                [name] if assignments.is_empty() && redirects.is_empty() && self.empty_parentheses() => function(name),
                _ => Err(SyntaxError("a `(` stands inside a command")),
            };
        }
        if span.is_empty() {
            return Err(SyntaxError("a command is missing"));
        }
        Ok(Piece::Command(Command { kind: Kind::Simple { assignments, words }, redirects, span }))
    }

    /// Reads `name[index]=value`, whose index may hold blanks.
    fn element_assignment(&mut self) -> Parsed<Option<Assignment>> {
        let start = self.at;
        let name = self.take_until(|byte| !byte.is_ascii_alphanumeric() && byte != b'_');
        if is_name(name) && self.sees("[") {
            let mut index = Word::default();
            self.balanced(&mut index, b'[', b']')?;
            let append = self.eat("+=");
            if append || self.eat("=") {
                return Ok(Some(Assignment {
                    name: name.into(),
                    index: Some(index),
                    append,
                    value: self.word(false)?,
                }));
            }
        }
        self.at = start;
        Ok(None)
    }

    fn empty_parentheses(&mut self) -> bool {
        let start = self.at;
        self.skip_blanks();
        let opened = self.eat("(");
        self.skip_blanks();
        let found = opened && self.eat(")");
        if !found {
            self.at = start;
        }
        found
    }

    fn redirect(&mut self) -> Parsed<Option<Redirect>> {
        let start = self.at;
        let mut descriptor = self.take_until(|byte| !byte.is_ascii_digit()).parse().ok();
        if self.at == start && self.eat("{") {
            let named = is_name(self.take_until(|byte| !byte.is_ascii_alphanumeric() && byte != b'_')) && self.eat("}");
            // Bash picks a free descriptor from 10 up.
            descriptor = named.then_some(10);
        }
        let possible = match self.peek() {
            Some(b'<' | b'>') => (descriptor.is_some() || self.at == start) && !self.at_word(),
            next => next == Some(b'&') && self.at == start,
        };
        let operators = "<<< <<- << <& <> < &>> &> >> >& >| >";
        let Some(operator) = operators.split(' ').take_while(|_| possible).find(|operator| self.eat(operator)) else {
            self.at = start;
            return Ok(None);
        };
        let kind = match operator {
            "<<" | "<<-" => self.open_heredoc(operator == "<<-")?,
            "<<<" => RedirectKind::HereString(self.required_word()?),
            "<" | "<>" => RedirectKind::Read(self.required_word()?),
            "<&" | ">&" => RedirectKind::Duplicate(self.required_word()?),
            _ => RedirectKind::Write {
                target: self.required_word()?,
                append: operator.ends_with(">>"),
                with_stderr: operator.starts_with('&'),
            },
        };
        Ok(Some(Redirect { descriptor: descriptor.unwrap_or(u32::from(!operator.starts_with('<'))), kind }))
    }
}

fn function(name: &Word) -> Parsed<Piece> {
    name.bare().map(|name| Piece::Function(name.into())).ok_or(SyntaxError("a function's name is not plain"))
}

/// Parses a whole program. Past a limit, the budget is left spent.
pub fn parse(source: &str, budget: &Budget) -> Parsed<Script> {
    Cursor::new(source, budget, |cursor, end| cursor.script(end)).script(End::Source)
}
