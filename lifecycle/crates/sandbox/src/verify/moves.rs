//! Probes that files can move between folders. Landlock can forbid that, and then compilers fail with `EXDEV`.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};

use super::check::Check;

pub(super) fn check(places: &[&Path]) -> Check {
    let outcome = places.iter().try_for_each(|it| move_and_link(it).with_context(|| format!("in {}", it.display())));
    Check::of("moves", "sandbox", "a file can be moved and linked to another folder", outcome)
}

fn move_and_link(place: &Path) -> Result<()> {
    let (first, second) = (tempfile::tempdir_in(place)?, tempfile::tempdir_in(place)?);
    let (old, new) = (first.path().join("file"), second.path().join("file"));
    File::create(&old)?;
    fs::rename(&old, &new)?;
    Ok(fs::hard_link(&new, &old)?)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use landlock::{ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};

    use super::*;

    #[test]
    fn it_fails_under_the_rights_of_landlocks_first_version() {
        let scratch = tempfile::tempdir().unwrap();
        let under = |version| {
            let confined = || {
                let rights = AccessFs::from_all(version);
                let rules = Ruleset::default().handle_access(rights).unwrap().create().unwrap();
                rules.add_rules(path_beneath_rules(["/"], rights)).unwrap().restrict_self().unwrap();
                check(&[scratch.path()]).detail
            };
            std::thread::scope(|scope| scope.spawn(confined).join().unwrap())
        };
        assert!(under(ABI::V1).unwrap().contains("cross-device"));
        assert_eq!(under(ABI::V2), None);
    }
}
