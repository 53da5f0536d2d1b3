//! Carries bytes that are not UTF-8 through text, so that a file's name survives expansion.
//!
//! Each such byte stands as one of the last 128 characters of Unicode, which are for private use.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

const BASE: u32 = 0x10_ff00;

/// The character that stands for `byte`.
pub(crate) fn char_of(byte: u8) -> char {
    char::from_u32(BASE + u32::from(byte)).filter(|_| !byte.is_ascii()).unwrap_or(byte.into())
}

fn byte_of(c: char) -> Option<u8> {
    u8::try_from(u32::from(c).checked_sub(BASE)?).ok().filter(|byte| !byte.is_ascii())
}

fn has_stand_in(text: &str) -> bool {
    !text.is_ascii() && text.chars().any(|c| byte_of(c).is_some())
}

pub fn to_text(bytes: &[u8]) -> Cow<'_, str> {
    if let Some(text) = str::from_utf8(bytes).ok().filter(|text| !has_stand_in(text)) {
        return text.into();
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match byte_of(c) {
                Some(_) => text.extend(c.encode_utf8(&mut [0; 4]).bytes().map(char_of)),
                None => text.push(c),
            }
        }
        text.extend(chunk.invalid().iter().copied().map(char_of));
    }
    text.into()
}

pub fn from_text(text: &str) -> Cow<'_, [u8]> {
    if !has_stand_in(text) {
        return text.as_bytes().into();
    }
    let mut bytes = Vec::with_capacity(text.len());
    for c in text.chars() {
        match byte_of(c) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(c.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes.into()
}

/// A path or a name as the text of a word.
pub fn path_to_text(path: impl AsRef<OsStr>) -> String {
    to_text(path.as_ref().as_bytes()).into_owned()
}

/// The path that a word's text names.
pub fn text_to_path(text: &str) -> PathBuf {
    OsString::from_vec(from_text(text).into_owned()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_come_back_as_they_were() {
        for bytes in [&b"plain"[..], b"caf\xc3\xa9", b"caf\xe9", b"\xff\x80\xc3", "\u{10ffe9}".as_bytes()] {
            assert_eq!(from_text(&to_text(bytes)), bytes);
        }
        assert_eq!(to_text(b"caf\xc3\xa9"), "café");
    }
}
