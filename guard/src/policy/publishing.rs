//! What leaves through git: commits that hold a credential, and merges and pushes past the merge gate.

use std::path::Path;

use palisade_effects::disk::{Disk, git};
use palisade_effects::effect::{Commit, Effect, RecordedEffect, switched_branch};
use palisade_effects::text::UNKNOWN_MARK;
use palisade_policies::guard::{Action, RuleId};
use palisade_policies::text::printable;
use palisade_process::Git;
use palisade_secrets::Scanner;
use palisade_shell::limits::cost;

use super::pending_commit;
use crate::rules::rule;

/// The rule that the effect breaks, and what exactly breaks it.
pub(super) fn violation(effect: &Effect, earlier: &[RecordedEffect], disk: &mut Disk) -> Option<(RuleId, String)> {
    let settings = &disk.context.settings;
    match effect {
        Effect::Commit(commit)
            if commit.is_local && rule(RuleId::SecretCommit).action_under(settings) != Action::Off =>
        {
            Some((RuleId::SecretCommit, leaks(commit, disk)?))
        }
        Effect::MergePullRequest => settings.merge_gate.as_ref().map(|_| (RuleId::MergeGate, effect.to_string())),
        Effect::Push { directory, remote, branches, all } => {
            let gated = settings.merge_gate.as_ref()?;
            let reached = destinations(directory.as_deref(), remote.as_deref(), branches, earlier, disk);
            let hit = gated.iter().find(|gate| *all || reached.iter().any(|branch| may_be(branch, gate.as_str())))?;
            Some((RuleId::MergeGate, format!("may push to {}", printable(hit.as_str()))))
        }
        _ => None,
    }
}

fn leaks(commit: &Commit, disk: &mut Disk) -> Option<String> {
    // An unknown directory may well be in the project.
    let directory = commit.directory.as_deref().or(disk.context.project())?;
    let top = git::top_level(disk, directory).unwrap_or_else(|| directory.into());
    disk.budget.spend(cost::PROCESS).then_some(())?;
    match pending_commit::scan(&Scanner::new(&top, directory), &top, commit, disk) {
        Ok(leaks) if leaks.is_empty() => None,
        Ok(leaks) => Some(format!("commits a credential ({})", leaks[..leaks.len().min(5)].join("; "))),
        Err(error) => Some(format!("makes a commit that could not be scanned ({error})")),
    }
}

/// The remote branches that a push reaches. An unknown one is an unknown part.
fn destinations(
    directory: Option<&Path>,
    remote: Option<&str>,
    named: &[String],
    earlier: &[RecordedEffect],
    disk: &mut Disk,
) -> Vec<String> {
    let is_current = |name: &String| name == "HEAD" || name == "@";
    let mut reached: Vec<String> =
        named.iter().filter(|name| !is_current(name)).map(|name| name.trim_start_matches("heads/").into()).collect();
    if reached.len() == named.len() && !named.is_empty() {
        return reached;
    }
    let Some(directory) = directory.filter(|_| disk.budget.spend(2 * cost::PROCESS)) else {
        return vec![UNKNOWN_MARK.into()];
    };
    let ask = |arguments: &[&str]| Git::for_guard(directory).args(arguments).process().read().ok();
    // The call may change branch before it pushes.
    let top = git::top_level(disk, directory).unwrap_or_else(|| directory.into());
    let switched = switched_branch(earlier, &top);
    let current = switched
        .or_else(|| ask(&["symbolic-ref", "--quiet", "--short", "HEAD"]))
        .unwrap_or_else(|| UNKNOWN_MARK.into());
    if named.is_empty() {
        let config = ask(&["config", "--get-regexp", r"^(push\.default|remote\..*\.push|branch\..*\.merge)$"])
            .unwrap_or_default();
        let values = |is_key: &dyn Fn(&str) -> bool| -> Vec<&str> {
            config
                .lines()
                .filter_map(|line| line.split_once(' '))
                .filter(|(key, _)| is_key(key))
                .map(|(_, value)| value)
                .collect()
        };
        let mut more = values(&|key| {
            key.starts_with("remote.") && remote.is_none_or(|remote| key == format!("remote.{remote}.push"))
        });
        match values(&|key| key == "push.default").last() {
            Some(&"upstream" | &"tracking") => more.extend(values(&|key| key == format!("branch.{current}.merge"))),
            Some(&"matching") => more.push("*"),
            _ => {}
        }
        reached.extend(
            more.iter()
                .filter_map(|refspec| refspec.rsplit(':').next())
                .map(|name| name.trim_start_matches("refs/heads/").into()),
        );
    }
    reached.push(current);
    reached
}

/// Either may end in `*`, and an empty refspec pushes every matching branch.
fn may_be(branch: &str, gate: &str) -> bool {
    let (branch_start, gate_start) =
        (branch.split(['*', UNKNOWN_MARK]).next().unwrap_or_default(), gate.trim_end_matches('*'));
    let (branch_is_open, gate_is_open) = (branch_start.len() < branch.len() || branch.is_empty(), gate.ends_with('*'));
    branch == gate
        || gate_is_open && branch_start.starts_with(gate_start)
        || branch_is_open && gate_start.starts_with(branch_start)
}
