//! Judges effects. It never sees the text of a command.

mod advice;
mod custom;
mod files;
mod guard_files;
mod pending_commit;
mod publishing;

use std::cmp::Reverse;
use std::path::Path;

use palisade_effects::disk::{Disk, git};
use palisade_effects::effect::{Effect, Extent, RecordedEffect, Route, Site};
use palisade_effects::text::is_one_of;
use palisade_effects::value::Secret;
use palisade_policies::guard::{Action, Level, RuleId};
use palisade_policies::paths::is_build_output_name;
use palisade_policies::text::printable;
use palisade_shell::limits::cost;

use crate::rules::rule;
use crate::verdict::{Finding, Step};

/// Folders that web servers and site generators publish.
const PUBLISHED_DIRECTORIES: &str = "public public_html static assets www wwwroot html htdocs webroot docs";

/// Every match, the strictest first.
pub(crate) fn judge(effects: &[RecordedEffect], disk: &mut Disk) -> Vec<Finding> {
    let settings = &disk.context.settings;
    let mut findings: Vec<Finding> = Vec::new();
    let budget = disk.budget;
    for (index, recorded) in effects.iter().enumerate().take_while(|_| budget.spend(cost::JUDGEMENT)) {
        let mut add = |id: &str, action, reason: &str, alternative: Option<&str>, effect: Option<String>| {
            if action != Action::Off && budget.spend(cost::FINDING) {
                let (reason, alternative) = (printable(reason).into(), alternative.map(|text| printable(text).into()));
                let mut step = Step::from(recorded);
                step.effect = effect.unwrap_or(step.effect);
                findings.push(Finding { rule: id.into(), action, step, reason, alternative });
            }
        };
        if let Effect::Run { program, arguments } = &recorded.effect {
            for own in settings.custom.iter().filter(|own| custom::matches(own, program, arguments, disk.budget)) {
                add(own.id.as_str(), own.action, &own.reason, own.alternative.as_deref(), None);
            }
        }
        let violation =
            publishing::violation(&recorded.effect, &effects[..index], disk).map(|(id, what)| (id, Some(what)));
        for (id, effect) in broken_rules(&recorded.effect, disk).into_iter().map(|id| (id, None)).chain(violation) {
            let rule = rule(id);
            let reason = advice::reason(&recorded.effect).unwrap_or(rule.reason);
            let alternative = advice::alternative(id, &recorded.effect, disk.context);
            add(
                id.name(),
                rule.action_under(settings),
                reason,
                alternative.as_deref().or(Some(rule.alternative)),
                effect,
            );
        }
    }
    findings.sort_by_key(|finding| Reverse(finding.action));
    findings
}

/// Every rule that the effect breaks, so that turning one off never hides another.
fn broken_rules(effect: &Effect, disk: &mut Disk) -> Vec<RuleId> {
    match effect {
        Effect::Delete { target, recursive } => files::delete(target, *recursive, disk),
        Effect::Move { source, destination, .. } => files::move_path(source, destination, disk),
        Effect::CopyDirectory { source, destination } => files::copy_directory(source, destination, disk),
        Effect::Write { target, mode } => files::write(target, *mode, disk),
        Effect::Permissions { target, recursive, unsafe_mode } => {
            files::permissions(target, *recursive, *unsafe_mode, disk)
        }
        Effect::Reveal { secret, route } => Vec::from_iter(reveal(secret, route, disk)),
        Effect::GitLoss { is_saved: true, .. }
            if disk.context.settings.level.unwrap_or_default() == Level::Standard =>
        {
            Vec::new()
        }
        Effect::GitLoss { rule, directory, .. } => {
            let is_excused = directory.as_deref().is_some_and(|directory| may_lose_work(*rule, directory, disk));
            Vec::from_iter((!is_excused).then_some(*rule))
        }
        Effect::Hazard { rule, .. } => vec![*rule],
        Effect::Run { .. }
        | Effect::Commit(_)
        | Effect::Switch { .. }
        | Effect::Push { .. }
        | Effect::MergePullRequest => Vec::new(),
    }
}

fn reveal(secret: &Secret, route: &Route, disk: &mut Disk) -> Option<RuleId> {
    if let Route::Copied(target) = route {
        let stays_secret = disk.context.secret_at(&Path::new("/").join(&target.path).join(match target.extent {
            Extent::Exact => "",
            _ => target.written.rsplit('/').next().unwrap_or_default(),
        }));
        let is_kept = match secret {
            // Under a secret name, a copy beside the original or in a checkout of its project is as safe.
            Secret::File(source) => {
                stays_secret.is_some()
                    && (source.parent() == target.path.parent()
                        || (disk.context.in_project(source)
                            && target.local().is_some_and(|copy| is_in_checkout(copy, disk))))
            }
            // Writing a credential where a tool expects it is using it.
            Secret::Variable(_) | Secret::Token { .. } => {
                stays_secret.is_some()
                    || !target.has_known_location()
                    || target.site != Site::Local
                    || palisade_policies::paths::without_private(&target.path).starts_with("/etc")
            }
            Secret::Environment | Secret::History => false,
        };
        if is_kept {
            return None;
        }
    }
    Some(match (secret, route) {
        (_, Route::Uploaded) => RuleId::SecretUpload,
        (_, Route::Staged) => RuleId::SecretStage,
        (Secret::File(_), Route::Printed) => RuleId::SecretPrint,
        (Secret::File(_), Route::Copied(_)) => RuleId::SecretCopy,
        (Secret::Variable(_), _) => RuleId::SecretVariable,
        (Secret::Environment, _) => RuleId::SecretEnvironment,
        (Secret::History, _) => RuleId::SecretHistory,
        (Secret::Token { .. }, _) => RuleId::SecretToken,
    })
}

/// In the project or a linked worktree, and not among what gets packed or served.
fn is_in_checkout(path: &Path, disk: &mut Disk) -> bool {
    let context = disk.context;
    let added = disk.added_worktrees.iter().find(|top| path.starts_with(top)).cloned();
    let top = added.or_else(|| {
        git::top_level(disk, path).filter(|top| *top == context.root || git::is_linked_worktree(disk, top))
    });
    let Some(top) = top else { return false };
    let names = |after: usize| path.iter().skip(after).map(|name| name.to_string_lossy());
    let shared = path.iter().zip(&context.root).take_while(|(ours, theirs)| ours == theirs).count();
    !names(top.iter().count()).any(|name| is_build_output_name(&name))
        && !names(shared).any(|name| is_one_of(&name, PUBLISHED_DIRECTORIES))
}

/// Work may be lost in a scratch repository, and uncommitted work in a linked worktree if the operator says so.
fn may_lose_work(rule: RuleId, top: &Path, disk: &mut Disk) -> bool {
    let context = disk.context;
    if git::is_linked_worktree(disk, top) {
        return matches!(rule, RuleId::GitDiscard | RuleId::GitClean)
            && context.settings.worktree_discards == Some(true);
    }
    !context.in_project(top) && !context.root.starts_with(top) && context.is_disposable(top)
}
