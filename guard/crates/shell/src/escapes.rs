//! Backslash escapes, as in `$'...'`, `echo -e` and `printf`.

use std::iter::Peekable;
use std::str::Chars;

use crate::bytes;

/// Replaces each escape with the character that it stands for, which may be NUL.
pub fn unescape(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        if c != '\\' {
            plain.push(c);
        } else if let Some(byte) = number(&mut chars, 8, 3) {
            plain.push(bytes::char_of(byte as u8));
        } else {
            let Some(letter) = chars.next() else { return plain + "\\" };
            match escaped(letter, &mut chars) {
                Some(c) => plain.push(c),
                None => plain.extend(['\\', letter]),
            }
        }
    }
    // Several escapes may spell one character.
    if plain.is_ascii() { plain } else { bytes::to_text(&bytes::from_text(&plain)).into_owned() }
}

fn escaped(letter: char, chars: &mut Peekable<Chars>) -> Option<char> {
    Some(match letter {
        'a' => '\x07',
        'b' => '\x08',
        'e' | 'E' => '\x1b',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        '\\' | '\'' | '"' | '?' => letter,
        'c' => char::from(chars.next()? as u8 & 0x1f),
        'x' => bytes::char_of(number(chars, 16, 2)? as u8),
        'u' => char::from_u32(number(chars, 16, 4)?)?,
        'U' => char::from_u32(number(chars, 16, 8)?)?,
        _ => return None,
    })
}

fn number(chars: &mut Peekable<Chars>, radix: u32, digits: usize) -> Option<u32> {
    (0..digits).map_while(|_| chars.next_if(|c| c.is_digit(radix))?.to_digit(radix)).reduce(|n, d| n * radix + d)
}
