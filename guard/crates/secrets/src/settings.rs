//! Tells whether a variable, or a setting of another tool, holds a credential.

use crate::formats;
use crate::names::{is_secret_key, is_secret_variable};
use crate::url::has_password_in_url;

/// Whether a value holds a credential, whatever its name: a token of a known shape, a password in a URL, or `-Dx.password=y`.
pub fn holds_secret(value: &str) -> bool {
    let assigned =
        value.split_whitespace().filter_map(|word| word.split_once('=')).filter(|(_, value)| !value.is_empty());
    has_password_in_url(value)
        || !formats::find(value.as_bytes()).is_empty()
        || assigned
            .map(|(name, _)| name.replace(['-', '.'], "_"))
            .any(|name| name.len() < 64 && is_secret_variable(&name))
}

/// Removes every credential from a TOML table, at any depth.
pub fn drop_credentials(table: &mut toml::Table) {
    table.retain(is_clean);
}

/// Whether to keep a value. A table is cleaned and kept. A list with a credential goes whole: its items belong together.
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

/// Whether a setting is a credential, by its key or by its value.
pub fn is_credential(key: &str, value: &str) -> bool {
    is_secret_key(key) || holds_secret(value) || key == "proxy"
}

/// Whether a line of an INI, YAML or JSON file gives a value to a secret name.
pub fn line_holds_secret(line: &str) -> bool {
    let Some((before, value)) = line.split_once(['=', ':']) else { return false };
    let key = before.split_whitespace().last().unwrap_or_default().trim_matches(['"', '{']);
    is_secret_key(key) && !value.trim_matches([' ', '"', '\'', ',']).is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_judged_whatever_its_name() {
        let token = format!("ghp_{}", "q7Rm2Xv9Lp4Tz8Nc1Kw6Hb3Jd5Fs0Ga7Ye2U");
        for value in [&token, "amqp://u:p@a.example", "-Xmx1g -Dhttp.proxy.password=x", "--api-key=x"] {
            assert!(holds_secret(value), "{value}");
        }
        for value in ["-Xmx1g -Dfile.encoding=UTF-8", "--api-key=", "ssh://git@a.example/r"] {
            assert!(!holds_secret(value), "{value}");
        }
    }

    #[test]
    fn a_table_loses_its_credentials_and_nothing_else() {
        let mut table = toml::toml! {
            model = "m"
            proxy = "http://a.example"
            [server]
            api-key = "x"
            args = ["--token", "x"]
            flags = ["--quiet"]
            url = "https://u:p@a.example"
        };
        drop_credentials(&mut table);
        assert_eq!(table, toml::toml! { model = "m" [server] flags = ["--quiet"] });
    }

    #[test]
    fn a_line_needs_both_a_secret_name_and_a_value() {
        let lines = ["export API_TOKEN=x", "  api-key: x", r#"{"password": "x","#, r#""password": "","#, "PORT=1"];
        assert_eq!(lines.map(line_holds_secret), [true, true, true, false, false]);
    }
}
