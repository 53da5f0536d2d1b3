//! Takes secrets out of a command before it is stored. It errs toward taking too much.

use std::env;

use palisade_guard::Scanner;
use palisade_policies::secrets::is_secret_variable;
use palisade_system::crypto;

const HIDDEN: &str = "[redacted]";
const KEPT_BYTES: usize = 8 * 1024;
const PASSWORD_OPTIONS: [(&str, &str); 4] = [("-p", "sshpass"), ("-p", " login"), ("-p", "mongo"), ("-a", "redis-cli")];
const SHORTEST_VALUE: usize = 6;

/// A longer text is cut, and ends in the digest of the rest: a grant must cover the whole call and no other.
pub fn for_log(text: &str, scanner: &Scanner) -> String {
    let mut text = scanner.redact(text).unwrap_or_else(|| text.to_owned());
    for (name, value) in env::vars_os() {
        if let Some(value) = value.to_str().filter(|value| value.len() >= SHORTEST_VALUE && text.contains(value))
            && is_secret_variable(&name.to_string_lossy())
        {
            text = text.replace(value, HIDDEN);
        }
    }
    let (kept, rest) = text.split_at(text.floor_char_boundary(KEPT_BYTES));
    let kept = hide_named_values(&hide_url_passwords(kept));
    if rest.is_empty() {
        kept
    } else {
        format!("{kept}\n[{} more bytes, SHA-256 {}]", rest.len(), crypto::digest(rest.as_bytes()))
    }
}

fn hide_url_passwords(text: &str) -> String {
    let pieces = text.split("://").enumerate().map(|(index, piece)| {
        let authority = piece.split(['/', ' ', '\n', '"', '\'']).next().unwrap_or_default();
        match authority.rfind('@').filter(|&at| index > 0 && &piece[..at] != "git") {
            Some(at) => format!("{HIDDEN}{}", &piece[at..]),
            None => piece.to_owned(),
        }
    });
    pieces.collect::<Vec<_>>().join("://")
}

/// `TOKEN=x`, `"password": "x"`, `--api-key x`, `Bearer x`, `-u name:x` and MySQL's `-px`.
fn hide_named_values(text: &str) -> String {
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let (mut shown, mut rest) = (String::new(), text);
    while !rest.is_empty() {
        let start = rest.find(is_name).unwrap_or(rest.len());
        let end = rest[start..].find(|c| !is_name(c)).map_or(rest.len(), |length| start + length);
        let name = &rest[start..end];
        let is_attached = name.starts_with("-p")
            && name.len() > 2
            && ["mysql", "mariadb"].iter().any(|client| shown.contains(client));
        let end = if is_attached { start + 2 } else { end };
        shown += &rest[..end];
        rest = &rest[end..];
        let (gap, value) = rest.split_at(rest.find(|c| !" =:\"'\\".contains(c)).unwrap_or(rest.len()));
        let quote = gap.chars().last().filter(|c| "\"'".contains(*c));
        let length = value.find(|c: char| quote.map_or(c.is_whitespace() || "\"';&|".contains(c), |quote| c == quote));
        let value = &value[..length.unwrap_or(value.len())];
        let is_given = gap.contains(['=', ':']) || name.starts_with("--") && !gap.is_empty();
        let hides = is_attached
            || ["Bearer", "Basic", "token"].contains(&name) && gap == " " && value.len() >= 8
            || ["-u", "--user"].contains(&name) && value.contains(':')
            || PASSWORD_OPTIONS.iter().any(|(option, program)| name == *option && shown.contains(program))
            || is_given && is_secret_variable(&name.trim_start_matches('-').replace('-', "_"));
        if hides
            && !value.is_empty()
            && (quote == Some('\'') || !value.starts_with(['$', '[', '-']))
            && !["Bearer", "Basic", "token"].contains(&value)
        {
            shown.extend([gap, HIDDEN]);
            rest = &rest[gap.len() + value.len()..];
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_in_a_command_are_hidden() {
        for (command, logged) in [
            ("API_TOKEN=abc git push -f", "API_TOKEN=[redacted] git push -f"),
            ("export DB_PASSWORD='a b'; env", "export DB_PASSWORD='[redacted]'; env"),
            (
                "curl -H 'Authorization: Bearer abcdefgh' -u me:pw x",
                "curl -H 'Authorization: Bearer [redacted]' -u [redacted] x",
            ),
            ("psql postgres://app:pw@db/app --password pw", "psql postgres://[redacted]@db/app --password [redacted]"),
            (r#"echo '{"api_key": "abc"}'"#, r#"echo '{"api_key": "[redacted]"}'"#),
            ("sshpass -p pw ssh h; docker login -p pw", "sshpass -p [redacted] ssh h; docker login -p [redacted]"),
            (r#"curl -d "{\"password\":\"abc\"}""#, r#"curl -d "{\"password\":\"[redacted]"}""#),
            ("PGPASSWORD='$ecret' psql", "PGPASSWORD='[redacted]' psql"),
            ("mysql -uroot -pa!b -e x", "mysql -uroot -p[redacted] -e x"),
        ] {
            assert_eq!(for_log(command, &Scanner::default()), logged);
        }
    }

    #[test]
    fn the_rest_stays_readable() {
        for command in [
            "echo $API_TOKEN; TOKEN=$(gh auth token) é",
            "git push ssh://git@host/r -u origin",
            "mkdir -pv a; cat secrets.json",
        ] {
            assert_eq!(for_log(command, &Scanner::default()), command);
        }
    }

    #[test]
    fn long_calls_that_differ_at_the_end_stay_different() {
        let [one, other] = ["a", "b"].map(|end| for_log(&("é ".repeat(KEPT_BYTES) + end), &Scanner::default()));
        assert!(one != other && one.len() < KEPT_BYTES + 100);
    }
}
