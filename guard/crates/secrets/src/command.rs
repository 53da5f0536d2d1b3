//! Takes secrets out of a command line, by what stands before them. It errs toward taking too much.

use crate::found::HIDDEN;
use crate::names::is_secret_key;
use crate::url;

const PASSWORD_OPTIONS: [(&str, &str); 4] = [("-p", "sshpass"), ("-p", " login"), ("-p", "mongo"), ("-a", "redis-cli")];

/// `text` without the logins in its URLs and the values of its secret options and variables.
pub fn redact_command(text: &str) -> String {
    hide_named_values(&url::hide_logins(text))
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
            || is_given && is_secret_key(name.trim_start_matches('-'));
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
            assert_eq!(redact_command(command), logged);
        }
    }

    #[test]
    fn the_rest_stays_readable() {
        for command in [
            "echo $API_TOKEN; TOKEN=$(gh auth token) é",
            "git push ssh://git@host/r -u origin",
            "mkdir -pv a; cat secrets.json",
        ] {
            assert_eq!(redact_command(command), command);
        }
    }
}
