//! Settings by the dotted names that `config show` and `config set` use.

use anyhow::{Result, anyhow, bail};
use palisade_policies::settings::{SCHEMA, Settings};
use palisade_policies::spelling::is_near;
use palisade_secrets::is_secret_variable;
use toml::{Table, Value};

/// Every value that is set, by its name.
pub fn fields(settings: &Settings) -> Result<Vec<(String, Value)>> {
    let (mut pending, mut found) = (vec![(String::new(), Table::try_from(settings)?)], Vec::new());
    while let Some((prefix, table)) = pending.pop() {
        for (key, value) in table {
            match value {
                Value::Table(inner) => pending.push((format!("{prefix}{key}."), inner)),
                value => found.push((format!("{prefix}{key}"), value)),
            }
        }
    }
    Ok(found)
}

/// `None` unsets the field.
pub fn with_field(settings: &Settings, field: &str, value: Option<Value>) -> Result<Settings> {
    let mut document = Table::try_from(settings)?;
    let (path, key) =
        field.rsplit_once('.').map_or((Vec::new(), field), |(path, key)| (path.split('.').collect(), key));
    let table = path
        .iter()
        .try_fold(&mut document, |table, step| table.entry(*step).or_insert(Table::new().into()).as_table_mut());
    let table = table.ok_or_else(|| anyhow!("unknown field `{key}`"))?;
    match value {
        Some(value) => table.insert(key.into(), value),
        None => table.remove(key),
    };
    document.try_into().map_err(|error| anyhow!("{}", error.message().trim()))
}

/// `text` is read as whatever the field takes. A list is split on commas and replaces the old one. Empty text unsets.
pub fn set_field(settings: &Settings, field: &str, text: &str) -> Result<Settings> {
    let with = |value: Option<&Value>| with_field(settings, field, value.cloned());
    let number = |text: &str| text.parse().map(Value::Integer).or_else(|_| text.parse().map(Value::Float)).ok();
    let items = || text.split(',').map(str::trim).filter(|item| !item.is_empty());
    let readings = [
        text.parse().ok().map(Value::Boolean),
        number(text),
        Some(text.into()),
        items().map(number).collect::<Option<_>>().map(Value::Array),
        Some(Value::Array(items().map(Value::from).collect())),
    ];
    let mut problems = Vec::new();
    for reading in readings.iter().flatten() {
        match with(Some(reading)) {
            Ok(changed) if !text.is_empty() => return Ok(changed),
            Ok(_) => break,
            Err(problem) => problems.push(problem.to_string()),
        }
    }
    if let Some(unknown) = problems.iter().find(|problem| problem.starts_with("unknown field")) {
        if !field.contains('.') && is_secret_variable(&field.to_uppercase()) {
            bail!("{field} is a secret, which settings never hold; use: palisade secret set {}", field.to_uppercase());
        }
        if let Some(meant) = nearest(field) {
            bail!("{field} is not a setting; did you mean {meant}?");
        }
        bail!("{field} is not a setting: {unknown}");
    }
    if text.is_empty() {
        return with(None);
    }
    // Of the readings, one of the right type has the most to say.
    let telling = problems.iter().find(|problem| !problem.starts_with("invalid type"));
    let wanted =
        || problems.iter().rev().find_map(|problem| Some(format!("it takes {}", problem.rsplit_once("expected ")?.1)));
    let problem = telling.cloned().or_else(wanted).unwrap_or_default();
    bail!(
        "{field}: {}",
        problem.replace("a boolean", "true or false").replace("a nonzero u16", "a port from 1 to 65535")
    )
}

/// The setting that `typed` is a slip of, with or without its table.
fn nearest(typed: &str) -> Option<String> {
    let schema: serde_json::Value = serde_json::from_str(SCHEMA).ok()?;
    let keys = |table: &serde_json::Value| table["properties"].as_object().cloned().unwrap_or_default();
    let last = typed.rsplit('.').next()?;
    keys(&schema).iter().find_map(|(name, field)| {
        let table = field["allOf"][0]["$ref"].as_str().and_then(|place| schema.pointer(place.strip_prefix('#')?));
        let inner =
            keys(table.unwrap_or(field)).keys().find(|key| is_near(last, key)).map(|key| format!("{name}.{key}"));
        inner.or_else(|| is_near(typed, name).then(|| name.clone()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(pairs: &[(&str, &str)]) -> Result<String> {
        let settings =
            pairs.iter().try_fold(Settings::default(), |settings, (field, text)| set_field(&settings, field, text))?;
        Ok(Vec::from_iter(fields(&settings)?.iter().skip(1).map(|(field, value)| format!("{field}={value}"))).join(" "))
    }

    #[test]
    fn text_is_read_as_its_field_takes_it() {
        for (field, text, stored) in [
            ("access.ssh", "true", "true"),
            ("git.userName", "true", "\"true\""),
            ("git.userName", "1, 2", "\"1, 2\""),
            ("access.sshPort", "22", "22"),
            ("limits.cpus", "2", "2.0"),
            ("access.publish", " 80,,443 ", "[80, 443]"),
            ("access.egressAllow", "A.test, @github", r#"["a.test", "@github"]"#),
        ] {
            assert_eq!(set(&[(field, text)]).unwrap(), format!("{field}={stored}"));
            assert_eq!(set(&[(field, text), (field, "")]).unwrap(), "");
        }
        assert_eq!(set(&[("access.publish", "1"), ("access.publish", "2")]).unwrap(), "access.publish=[2]");
    }

    #[test]
    fn a_mistake_is_named() {
        for (field, text, said) in [
            ("access.ssh", "yes", "true or false"),
            ("access.sshPort", "70000", "1 to 65535"),
            ("access.publish", "http", "1 to 65535"),
            ("access.egress", "closed", "`allowlist` or `open`"),
            ("access.egresAllow", "", "not a setting"),
            ("egressallow", "a.test", "did you mean access.egressAllow?"),
            ("timzone", "UTC", "did you mean timezone?"),
            ("name.x.y", "a", "name.x.y"),
            ("gh_token", "value", "palisade secret set GH_TOKEN"),
        ] {
            let error = set(&[(field, text)]).unwrap_err().to_string();
            assert!(error.contains(said), "{error}");
        }
    }
}
