//! Gives a checkout a GitHub repository of its own, through `gh`.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use palisade_journal::sandboxes;
use palisade_process::Process;
use palisade_project::Project;
use palisade_system::display::quoted;
use palisade_system::git::Git;
use palisade_system::host::Host;
use palisade_system::operator::Operator;
use palisade_system::programs::Programs;

use crate::clone::operators_git;

/// The new name of an existing `origin`.
const UPSTREAM: &str = "upstream";
const GITHUB_URL_PREFIXES: [&str; 3] = ["git@github.com:", "https://github.com/", "ssh://git@github.com/"];
const TIMEOUT: u64 = 60;

/// An owner's or a repository's name.
#[derive(Clone)]
pub struct Slug(String);

impl FromStr for Slug {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let fits = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if fits && (1..=100).contains(&text.len()) && !text.starts_with('-') && ![".", ".."].contains(&text) {
            Ok(Self(text.to_owned()))
        } else {
            Err("a name has up to 100 letters, digits and `._-`, and does not start with a dash")
        }
    }
}

impl fmt::Display for Slug {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

pub struct TargetRepo {
    /// `OWNER/NAME`
    pub path: String,
    pub is_public: bool,
}

/// A command, as words.
pub struct Step(Vec<String>);

impl Step {
    fn of(words: &[&str]) -> Self {
        Self(words.iter().copied().map(String::from).collect())
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|word| quoted(word))).join(" "))
    }
}

/// Formats the steps, one to a line.
pub fn format_steps(steps: &[Step]) -> String {
    steps.iter().map(|step| format!("\n  {step}")).collect()
}

impl TargetRepo {
    /// Create, rename, add and push.
    pub fn all_steps(&self, over_https: bool) -> [Step; 4] {
        let start = if over_https { "https://github.com/" } else { "git@github.com:" };
        [
            Step::of(&["gh", "repo", "create", &self.path, if self.is_public { "--public" } else { "--private" }]),
            Step::of(&["git", "remote", "rename", "origin", UPSTREAM]),
            Step::of(&["git", "remote", "add", "origin", &format!("{start}{}.git", self.path)]),
            Step::of(&["git", "push", "-u", "origin", "HEAD"]),
        ]
    }

    fn is_at(&self, address: &str) -> bool {
        let path = GITHUB_URL_PREFIXES.iter().find_map(|start| address.strip_prefix(start));
        path.is_some_and(|path| path.trim_end_matches('/').trim_end_matches(".git").eq_ignore_ascii_case(&self.path))
    }
}

/// The steps run the checkout's git configuration and hooks. A sandbox with no broker can write those, also from a
/// folder above it or from another of its worktrees.
pub fn require_nothing_planted(host: &Host, root: &Path, runs_have_a_broker: bool) -> Result<()> {
    let git = Git::new(host, &Project::at(root).roots());
    let listed = git.output(root, &["worktree", "list", "--porcelain"]).unwrap_or_default();
    let listed = String::from_utf8_lossy(&listed);
    let worktrees = listed.lines().filter_map(|line| line.strip_prefix("worktree ")).map(Path::new);
    let others = worktrees.filter(|worktree| *worktree != root && worktree.exists());
    root.ancestors()
        .chain(others)
        .try_for_each(|folder| sandboxes::require_nothing_planted(&host.state, folder, runs_have_a_broker))
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Repository {
    is_private: bool,
    name_with_owner: String,
}

/// A git checkout, with a `gh` that is signed in.
pub struct Checkout {
    root: PathBuf,
    operator: Operator,
}

impl Checkout {
    pub fn open(root: &Path, operator: Operator) -> Result<Self> {
        let checkout = Self { root: root.to_owned(), operator };
        checkout.output(&["git", "rev-parse", "--show-toplevel"]).ok().context("this is not a git checkout")?;
        Programs::outside(&[]).find("gh").context("gh is not installed")?;
        // `gh auth status` also fails for a stale account that is not in use.
        checkout
            .output(&["gh", "api", "user", "--jq", ".login"])
            .context("gh is not signed in (to sign in: gh auth login)")?;
        Ok(checkout)
    }

    /// `words` start with `git` or `gh`.
    fn process(&self, words: &[impl AsRef<str>]) -> Result<Process<'static, Command>> {
        let variables = [("GH_HOST", "github.com"), ("GH_PROMPT_DISABLED", "1")];
        let (program, arguments) = (words[0].as_ref(), words[1..].iter().map(AsRef::as_ref));
        if program == "git" {
            return Ok(operators_git(self.operator)?.current_dir(&self.root).envs(variables).args(arguments).process());
        }
        let mut command = Programs::outside(&[]).command(program)?;
        command.current_dir(&self.root).envs(variables).args(arguments);
        Ok(Process::new(command))
    }

    fn output(&self, words: &[&str]) -> Result<String> {
        Ok(self.process(words)?.timeout_secs(TIMEOUT).capture()?.success()?.trim().to_owned())
    }

    pub fn signed_in_as(&self) -> Option<Slug> {
        self.output(&["gh", "api", "user", "--jq", ".login"]).ok()?.parse().ok()
    }

    /// Returns the steps that are still needed. It changes nothing.
    pub fn steps(&self, wanted: &TargetRepo) -> Result<Vec<Step>> {
        self.output(&["git", "rev-parse", "--verify", "HEAD"])
            .ok()
            .context("there is nothing to push; commit first")?;
        let on_branch = self.output(&["git", "symbolic-ref", "HEAD"]);
        on_branch.ok().context("HEAD is on no branch; make one: git switch -c main")?;
        let remote = |name| self.output(&["git", "config", "--get", &format!("remote.{name}.url")]).ok();
        let (origin, path) = (remote("origin"), &wanted.path);
        let is_there = origin.as_deref().is_some_and(|address| wanted.is_at(address));
        let renames_origin = origin.is_some() && !is_there;
        ensure!(
            !renames_origin || remote(UPSTREAM).is_none(),
            "origin points elsewhere, and the name {UPSTREAM} is taken; first: git remote rename origin OTHER-NAME"
        );
        if is_there {
            self.require_pushes_to(wanted)?;
        }
        let found = self.output(&["gh", "repo", "view", path, "--json", "isPrivate,nameWithOwner"]);
        let exists = match found.and_then(|text| Ok(serde_json::from_str::<Repository>(&text)?)) {
            // GitHub follows a rename or a transfer, and so would the push.
            Ok(Repository { name_with_owner: moved, .. }) if !moved.eq_ignore_ascii_case(path) => {
                bail!(
                    "{path} has moved to {moved}, so nothing was pushed; give that owner and name, or choose a new name"
                )
            }
            Ok(found) if found.is_private || wanted.is_public => true,
            Ok(_) => bail!("{path} exists and is public, so nothing was pushed; to push there anyway, add --public"),
            Err(error) if error.to_string().contains("Could not resolve to a Repository") => false,
            Err(error) => return Err(error.context(format!("cannot tell whether {path} exists; try again"))),
        };
        let protocol = self.output(&["gh", "config", "get", "git_protocol", "--host", "github.com"]);
        let steps = wanted.all_steps(protocol.is_ok_and(|protocol| protocol == "https")).into_iter();
        Ok(steps
            .zip([!exists, renames_origin, !is_there, true])
            .filter_map(|(step, is_due)| is_due.then_some(step))
            .collect())
    }

    /// A `pushurl`, a second `url` or an `insteadOf` would send the branch elsewhere.
    fn require_pushes_to(&self, wanted: &TargetRepo) -> Result<()> {
        // Outside the checkout only the operator's own rewriting applies, such as to an alias of ssh's.
        let outside = Self { root: "/".into(), ..*self };
        let rewritten =
            |start: &str| outside.output(&["git", "ls-remote", "--get-url", &format!("{start}{}.git", wanted.path)]);
        let aliases: Vec<String> = GITHUB_URL_PREFIXES.into_iter().map(rewritten).collect::<Result<_>>()?;
        let question = ["git", "remote", "get-url", "--push", "--all", "origin"];
        let is_wanted = |address: &str| {
            wanted.is_at(address)
                || aliases.iter().any(|alias| alias.trim_end_matches(".git") == address.trim_end_matches(".git"))
        };
        ensure!(
            self.output(&question)?.lines().all(is_wanted),
            "origin pushes somewhere other than {}, so nothing was pushed; to see where: {}",
            wanted.path,
            Step::of(&question)
        );
        Ok(())
    }

    pub fn run_steps(&self, steps: &[Step], wanted: &TargetRepo) -> Result<()> {
        for (at, step) in steps.iter().enumerate() {
            if step.0[1] == "push" {
                self.require_pushes_to(wanted)?;
            }
            self.operator.notify(step);
            let status = self.process(&step.0)?.stdout_to_stderr().run();
            if !status.is_ok_and(|status| status.success()) {
                bail!(
                    "that failed; fix it and run this command again, or finish by hand:{}",
                    format_steps(&steps[at..])
                );
            }
        }
        Ok(())
    }
}
