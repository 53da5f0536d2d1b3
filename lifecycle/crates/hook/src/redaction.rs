//! Makes a command fit to be stored: without its secrets, and bounded in size.

use palisade_secrets::{Scanner, redact_command};
use palisade_system::crypto;

const KEPT_BYTES: usize = 8 * 1024;

/// A longer text is cut, and ends in the digest of the rest: a grant must cover the whole call and no other.
pub fn for_log(text: &str, scanner: &Scanner) -> String {
    let text = scanner.redact_with_environment(text);
    let (kept, rest) = text.split_at(text.floor_char_boundary(KEPT_BYTES));
    let kept = redact_command(kept);
    if rest.is_empty() {
        kept
    } else {
        format!("{kept}\n[{} more bytes, SHA-256 {}]", rest.len(), crypto::digest(rest.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_by_their_shape_and_by_their_place() {
        let command = format!("echo ghp_{} --password pw", "q7Rm2Xv9Lp4Tz8Nc1Kw6Hb3Jd5Fs0Ga7Ye2U");
        assert_eq!(
            for_log(&command, &Scanner::default()),
            "echo [redacted by Palisade: a GitHub token] --password [redacted]"
        );
    }

    #[test]
    fn long_calls_that_differ_at_the_end_stay_different() {
        let [one, other] = ["a", "b"].map(|end| for_log(&("é ".repeat(KEPT_BYTES) + end), &Scanner::default()));
        assert!(one != other && one.len() < KEPT_BYTES + 100);
    }
}
