//! Finds the server name in a TLS ClientHello (RFC 8446, section 4.1.2).

use std::borrow::Cow;

use palisade_policies::hosts::Host;

use super::{Fields, Stop};

/// Post-quantum hellos are about 2 KiB, and one that resumes a session adds its ticket.
const MAX_HELLO: usize = 32 * 1024;
/// The hello is put together again after each read, so the number of pieces bounds the work.
const MAX_RECORDS: usize = 128;
const MAX_RECORD: usize = 16 * 1024;

const HANDSHAKE_RECORD: usize = 22;
const CLIENT_HELLO: usize = 1;
const SERVER_NAME: usize = 0;
const HOST_NAME: usize = 0;

const NOT_A_HELLO: Stop = Stop::Invalid("the first bytes are not a ClientHello");
const MALFORMED: Stop = Stop::Invalid("the ClientHello is malformed");
const TOO_LARGE: Stop = Stop::Invalid("the ClientHello is over 32 KiB or 128 records");

/// The host that the hello at the start of `bytes` names, if any. With encrypted hellos this is the outer name.
pub fn server_name(bytes: &[u8]) -> Result<Option<Host>, Stop> {
    let message = reassemble(bytes)?;
    let mut hello = Fields { rest: &message, short: MALFORMED };
    hello.take(4 + 2 + 32)?; // header, version, random
    hello.counted(1)?; // session
    hello.counted(2)?; // cipher suites
    hello.counted(1)?; // compression
    if hello.rest.is_empty() {
        return Ok(None);
    }
    let mut extensions = hello.counted(2)?;
    let mut name = None;
    while !extensions.rest.is_empty() {
        let (kind, body) = (extensions.number(2)?, extensions.counted(2)?);
        // A server might go by either of two names, so there must be only one.
        if kind == SERVER_NAME && name.replace(only_name(body)?).is_some() {
            return Err(MALFORMED);
        }
    }
    if hello.rest.is_empty() { Ok(name) } else { Err(MALFORMED) }
}

fn only_name(mut extension: Fields<'_>) -> Result<Host, Stop> {
    let mut names = extension.counted(2)?;
    let (kind, name) = (names.number(1)?, names.counted(2)?.rest);
    if kind != HOST_NAME || !names.rest.is_empty() || !extension.rest.is_empty() {
        return Err(MALFORMED);
    }
    str::from_utf8(name).ok().and_then(|name| name.parse().ok()).ok_or(MALFORMED)
}

/// The first handshake message, which has to end where a record ends.
fn reassemble(bytes: &[u8]) -> Result<Cow<'_, [u8]>, Stop> {
    let mut records = Fields::arriving(bytes);
    let mut message = Cow::Borrowed(&[][..]);
    for _ in 0..MAX_RECORDS {
        if records.number(1)? != HANDSHAKE_RECORD || records.number(1)? != 3 {
            return Err(NOT_A_HELLO);
        }
        records.take(1)?; // minor version
        let fragment = match records.number(2)? {
            length @ 1..=MAX_RECORD => records.take(length)?,
            _ => return Err(MALFORMED),
        };
        if message.is_empty() {
            message = Cow::Borrowed(fragment);
        } else {
            message.to_mut().extend_from_slice(fragment);
        }
        let mut header = Fields::arriving(&message);
        if header.number(1)? != CLIENT_HELLO {
            return Err(NOT_A_HELLO);
        }
        match header.number(3) {
            Ok(length) if length > MAX_HELLO => return Err(TOO_LARGE),
            Ok(length) if length < header.rest.len() => return Err(MALFORMED),
            Ok(length) if length == header.rest.len() => return Ok(message),
            _ => {}
        }
    }
    Err(TOO_LARGE)
}
