//! Takes real values out of what a host sends back. Lengths never change, so no framing does.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::HeaderValue;
use memchr::memmem::Finder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// A piece that ends in this much of a value's start waits for the next. Less passes at once: one message in a few
/// dozen ends in some value's first byte, and a client that waits for all of it would wait for ever.
const HELD_FROM: usize = 4;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The ways in which a server commonly repeats one value, each with what takes its place.
pub(super) struct Forms(Vec<(Finder<'static>, Vec<u8>)>);

impl Forms {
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
        Self(forms)
    }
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
    values: Vec<Arc<Forms>>,
    /// The end of the stream so far, as far as it could be the start of a value.
    tail: Vec<u8>,
    /// How much of the tail has been passed on.
    passed: usize,
}

impl Scrubber {
    pub(super) fn new(values: Vec<Arc<Forms>>) -> Self {
        Self { values, tail: Vec::new(), passed: 0 }
    }

    fn forms(&self) -> impl Iterator<Item = &(Finder<'static>, Vec<u8>)> {
        self.values.iter().flat_map(|forms| &forms.0)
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
        let text = if self.tail.is_empty() { piece } else { [&self.tail[..], &piece].concat().into() };
        let open = self.forms().map(|(finder, _)| unfinished(&text, finder.needle())).max().unwrap_or(0);
        let text = self.scrubbed(&text).map_or(text, Bytes::from);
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

/// The length of the longest end of `text` that is a start of `needle`, but not all of it.
fn unfinished(text: &[u8], needle: &[u8]) -> usize {
    let end = &text[text.len().saturating_sub(needle.len() - 1)..];
    memchr::memchr_iter(needle[0], end).find(|&at| needle.starts_with(&end[at..])).map_or(0, |at| end.len() - at)
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;

    use super::*;

    const VALUE: &str = "key_real/va+ue";
    const PLACEHOLDER: &str = "key_standsin00";

    fn scrubber() -> Scrubber {
        Scrubber::new(vec![Forms::of(VALUE, PLACEHOLDER).into()])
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
    fn a_message_that_ends_in_a_few_first_bytes_is_not_held() {
        assert_eq!(scrubber().push("the key".into()), "the key");
        assert_eq!(scrubber().push("the key_r".into()), "the ");
    }
}
