//! Credentials that can be told by their shape. There is no regular expression here: compiling one would cost more
//! than the rest of a hook call.

use std::sync::LazyLock;

use crate::found::{Found, position};

const SHORTEST_TOKEN: usize = 20;
const LONGEST_KEY: usize = 16 * 1024;
const KEY_HEADING_END: &[u8] = b"PRIVATE KEY";

struct Format {
    prefix: &'static str,
    body: usize,
    what: &'static str,
}

static FORMATS: LazyLock<Vec<Format>> = LazyLock::new(|| {
    let rows =
        include_str!("../data/token-formats.txt").lines().filter(|line| !line.starts_with('#')).filter_map(|line| {
            let (prefixes, rest) = line.split_once(' ')?;
            let (body, what) = rest.trim_start().split_once(' ')?;
            let body = body.parse().ok()?;
            Some(prefixes.split(',').map(move |prefix| Format { prefix, body, what: what.trim_start() }))
        });
    rows.flatten().collect()
});

fn in_token(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}

pub(crate) fn find(text: &[u8]) -> Vec<Found<'static>> {
    let (mut found, mut at) = (Vec::new(), 0);
    while at < text.len() {
        // In `\nghp_...` the `n` belongs to the escape.
        if matches!(text[at..], [b'\\', b'n' | b'r' | b't', ..]) {
            at += 2;
            continue;
        }
        let word = &text[at..at + text[at..].iter().take_while(|&&byte| in_token(byte)).count()];
        let hit = if word.ends_with(b"-----BEGIN") {
            private_key(text, at + word.len() - "-----BEGIN".len())
        } else {
            // A diff puts `-` before a removed line.
            let dashes = word.iter().take_while(|&&byte| byte == b'-').count();
            token(&word[dashes..], at + dashes)
        };
        at = hit.as_ref().map_or(at + word.len().max(1), |hit| hit.span.end);
        found.extend(hit);
    }
    found
}

fn token(mut word: &[u8], at: usize) -> Option<Found<'static>> {
    while let [rest @ .., b'.'] = word {
        word = rest;
    }
    if word.len() < SHORTEST_TOKEN {
        return None;
    }
    let matches = |format: &&Format| {
        word.strip_prefix(format.prefix.as_bytes()).is_some_and(|body| {
            let is_aws = format.body == 16;
            (if is_aws {
                body.len() == 16 && !body.iter().any(u8::is_ascii_lowercase)
            } else {
                body.len() >= format.body
            }) && looks_random(body)
        })
    };
    FORMATS.iter().find(matches).map(|format| Found { span: at..at + word.len(), what: format.what })
}

/// False for `xxxx`, an example from documentation, or words joined by dashes.
fn looks_random(body: &[u8]) -> bool {
    let mut seen = [false; 256];
    body.iter().for_each(|&byte| seen[usize::from(byte)] = true);
    let unbroken = body.split(|byte| !byte.is_ascii_alphanumeric()).any(|piece| piece.len() >= 16);
    let is_mixed = body.iter().any(u8::is_ascii_uppercase)
        && body.iter().any(u8::is_ascii_lowercase)
        && body.iter().any(u8::is_ascii_digit);
    seen.iter().filter(|&&seen| seen).count() >= 8
        && (unbroken || is_mixed)
        && position(&body.to_ascii_uppercase(), b"EXAMPLE").is_none()
}

/// A heading alone is code that handles keys. A key has a line of base64 soon after it.
fn private_key(text: &[u8], start: usize) -> Option<Found<'static>> {
    let rest = &text[start..text.len().min(start + LONGEST_KEY)];
    let heading = position(&rest[..rest.len().min(48)], KEY_HEADING_END)?;
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
    let has_body = |text: &[u8]| text.split(|byte| !is_base64(byte)).any(|run| run.len() >= 40);
    if !has_body(&rest[heading..rest.len().min(heading + 256)]) {
        return None;
    }
    let closing = position(rest, b"-----END").and_then(|end| Some(end + 8 + position(&rest[end + 8..], b"-----")? + 5));
    let cut_short = || {
        let lines = rest.split_inclusive(|&byte| byte == b'\n').enumerate();
        lines.take_while(|(index, line)| *index < 4 || has_body(line)).map(|(_, line)| line.len()).sum()
    };
    Some(Found { span: start..start + closing.unwrap_or_else(cut_short), what: "a private key" })
}
