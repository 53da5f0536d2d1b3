//! `agentfile.yaml`, as another reader of [`Settings`].

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_saphyr::Spanned;

use super::document::Settings;
use super::{FILE_NAME, PackageName};
use crate::spelling::is_near;

/// Other top-level keys belong to workflows, which say nothing about the sandbox.
#[derive(Deserialize)]
struct File {
    sandbox: Sandbox,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sandbox {
    image: Spanned<Image>,
    packages: Option<Vec<PackageName>>,
    agents: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Image {
    repository: Option<String>,
    tag: Option<String>,
}

/// A top-level key that is not meant for the sandbox's safety, and so may be passed over.
#[derive(Deserialize, Eq, Ord, PartialEq, PartialOrd)]
#[serde(try_from = "String")]
struct TopLevelKey(String);

impl TryFrom<String> for TopLevelKey {
    type Error = String;

    fn try_from(key: String) -> Result<Self, String> {
        if key != "sandbox" && is_near(&key, "sandbox") {
            Err(format!("`{key}` is not read; write `sandbox`"))
        } else if ["access", "guard", "egress", "egressAllow", "egressDeny"].iter().any(|ours| is_near(&key, ours)) {
            Err(format!("`{key}` would have no effect in this file; put it in {FILE_NAME}"))
        } else {
            Ok(Self(key))
        }
    }
}

/// A message, with its line where that is known.
type LineError = (Option<usize>, String);

fn from_yaml<T: DeserializeOwned>(source: &str) -> Result<T, LineError> {
    serde_saphyr::from_str(source).map_err(|error| {
        let line = error.location().and_then(|place| usize::try_from(place.line()).ok());
        let message = error.without_snippet().to_string();
        (line, message.rsplit_once(" at line ").filter(|_| line.is_some()).map_or(&*message, |(cause, _)| cause).into())
    })
}

pub(super) fn parse(source: &str) -> Result<Settings, LineError> {
    if source.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#')) {
        return Err((Some(1), "the file is empty; describe an image under `sandbox`, or delete it".into()));
    }
    from_yaml::<BTreeMap<TopLevelKey, IgnoredAny>>(source)?;
    let File { sandbox: Sandbox { image, packages, agents } } = from_yaml(source)?;
    let (line, image) = (usize::try_from(image.referenced.line()).ok(), image.value);
    let repository = image.repository.as_deref().unwrap_or_default().trim();
    let has_version = repository.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
    let base = match image.tag.as_deref().map(str::trim).filter(|tag| !tag.is_empty()) {
        _ if repository.is_empty() => return Err((line, "sandbox.image.repository is missing or empty".into())),
        Some(_) if has_version => return Err((line, "sandbox.image.repository has a tag already".into())),
        None if has_version => repository.into(),
        tag => format!("{repository}:{}", tag.unwrap_or("latest")),
    };
    let mut settings = Settings::default();
    (settings.image.base, settings.image.packages, settings.image.agents) = (Some(base), packages, agents);
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_as_the_same_settings_in_toml() {
        for (yaml, toml) in [
            ("image: {repository: fedora}", "base = 'fedora:latest'"),
            ("image: {repository: alpine, tag: 3.20}\r\n  agents: []", "base = 'alpine:3.20'\nagents = []"),
            ("image: {repository: 'r.test:5000/a', tag: 40}\n  agents:", "base = 'r.test:5000/a:40'"),
            ("image: {repository: 'a:1'}\n  packages: [g++]\nflows: {x: 1}", "base = 'a:1'\npackages = ['g++']"),
        ] {
            let expected: Settings = toml::from_str(&format!("[image]\n{toml}")).unwrap();
            assert_eq!(parse(&format!("sandbox:\n  {yaml}")), Ok(expected));
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (yaml, said) in [
            ("packages: [git]", "image"),
            ("image: {repository: ''}", "empty"),
            ("image: {repository: 'a:1', tag: '2'}", "has a tag"),
            ("image: {repository: a}\n  pakages: []", "pakages"),
            ("image: {repository: a}\n  packages: ['git; id']", "not a package"),
            ("image: {repository: a}\n  packages: [--force]", "not a package"),
        ] {
            let (_, message) = parse(&format!("sandbox:\n  {yaml}")).unwrap_err();
            assert!(message.contains(said), "{yaml}: {message}");
        }
    }

    #[test]
    fn a_key_that_is_meant_for_safety_is_not_passed_over() {
        for key in ["access", "Guard", "egress_deny", "sandobx"] {
            let (line, message) = parse(&format!("sandbox:\n  image: {{repository: a}}\n{key}: [x]\n")).unwrap_err();
            assert!(line == Some(3) && message.contains(key) && !message.contains("column"), "{line:?}: {message}");
        }
        let unfilled = parse("sandbox:\n  image:\n    repository:\n");
        assert_eq!(unfilled, Err((Some(3), "sandbox.image.repository is missing or empty".into())));
    }
}
