//! The list file: an entry a line, `!` before one that denies, `#` before a comment.

use std::fmt;

use super::{Entry, ParseError};

/// The entries of a list file. It prints as a file that reads back the same.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct List {
    /// What may be reached.
    pub allow: Vec<Entry>,
    /// What may not, even if allowed.
    pub deny: Vec<Entry>,
}

/// The first line of a list that is not an entry.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct ListError {
    line: usize,
    problem: ParseError,
}

impl List {
    /// Reads a file as editors save it: UTF-8 or UTF-16, with any line ending.
    pub fn parse(bytes: &[u8]) -> Result<Self, ListError> {
        let mut list = Self::default();
        for (index, line) in decode(bytes).replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
            // Files joined with `cat` have byte-order marks in the middle too.
            let text = line.split('#').next().unwrap_or_default().trim_start_matches('\u{feff}').trim();
            let (entries, text) = match text.strip_prefix('!') {
                Some(denied) => (&mut list.deny, denied),
                None if text.is_empty() => continue,
                None => (&mut list.allow, text),
            };
            entries.push(text.parse().map_err(|problem| ListError { line: index + 1, problem })?);
        }
        Ok(list)
    }
}

/// Bytes that do not decode are harmless in a comment, and in an entry they fail as not ASCII.
fn decode(bytes: &[u8]) -> String {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(bytes).into_owned(),
    };
    let units: Vec<u16> = bytes.chunks(2).map(|pair| pair.try_into().map_or(0xfffd, unit)).collect();
    String::from_utf16_lossy(&units)
}

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.allow.iter().try_for_each(|entry| writeln!(f, "{entry}"))?;
        self.deny.iter().try_for_each(|entry| writeln!(f, "!{entry}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_as_people_save_it_reads_like_a_clean_one() {
        let saved = "\u{feff}# hosts\r\n\r\n  A.Test.  # ours\r\n\t.b.test\r! x.b.test\n@github";
        let little: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = saved.encode_utf16().flat_map(u16::to_be_bytes).collect();
        let latin1 = [saved.as_bytes(), b" # caf\xe9"].concat();
        for bytes in [saved.as_bytes(), &little, &big, &latin1] {
            assert_eq!(List::parse(bytes).unwrap().to_string(), "a.test\n.b.test\n@github\n!x.b.test\n");
        }
    }

    #[test]
    fn an_error_names_its_line() {
        for bad in ["https://b.test", "!", "b.test c.test"] {
            let error = List::parse(format!("a.test\r\n\r\n{bad}\r\n").as_bytes()).unwrap_err();
            assert!(error.to_string().starts_with("line 3: "), "{error}");
        }
    }
}
