//! Text that comes from outside: files as people save them, and words on their way to a terminal.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

/// Bytes as text.
pub struct Decoded<'a> {
    /// Without a byte-order mark, and with U+FFFD for whatever was malformed.
    pub text: Cow<'a, str>,
    encoding: &'static Encoding,
    is_malformed: bool,
}

/// Turns bytes into text: UTF-8, unless a byte-order mark says UTF-16.
pub fn decode(bytes: &[u8]) -> Decoded<'_> {
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    Decoded { text, encoding, is_malformed }
}

impl<'a> Decoded<'a> {
    pub fn is_utf16(&self) -> bool {
        self.encoding != UTF_8
    }

    /// The text, or an error that names the first malformed line.
    pub fn strict(self) -> io::Result<Cow<'a, str>> {
        if !self.is_malformed {
            return Ok(self.text);
        }
        let line = line_at(self.text.as_bytes(), self.text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default());
        let name = self.encoding.name().trim_end_matches(['L', 'B', 'E']);
        Err(io::Error::new(ErrorKind::InvalidData, format!("line {line} is not {name}; save the file as UTF-8")))
    }
}

/// Reads a text file of at most `limit` bytes, in UTF-8 or (with a byte-order mark) UTF-16.
///
/// Anything but a regular file is refused before it is opened, since a pipe or a device would never end.
pub fn read(path: &Path, limit: u64) -> io::Result<String> {
    let bytes = start_of(path, limit.saturating_add(1))?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::new(ErrorKind::FileTooLarge, format!("the file is larger than {} KiB", limit / 1024)));
    }
    decode(&bytes).strict().map(Cow::into_owned)
}

/// As much as can be read of a file's first `limit` bytes, with U+FFFD for what is malformed.
pub fn read_lossy(path: &Path, limit: u64) -> io::Result<String> {
    start_of(path, limit).map(|bytes| decode(&bytes).text.into_owned())
}

fn start_of(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(limit).read_to_end(&mut bytes).map(|_| bytes)
}

/// As [`read`], for a file of settings or lists, whose lines may also end in a carriage return alone.
pub fn read_lines(path: &Path, limit: u64) -> io::Result<String> {
    // In a file with line feeds it starts no line, or it could hide a setting in what looks like a comment.
    read(path, limit).map(|text| if text.contains('\n') { text } else { text.replace('\r', "\n") })
}

/// What to add to a syntax error on `line`, if that holds a character which only looks like the right one.
pub(crate) fn lookalike_hint(source: &str, line: Option<usize>) -> String {
    let name = |c: char| match c {
        '\u{a0}' | '\u{202f}' | '\u{3000}' => Some("a space that is not a plain one"),
        '\u{200b}'..='\u{200d}' | '\u{feff}' => Some("an invisible character"),
        '\u{2018}' | '\u{2019}' | '\u{201c}' | '\u{201d}' => Some("a curly quote"),
        _ => None,
    };
    let text = line.and_then(|line| source.lines().nth(line.checked_sub(1)?)).unwrap_or_default();
    let hint = |c| Some(format!("; the line holds {} (U+{:04X}), so type it again", name(c)?, u32::from(c)));
    text.chars().find_map(hint).unwrap_or_default()
}

/// The number, from 1, of the line that holds the byte at `offset`.
pub fn line_at(text: &[u8], offset: usize) -> usize {
    text.iter().take(offset).filter(|&&byte| byte == b'\n').count() + 1
}

/// `text` on one line, with everything that a terminal would act on written as an escape.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if acts(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    Cow::Owned(shown)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_order_marks_choose_the_encoding() {
        for saved in [&b"\xc3\xa9\n"[..], b"\xef\xbb\xbf\xc3\xa9\n", b"\xff\xfe\xe9\0\n\0", b"\xfe\xff\0\xe9\0\n"] {
            assert_eq!(decode(saved).strict().unwrap(), "é\n");
        }
    }

    #[test]
    fn other_encodings_are_refused_with_their_line() {
        assert!(decode(b"a\ncaf\xe9\n").strict().unwrap_err().to_string().starts_with("line 2 "));
        for cut in [&b"\xff\xfea\0\n\0b"[..], b"\xfe\xff\0\n\xd8\0\0a"] {
            assert!(decode(cut).strict().unwrap_err().to_string().starts_with("line 2 "));
        }
    }

    #[test]
    fn devices_are_not_read() {
        assert_eq!(read(Path::new("/dev/zero"), 10).unwrap_err().kind(), ErrorKind::InvalidInput);
    }

    #[test]
    fn control_sequences_become_text() {
        assert_eq!(printable("é\x1b[2J\n\u{202e}"), "é\\u{1b}[2J\\n\\u{202e}");
    }
}
