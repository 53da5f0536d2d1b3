//! Tells whether a piece of text holds a credential.

use palisade_policies::secrets::is_secret_variable;

/// A credential under a harmless name: a token of a known shape, a password in a URL, or `-Dx.password=y`.
pub fn holds_secret(value: &str) -> bool {
    let assigned =
        value.split_whitespace().filter_map(|word| word.split_once('=')).filter(|(_, value)| !value.is_empty());
    has_password_in_url(value)
        || palisade_guard::Scanner::default().redact(value).is_some()
        || assigned
            .map(|(name, _)| name.replace(['-', '.'], "_"))
            .any(|name| name.len() < 64 && is_secret_variable(&name))
}

/// On the web a user name alone is a token too.
pub fn has_password_in_url(value: &str) -> bool {
    value.match_indices("://").any(|(at, _)| {
        let authority = value[at + 3..].split(['/', ' ', '?', '#']).next().unwrap_or_default();
        let scheme = value[..at].rsplit(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default().to_lowercase();
        let is_web = scheme.ends_with("http") || scheme.ends_with("https");
        authority.rsplit_once('@').is_some_and(|(user, _)| is_web || user.contains(':'))
    })
}

pub fn drop_credentials(table: &mut toml::Table) {
    table.retain(is_clean);
}

/// A table is made clean. A list with a credential in it goes whole, since its items depend on each other.
fn is_clean(key: &str, value: &mut toml::Value) -> bool {
    match value {
        toml::Value::Table(inner) => {
            drop_credentials(inner);
            true
        }
        toml::Value::Array(items) => {
            let names_a_secret = |item: &toml::Value| {
                item.as_str().is_some_and(|word| word.starts_with("--") && is_credential(&word[2..], ""))
            };
            !items.iter().any(names_a_secret) && items.iter_mut().all(|item| is_clean("", item))
        }
        toml::Value::String(text) => !is_credential(key, text),
        _ => true,
    }
}

pub fn is_credential(key: &str, value: &str) -> bool {
    palisade_policies::secrets::is_secret_variable(&key.replace('-', "_")) || holds_secret(value) || key == "proxy"
}

#[cfg(test)]
mod tests {
    use super::*;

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
