//! Clones a repository with the operator's own git and logins.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::os::process::capture;
use crate::os::programs::Programs;
use crate::report;
use crate::secrets::has_password_in_url;

/// Git hands these to a hook, and they would turn a command on another repository.
const OF_ANOTHER_REPOSITORY: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"];

/// Unlike [`crate::git::Git`], this one writes and reaches the network.
pub(crate) fn operators_git() -> Result<Command> {
    let mut git = Programs::outside(&[]).command("git").context("this needs git; install it")?;
    for name in OF_ANOTHER_REPOSITORY {
        git.env_remove(name);
    }
    if !report::can_ask() {
        git.env("GIT_TERMINAL_PROMPT", "0");
    }
    Ok(git)
}

#[derive(Clone, Copy)]
pub(crate) enum Extent {
    /// The files of one commit, within two minutes.
    Tip,
    /// With all of its history, within an hour.
    Whole,
}

/// A repository, and a branch or tag of it, that git cannot take for options.
pub(crate) struct Origin<'a> {
    address: &'a str,
    reference: Option<&'a str>,
}

impl<'a> Origin<'a> {
    pub(crate) fn new(address: &'a str, reference: Option<&'a str>) -> Result<Self> {
        let address = address.trim();
        ensure!(
            !has_password_in_url(address),
            "the repository's address holds a login, which other users could read; leave that to a credential helper"
        );
        let is_plain = |word: &str| !word.is_empty() && !word.starts_with('-') && !word.contains(char::is_control);
        ensure!(is_plain(address), "`{address}` is not a repository's address");
        let bad = reference.filter(|reference| !is_plain(reference));
        ensure!(bad.is_none(), "`{}` is not a branch or a tag", bad.unwrap_or_default());
        Ok(Self { address, reference })
    }

    pub(crate) fn clone_into(&self, target: &Path, extent: Extent) -> Result<()> {
        let what = self.reference.map_or(self.address.into(), |reference| format!("{reference} of {}", self.address));
        report::say(format_args!("cloning {what}"));
        let mut git = operators_git()?;
        git.args(["-c", "protocol.ext.allow=never", "clone", "--quiet"]);
        let seconds = match extent {
            Extent::Tip => {
                git.arg("--depth=1");
                120
            }
            Extent::Whole => 3600,
        };
        git.args(self.reference.map(|reference| format!("--branch={reference}")))
            .args(["--", self.address])
            .arg(target);
        let cloned = capture(&mut git, seconds).and_then(|done| done.success());
        cloned.map(drop).with_context(|| format!("cannot clone {what}"))
    }
}
