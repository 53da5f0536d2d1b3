//! Here-documents. Their bodies start on the line after their openers, wherever in the grammar that falls.

use crate::cursor::{Cursor, PendingHeredoc};
use crate::escapes::unescape;

impl Cursor<'_> {
    pub(crate) fn body_text(&mut self, heredoc: &PendingHeredoc, in_substitution: bool) -> String {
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

pub(crate) fn without_quotes(written: &str) -> String {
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
