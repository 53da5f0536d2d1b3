//! The `user:password` part of URLs.

use std::ops::Range;

use crate::found::HIDDEN;

/// Where the part before the `@` is, for each URL in `text` that has one. An authority ends at any of `ends`.
fn logins<'t>(text: &'t str, ends: &'t [char]) -> impl Iterator<Item = Range<usize>> + 't {
    text.match_indices("://").filter_map(move |(at, separator)| {
        let start = at + separator.len();
        Some(start..start + text[start..].split(ends).next()?.rfind('@')?)
    })
}

/// Whether a URL in `text` holds a password. With HTTP, a user name alone is a token too.
pub fn has_password_in_url(text: &str) -> bool {
    logins(text, &['/', ' ', '?', '#']).any(|login| {
        let scheme = text[..login.start].trim_end_matches("://").rsplit(|c: char| !c.is_ascii_alphabetic()).next();
        let scheme = scheme.unwrap_or_default().to_lowercase();
        scheme.ends_with("http") || scheme.ends_with("https") || text[login].contains(':')
    })
}

/// The password in a value that is one URL, or its user name if it has no other login.
pub(crate) fn password(url: &str) -> Option<&str> {
    let login = &url[logins(url, &['/']).next()?];
    Some(login.split_once(':').map_or(login, |(_, password)| password))
}

/// `text` without the login of any URL in it, except git's usual user name.
pub(crate) fn hide_logins(text: &str) -> String {
    let (mut hidden, mut done) = (String::new(), 0);
    for login in logins(text, &['/', ' ', '\n', '"', '\'']).filter(|login| &text[login.clone()] != "git") {
        hidden.extend([&text[done..login.start], HIDDEN]);
        done = login.end;
    }
    hidden + &text[done..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_login_but_gits_is_hidden() {
        assert_eq!(
            hide_logins("a://u:p@ss?x@h/@s ssh://git@h 'b://tok@h' c://h me@h"),
            "a://[redacted]@h/@s ssh://git@h 'b://[redacted]@h' c://h me@h"
        );
    }

    #[test]
    fn passwords_are_found_in_urls() {
        for value in [
            "https://u:p@a.example/simple",
            "HTTPS://tok@a.example",
            "https://tok@a.example",
            "x http://a.example amqp://u:p@b.example",
        ] {
            assert!(has_password_in_url(value), "{value}");
        }
        for value in ["https://a.example/@scope", "ssh://git@a.example/r", "u@a.example", "http://a.example:80"] {
            assert!(!has_password_in_url(value), "{value}");
        }
    }
}
