//! What is sent to a forge, and judged by its content.

use palisade_proxy::git::{DefaultBranch, Push, ReadError};

/// The verdict on a push or an advertisement does not depend on how much of it has arrived.
pub(crate) fn git(input: &[u8]) {
    fn settles<T: PartialEq>(input: &[u8], parse: fn(&[u8]) -> Result<T, ReadError>) -> Option<T> {
        let whole = parse(input);
        let mut starts = (0..input.len()).map(|length| parse(&input[..length]));
        assert!(starts.all(|early| early == Err(ReadError::Incomplete) || early == whole));
        whole.ok()
    }
    settles(input, DefaultBranch::parse);
    let Some(push) = settles(input, Push::parse) else { return };
    for update in &push.updates {
        assert!(!update.name.to_string().contains(|c: char| c.is_ascii_control() || c == ' '));
    }
    assert!(push.rejection("no").ends_with(b"0000"));
}

/// What is sent on writes to the very nodes that were judged.
pub(crate) fn graphql(input: &[u8]) {
    let as_query = serde_json::json!({"query": String::from_utf8_lossy(input), "variables": {"id": "R_1"}});
    for body in [input, as_query.to_string().as_bytes()] {
        let Ok(judged) = palisade_proxy::graphql::judge(body) else { continue };
        let again = palisade_proxy::graphql::judge(&judged.body).expect("what is sent passes too");
        assert_eq!(again.targets, judged.targets);
    }
}
