//! Takes real values out of what a host sends back. Lengths never change, so no framing does.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::HeaderValue;
use memchr::memmem::Finder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::messages::{Framing, Messages};

/// A piece that ends in this many bytes that could be part of a value waits for the next. Fewer pass at once, since
/// binary messages end so by chance, and a client that waits for all of one would wait for ever.
const HELD_FROM: usize = 4;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The ways in which a server commonly repeats one value, each with what takes its place.
pub(super) struct SecretEncodings {
    each: Vec<(Finder<'static>, Vec<u8>)>,
    /// No form is longer. It follows from the value's length alone.
    reach: usize,
    /// Whether the value has only the bytes that tokens usually have.
    is_usual: bool,
}

impl SecretEncodings {
    pub(super) fn of(value: &str, placeholder: &str) -> Self {
        let mut forms: Vec<(Finder, Vec<u8>)> = Vec::new();
        for (real, stand_in) in spellings(value).into_iter().zip(spellings(placeholder)) {
            if forms.iter().all(|(known, _)| known.needle() != real.as_bytes()) {
                let fits = stand_in.len() == real.len() && stand_in != real;
                let filler = if real.ends_with('x') { b'y' } else { b'x' };
                forms.push((
                    Finder::new(&real).into_owned(),
                    if fits { stand_in.into() } else { vec![filler; real.len()] },
                ));
            }
        }
        Self { each: forms, reach: 3 * value.len(), is_usual: value.bytes().all(is_usual) }
    }

    /// How much of the end of `text` could be the start of any value of this kind. It is never compared with the value
    /// itself: a client that has the host repeat a guess would see from what is held whether the guess is right.
    fn open_end(&self, text: &[u8]) -> usize {
        let fits = |byte: &&u8| if self.is_usual { is_usual(**byte) } else { matches!(byte, b' '..=b'~') };
        text.iter().rev().take(self.reach).take_while(fits).count()
    }
}

fn is_usual(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || br"-_.~+/=%\".contains(&byte)
}

fn spellings(value: &str) -> Vec<String> {
    let json = value.replace('\\', r"\\").replace('"', "\\\"");
    let mut all = vec![value.into(), json.replace('/', r"\/"), json, utf8_percent_encode(value, RESERVED).to_string()];
    // In a Basic login, the value starts anywhere in a group of three bytes. These characters depend on it alone.
    for before in 0..3_usize {
        let own = (before * 8).div_ceil(6)..(before + value.len()) * 8 / 6;
        let shifted = " ".repeat(before) + value;
        all.extend(
            [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD].map(|code| code.encode(&shifted)[own.clone()].into()),
        );
    }
    all
}

/// Scrubs one stream, however it is cut into pieces.
#[doc(hidden)] // Public for the fuzz targets only.
pub struct Scrubber {
    values: Vec<Arc<SecretEncodings>>,
    /// The end of the stream so far, as far as it could be the start of a value.
    tail: Vec<u8>,
    /// How much of the tail has been passed on.
    passed: usize,
    messages: Option<Messages>,
}

impl Scrubber {
    pub(super) fn new(values: Vec<Arc<SecretEncodings>>) -> Self {
        Self { values, tail: Vec::new(), passed: 0, messages: None }
    }

    /// Nothing is held past the end of a message.
    pub(crate) fn expect_messages(&mut self, framing: Framing) {
        self.messages = Some(Messages::new(framing));
    }

    fn forms(&self) -> impl Iterator<Item = &(Finder<'static>, Vec<u8>)> {
        self.values.iter().flat_map(|forms| &forms.each)
    }

    /// `None` if there is nothing to take out.
    fn scrubbed(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut copy: Option<Vec<u8>> = None;
        for (finder, stand_in) in self.forms() {
            for at in finder.find_iter(text) {
                copy.get_or_insert_with(|| text.to_vec())[at..at + stand_in.len()].copy_from_slice(stand_in);
            }
        }
        copy
    }

    pub(crate) fn headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            if let Some(scrubbed) = self.scrubbed(value.as_bytes()) {
                *value = HeaderValue::try_from(scrubbed).unwrap_or(HeaderValue::from_static(""));
            }
        }
    }

    /// What may be passed on, now that `piece` has come.
    pub fn push(&mut self, piece: Bytes) -> Bytes {
        let is_whole = self.messages.as_mut().is_some_and(|messages| messages.end_with(&piece));
        let text = if self.tail.is_empty() { piece } else { [&self.tail[..], &piece].concat().into() };
        let text = self.scrubbed(&text).map_or(text, Bytes::from);
        let open = self.values.iter().filter(|_| !is_whole).map(|forms| forms.open_end(&text)).max().unwrap_or(0);
        let start = text.len() - open;
        let end = if open < HELD_FROM { text.len() } else { start.max(self.passed) };
        let ready = text.slice(self.passed..end);
        self.tail.clear();
        self.tail.extend_from_slice(&text[start..]);
        self.passed = end - start;
        ready
    }

    /// What was held back when the stream ended.
    pub fn finish(&mut self) -> Bytes {
        Bytes::from(std::mem::take(&mut self.tail)).slice(std::mem::take(&mut self.passed)..)
    }

    pub(crate) fn holds_nothing(&self) -> bool {
        self.tail.len() == self.passed
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;

    use super::*;

    const VALUE: &str = "key_real/va+ue";
    const PLACEHOLDER: &str = "key_standsin00";

    fn scrubber() -> Scrubber {
        Scrubber::new(vec![SecretEncodings::of(VALUE, PLACEHOLDER).into()])
    }

    fn scrub(text: &str, piece: usize) -> String {
        let mut scrubber = scrubber();
        let mut passed: Vec<u8> =
            text.as_bytes().chunks(piece).flat_map(|piece| scrubber.push(piece.to_vec().into())).collect();
        passed.extend(scrubber.finish());
        String::from_utf8(passed).unwrap()
    }

    #[test]
    fn a_value_is_found_however_the_stream_is_cut() {
        let text = format!("key_re{VALUE}{VALUE} k key_real");
        for piece in 1..=text.len() {
            assert_eq!(scrub(&text, piece), text.replace(VALUE, PLACEHOLDER), "in pieces of {piece}");
        }
    }

    #[test]
    fn encoded_echoes_are_found() {
        assert_eq!(scrub(r"key_real\/va+ue key_real%2Fva%2Bue", 64), "xxxxxxxxxxxxxxx xxxxxxxxxxxxxxxxxx");
        for user in ["a:", "ab:", "abc:"] {
            let echoed = BASE64_STANDARD.decode(scrub(&BASE64_STANDARD.encode(format!("{user}{VALUE}")), 5)).unwrap();
            assert!(String::from_utf8_lossy(&echoed).contains("standsin"), "{user}");
        }
    }

    #[test]
    fn a_right_guess_is_cut_as_a_wrong_one_is() {
        for length in 1..VALUE.len() {
            let (right, wrong) = (&VALUE[..length], format!("{}Z", &VALUE[..length - 1]));
            let passed = |guess: &str| scrubber().push(format!("said: {guess}").into()).len();
            assert_eq!(passed(right), passed(&wrong), "{right}");
        }
    }

    #[test]
    fn a_value_with_unusual_bytes_is_held_too_but_a_line_is_not() {
        let mut scrubber = Scrubber::new(vec![SecretEncodings::of("pass word!$1", "placeholder0").into()]);
        assert_eq!(scrubber.push("one\npass word!".into()), "one\n");
        assert_eq!(scrubber.push("$1\n".into()), "placeholder0\n");
    }

    #[test]
    fn a_message_that_ends_in_a_few_first_bytes_is_not_held() {
        assert_eq!(scrubber().push("the key".into()), "the key");
        assert_eq!(scrubber().push("the key_r".into()), "the ");
    }
}
