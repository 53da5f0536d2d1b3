//! Here-documents. Their bodies start on the line after their openers, wherever in the grammar that falls.

use std::cell::OnceCell;
use std::mem;
use std::rc::Rc;

use super::Parsed;
use super::cursor::Cursor;
use super::escapes::unescape;
use super::syntax::{Part, RedirectKind, Word};

pub(super) struct Pending {
    delimiter: String,
    quoted: bool,
    strips_tabs: bool,
    body: Rc<OnceCell<Word>>,
}

impl Cursor<'_> {
    pub(super) fn open_heredoc(&mut self, strips_tabs: bool) -> Parsed<RedirectKind> {
        self.skip_blanks();
        let start = self.at;
        self.required_word()?;
        let written = self.source[start..self.at].replace("\\\n", "");
        let body = Rc::new(OnceCell::new());
        self.heredocs.push(Pending {
            delimiter: without_quotes(&written),
            quoted: written.contains(['\'', '"', '\\']),
            strips_tabs,
            body: Rc::clone(&body),
        });
        Ok(RedirectKind::Heredoc(body))
    }

    /// Reads the bodies that are due. In a substitution, Bash also ends one at `DELIMITER)`.
    pub(super) fn read_heredocs(&mut self, in_substitution: bool) -> Parsed<()> {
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

    fn body_text(&mut self, heredoc: &Pending, in_substitution: bool) -> String {
        let mut text = String::new();
        while !self.rest().is_empty() {
            if heredoc.strips_tabs {
                self.take_until(|byte| byte != b'\t');
            }
            let (line_start, kept) = (self.at, text.len());
            loop {
                let line = self.take_until(|byte| byte == b'\n');
                let continues = !heredoc.quoted && (line.len() - line.trim_end_matches('\\').len()) % 2 == 1;
                let more = !self.take_char().is_empty() && continues;
                text.push_str(&line[..line.len() - usize::from(more)]);
                if !more {
                    break;
                }
            }
            let after = text[kept..].strip_prefix(&heredoc.delimiter);
            let closes = in_substitution
                && after.is_some_and(|after| after.trim_start().starts_with(')'))
                && self.source[line_start..].starts_with(&heredoc.delimiter);
            if closes {
                self.at = line_start + heredoc.delimiter.len();
            }
            if closes || after == Some("") {
                text.truncate(kept);
                break;
            }
            text.push('\n');
        }
        text
    }
}

fn without_quotes(written: &str) -> String {
    if let Some(inner) = written.strip_prefix("$'").and_then(|rest| rest.strip_suffix('\'')) {
        return unescape(inner);
    }
    let (mut plain, mut quote) = (String::new(), None);
    let mut chars = written.chars().peekable();
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('$', None) if matches!(chars.peek(), Some('\'' | '"')) => {}
            ('\'' | '"', None) => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            ('\\', None) => plain.extend(chars.next()),
            ('\\', Some('"')) => plain.push(chars.next_if(|next| "$`\"\\".contains(*next)).unwrap_or(c)),
            _ => plain.push(c),
        }
    }
    plain
}
