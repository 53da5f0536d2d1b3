//! `agentfile.yaml`, as another reader of [`Settings`].

use serde::Deserialize;

use super::{PackageName, Settings};

/// A project may describe its image in this file too.
pub const AGENTFILE: &str = "agentfile.yaml";

/// Other top-level keys belong to workflows, which say nothing about the sandbox.
#[derive(Deserialize)]
struct File {
    sandbox: Sandbox,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sandbox {
    image: Image,
    packages: Option<Vec<PackageName>>,
    agents: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Image {
    repository: String,
    tag: Option<String>,
}

/// An error has its line, where that is known.
pub(super) fn parse(source: &str) -> Result<Settings, (Option<usize>, String)> {
    let File { sandbox: Sandbox { image, packages, agents } } = serde_saphyr::from_str(source).map_err(|error| {
        let line = error.location().and_then(|place| usize::try_from(place.line()).ok());
        (line, error.without_snippet().to_string())
    })?;
    let repository = image.repository.trim();
    let has_version = repository.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
    let base = match image.tag.as_deref().map(str::trim).filter(|tag| !tag.is_empty()) {
        _ if repository.is_empty() => return Err((None, "sandbox.image.repository is empty".into())),
        Some(_) if has_version => return Err((None, "sandbox.image.repository has a tag already".into())),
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
}
