//! Tells the client and the log why an exchange failed.

use hyper::Response;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_TYPE, HeaderValue};

use super::body::Answer;
use crate::client::Client;
use crate::failure::Failure;
use crate::record::Record;

pub(super) fn note_broken(client: &Client, error: &hyper::Error) {
    // hyper has answered the first two itself.
    if error.is_parse_too_large() {
        Record::unparsed(client).fail(&Failure::TooLarge);
    } else if error.is_parse() {
        Record::unparsed(client).fail(&Failure::malformed(error.to_string()));
    } else if error.is_user() {
        // A body that ends with the connection must not look complete when the origin failed part way.
        client.stream.reset_on_close();
    }
}

/// One line, as the body and as the reason phrase: of a failed CONNECT, most clients show only that.
pub(super) fn explain(mut record: Record, failure: &Failure) -> Response<Answer> {
    let line = record.fail(failure);
    let text = format!("{line}\n");
    record.count(0, text.len() as u64);
    let mut response = Response::new(Answer::Text(text.into()));
    *response.status_mut() = failure.status();
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    if let Ok(phrase) = ReasonPhrase::try_from(line) {
        response.extensions_mut().insert(phrase);
    }
    response
}
