//! The names and versions of images, which every runtime but the native one takes.

use anyhow::{Result, ensure};
use palisade_policies::settings::{ImageMode, ImageSettings};

pub fn is_built(settings: &ImageSettings) -> bool {
    settings.mode.map_or(settings.reference.is_none(), |mode| mode == ImageMode::Build)
}

pub fn require_reference(text: &str) -> Result<()> {
    let is_reference = text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c));
    ensure!(is_reference, "{text:?} is not an image's name");
    Ok(())
}

/// `reference` with its tag, and any digest, replaced by a release's number.
pub fn at_version(reference: &str, version: &str) -> String {
    let name = reference.split('@').next().unwrap_or(reference);
    let repository =
        name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(repository, _)| repository);
    format!("{repository}:{version}")
}

/// `X.Y.Z` with an optional suffix. A leading `v` is dropped.
pub fn parse_version(text: &str) -> Result<String, &'static str> {
    let version = text.strip_prefix('v').unwrap_or(text);
    let (numbers, suffix) = version.split_once('-').unwrap_or((version, "0"));
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_suffix = !suffix.is_empty() && suffix.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
    let is_version = numbers.split('.').count() == 3 && numbers.split('.').all(is_number) && is_suffix;
    is_version
        .then(|| version.into())
        .ok_or("write a release such as 1.2.3 or 1.2.3-rc.1; for any other tag, use --image=REF")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_replaces_only_the_tag() {
        for (reference, wanted) in
            [("a", "a:1.2.3"), ("a:old@sha256:00", "a:1.2.3"), ("r.test:5000/a", "r.test:5000/a:1.2.3")]
        {
            assert_eq!(at_version(reference, &parse_version("v1.2.3").unwrap()), wanted);
        }
        for text in ["latest", "1.2", "1.2.3-", "1.2.3-a b", "1..3"] {
            assert!(parse_version(text).is_err(), "{text}");
        }
    }
}
