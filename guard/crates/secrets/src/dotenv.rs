//! The `.env` format: `NAME=value` lines, with no escapes and no values of several lines.

const QUOTES: [char; 2] = ['"', '\''];

/// One `NAME=value` line. It has no `Debug`, so that a value cannot be printed by accident.
pub struct Assignment<'a> {
    /// What stands before the `=`, without `export`. It need not be a valid name.
    pub name: &'a str,
    written: &'a str,
}

impl<'a> Assignment<'a> {
    /// `None` for a comment, and for a line with no `=`.
    pub fn parse(line: &'a str) -> Option<Self> {
        let (name, written) = line.split_once('=')?;
        let name = Some(name.trim()).filter(|name| !name.starts_with('#'))?;
        Some(Self { name: name.strip_prefix("export ").unwrap_or(name).trim(), written })
    }

    /// The value, without its quotes and its comment.
    pub fn value(&self) -> &'a str {
        unquoted(self.written)
    }

    /// The text from an opening quote to the very next one, which is where other readers end the value.
    pub(crate) fn first_quoted(&self) -> Option<&'a str> {
        QUOTES.into_iter().find_map(|quote| self.written.trim().strip_prefix(quote)?.split(quote).next())
    }
}

/// The line that reads back as this name and value.
pub fn line(name: &str, value: &str) -> String {
    let quote = if unquoted(value) == value { "" } else { "'" };
    format!("{name}={quote}{value}{quote}")
}

/// A comment starts at a `#` that follows a space.
fn unquoted(value: &str) -> &str {
    let comments = value.match_indices('#').map(|(at, _)| &value[..at]).filter(|before| before.ends_with([' ', '\t']));
    let bare = comments.clone().next().unwrap_or(value).trim();
    [value].into_iter().chain(comments).find_map(in_quotes).unwrap_or(bare)
}

fn in_quotes(text: &str) -> Option<&str> {
    QUOTES.into_iter().find_map(|quote| text.trim().strip_prefix(quote)?.strip_suffix(quote))
}
