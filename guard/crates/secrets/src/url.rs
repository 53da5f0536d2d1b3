//! The parts of URLs that hold credentials.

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

/// The segments of the paths of URLs in `text` that look like tokens, as Gemfury and Cloudsmith put there.
pub fn tokens_in_paths(text: &str) -> impl Iterator<Item = &str> {
    let paths = text.split("://").skip(1).filter_map(|rest| rest.split([' ', ',', '|', '"', '\'']).next());
    paths.flat_map(|path| path.split('/').skip(1)).filter(|segment| is_token(segment))
}

/// Random text changes between capitals, small letters and digits far more often than a name. A UUID is an id.
fn is_token(segment: &str) -> bool {
    let (bytes, kind) = (segment.as_bytes(), |byte: u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase()));
    let changes = bytes.windows(2).filter(|pair| kind(pair[0]) != kind(pair[1])).count();
    let is_mixed = bytes.iter().any(u8::is_ascii_uppercase) && bytes.iter().any(u8::is_ascii_lowercase);
    let is_hexadecimal = bytes.len() >= 32 && bytes.iter().all(u8::is_ascii_hexdigit);
    let is_word = bytes.len() >= 16 && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte));
    let is_hump = |hump: &str| !hump.is_empty() && hump.bytes().all(|byte| byte.is_ascii_lowercase());
    let is_name = crate::harmless::is_plain(segment) || segment.split(char::is_uppercase).skip(1).all(is_hump);
    is_hexadecimal || is_word && is_mixed && 5 * changes >= 2 * bytes.len() && !is_name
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
    fn a_token_in_a_path_is_told_from_a_name_or_an_id() {
        let found = |segment: &str| tokens_in_paths(&format!("a,https://a.test/{segment}/simple")).count();
        for token in ["q8Zr4TnW2xKv7LpB", "1aB-xY3z_Qw8ErT5yUi0", "0123456789abcdef0123456789abcdef"] {
            assert_eq!(found(token), 1, "{token}");
        }
        for name in [
            "PyPIRemoteCacheEU",
            "MyOwnNpmFeedForTheTeam",
            "python3-x86_64-manylinux2014",
            "3f2b8c1e-9a4d-4e7b-8c21-5d6f7a8b9c0d",
        ] {
            assert_eq!(found(name), 0, "{name}");
        }
    }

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
