//! Clones a repository with the operator's own git and logins.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use palisade_process::{Git, Output};
use palisade_secrets::has_password_in_url;
use palisade_system::operator::Operator;
use palisade_system::programs::Programs;

/// Unlike [`palisade_system::git::Git`], this one writes and reaches the network.
pub fn operators_git(operator: Operator) -> Result<Git> {
    let git = Programs::outside(&[]).command("git").context("this needs git; install it")?;
    Ok(Git::for_operator(git, operator.can_answer()))
}

#[derive(Clone, Copy)]
pub enum CloneDepth {
    /// The files of one commit, within two minutes.
    Shallow,
    /// With all of its history, within an hour.
    Full,
}

/// A repository, and a branch or tag of it, that git cannot take for options.
pub struct CloneSource<'a> {
    address: &'a str,
    reference: Option<&'a str>,
}

impl<'a> CloneSource<'a> {
    pub fn new(address: &'a str, reference: Option<&'a str>) -> Result<Self> {
        let address = address.trim();
        ensure!(
            !has_password_in_url(address),
            "the repository's address holds a login, which other users could read; use a git credential helper \
             instead"
        );
        let is_plain = |word: &str| !word.is_empty() && !word.starts_with('-') && !word.contains(char::is_control);
        ensure!(is_plain(address), "`{address}` is not a repository's address");
        let bad = reference.filter(|reference| !is_plain(reference));
        ensure!(bad.is_none(), "`{}` is not a branch or a tag", bad.unwrap_or_default());
        Ok(Self { address, reference })
    }

    pub fn clone_into(&self, target: &Path, clone_depth: CloneDepth, operator: Operator) -> Result<()> {
        let what = self.reference.map_or(self.address.into(), |reference| format!("{reference} of {}", self.address));
        operator.notify(format_args!("cloning {what}"));
        let (depth, seconds) = match clone_depth {
            CloneDepth::Shallow => (Some("--depth=1"), 120),
            CloneDepth::Full => (None, 3600),
        };
        let branch = self.reference.map(|reference| format!("--branch={reference}"));
        let git = operators_git(operator)?.args(["clone", "--quiet"]).args(depth).args(branch);
        let git = git.args(["--", self.address]).args([target]);
        let cloned = git.process().timeout_secs(seconds).capture().and_then(Output::success);
        cloned.map(drop).with_context(|| format!("cannot clone {what}"))
    }
}
