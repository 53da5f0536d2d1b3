//! What the fuzz targets check, as plain functions that a test replays.

mod guard;
mod lifecycle;
mod proxy;

use self::lifecycle::Target;

const TARGETS: &[Target] = &[
    ("guard_payload", guard::payload),
    ("guard_policy", guard::policy),
    ("guard_shell", guard::shell),
    ("proxy_git", proxy::git),
    ("proxy_graphql", proxy::graphql),
    ("proxy_hello", proxy::hello),
    ("proxy_hosts", proxy::hosts),
    ("proxy_intercept", proxy::intercept),
    ("proxy_request", proxy::request),
    ("proxy_socks", proxy::socks),
];

/// Every target, under the name of its folder in `seeds`.
pub fn targets() -> impl Iterator<Item = Target> {
    TARGETS.iter().chain(lifecycle::TARGETS).copied()
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::{fs, panic};

    #[test]
    fn seeds_and_past_findings_pass() {
        let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds");
        assert_eq!(fs::read_dir(&seeds).unwrap().count(), super::targets().count(), "a folder of seeds has no target");
        for (name, check) in super::targets() {
            let files = Vec::from_iter(fs::read_dir(seeds.join(name)).unwrap().map(|seed| seed.unwrap().path()));
            assert!(!files.is_empty(), "{name} has no seed");
            for file in files {
                assert!(panic::catch_unwind(|| check(&fs::read(&file).unwrap())).is_ok(), "{}", file.display());
            }
        }
        assert!(super::proxy::forwarded() >= 5, "the seeds must get through to be a test of what gets through");
    }
}
