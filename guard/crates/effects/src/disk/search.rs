//! Looks beneath a directory for what a recursive command would reach.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use palisade_policies::paths::is_build_output_name;
use palisade_secrets::environment_file::is_environment_file;
use palisade_secrets::{holds_only_defaults, is_agent_settings, settings_hold_credential};
use palisade_shell::bytes::{path_to_text, text_to_path};
use palisade_shell::limits::cost;

use super::git;
use super::local_settings::holds_only_plain_permissions;
use super::view::{Disk, Planned};
use crate::effect::{Extent, Site, Target};
use crate::file_kind::FileKind;
use crate::selection::{Entry, Selection};
use crate::text::{UNKNOWN_MARK, is_one_of};
use crate::value::Secret;

/// Certificates and settings are small; a larger file keeps the verdict of its name.
const INSPECTED_BYTES: usize = 512 << 10;
/// Claude Code keeps the history of every project in the same file as its settings.
const AGENT_SETTINGS_BYTES: usize = 8 << 20;
/// How many secrets git is asked about in one search, before the next one simply counts.
const GIT_LOOKUPS: usize = 6;

impl Disk<'_> {
    /// Whether `selection`, applied at `target`, takes the file at `path`.
    pub fn selects(&self, target: &Target, selection: &Selection, path: &Path, kind: FileKind) -> bool {
        let Ok(relative) = path.strip_prefix(&target.path) else { return false };
        let mut shown = target.written.trim_end_matches(UNKNOWN_MARK).trim_end_matches('/').to_owned();
        let (mut depth, is_placeholder) = (0, path.iter().any(|name| name == ".git"));
        for name in relative {
            let directory = Entry { shown: &shown, path, kind: FileKind::Directory, depth, is_placeholder };
            if depth > 0 && selection.prune.test(&directory, self.budget) == Some(true) {
                return false;
            }
            shown.extend(["/", &path_to_text(name)]);
            depth += 1;
        }
        selection.depth.contains(&depth)
            && selection.filter.test(&Entry { shown: &shown, path, kind, depth, is_placeholder }, self.budget)
                != Some(false)
    }

    /// The first path beneath `root`, nearest first, that `wanted` accepts. Build output and `.git` are not entered.
    pub fn find(
        &mut self,
        root: &Path,
        max_depth: usize,
        mut wanted: impl FnMut(&mut Self, &Path, FileKind) -> bool,
    ) -> Option<PathBuf> {
        let mut queue = VecDeque::from([(root.to_owned(), 1)]);
        while let Some((directory, depth)) = queue.pop_front().filter(|(_, depth)| *depth <= max_depth) {
            for &(ref name, kind) in self.list(&directory).iter() {
                let path = directory.join(text_to_path(name));
                if wanted(self, &path, kind) {
                    return Some(path);
                }
                if kind == FileKind::Directory && name != ".git" && !is_build_output_name(name) {
                    queue.push_back((path, depth + 1));
                }
            }
        }
        None
    }

    /// What the file at `path` holds, if that is secret. Its content can clear a name that is often harmless.
    pub fn secret_in(&mut self, path: &Path) -> Option<Secret> {
        self.likely_secret_in(path).filter(|_| !self.holds_committed_defaults(path))
    }

    /// A tracked environment file with no secret in it, such as many projects' `.env.test`.
    fn holds_committed_defaults(&mut self, path: &Path) -> bool {
        let context = self.context;
        let has_only_defaults = |text: String| self.budget.spend(text.len()) && holds_only_defaults(&text);
        if !is_environment_file(path)
            || !context.in_project(path)
            || context.listed(&context.settings.secret_paths, path)
            || !self.text(path, INSPECTED_BYTES).is_some_and(has_only_defaults)
        {
            return false;
        }
        let tracked = self.tracked_environment_files.take().unwrap_or_else(|| git::tracked_environment_files(self));
        self.tracked_environment_files.insert(tracked).iter().any(|file| file == path)
    }

    /// An agent's settings that cannot be read as text may hold anything.
    fn holds_agents_credential(&mut self, path: &Path) -> bool {
        let holds = |text: String| !self.budget.spend(text.len() / 8) || settings_hold_credential(&text);
        is_agent_settings(path) && path.is_file() && self.text(path, AGENT_SETTINGS_BYTES).is_none_or(holds)
    }

    /// The same as `secret_in`, as far as can be told without git.
    fn likely_secret_in(&mut self, path: &Path) -> Option<Secret> {
        self.budget.spend(15).then_some(())?;
        let by_name = self.context.secret_at(path);
        let secret = by_name.or_else(|| self.holds_agents_credential(path).then(|| Secret::File(path.into())))?;
        let name = path.file_name()?.to_string_lossy();
        let is_harmless = if self.context.listed(&self.context.settings.secret_paths, path) {
            false
        } else if self.context.is_harmless.is_some_and(|test| self.budget.spend(cost::SYSTEM_CALL) && test(path)) {
            true
        } else if is_one_of(name.rsplit('.').next().unwrap_or_default(), "pem asc cert key") {
            let public = |text: String| {
                text.contains("-----BEGIN ") && !text.contains("PRIVATE") && !text.contains("Static key")
            };
            self.text(path, INSPECTED_BYTES).is_some_and(public)
        } else if name == "settings.local.json" {
            let is_clear = |text: String| self.budget.spend(text.len()) && holds_only_plain_permissions(&text);
            self.text(path, INSPECTED_BYTES).is_some_and(is_clear)
        } else {
            let plain =
                |text: String| !["auth", "password", "token"].iter().any(|word| text.to_lowercase().contains(word));
            name == ".npmrc" && self.context.in_project(path) && self.text(path, INSPECTED_BYTES).is_some_and(plain)
        };
        (!is_harmless).then_some(secret)
    }

    /// A secret file that `selection` takes beneath `target`, and that `matters`. A committed file is
    /// secret only if the settings list it.
    pub fn secret_beneath(
        &mut self,
        target: &Target,
        selection: &Selection,
        matters: &mut dyn FnMut(&mut Self, &Path) -> bool,
    ) -> Option<Secret> {
        let named = selection.named_secret();
        if target.site != Site::Local || !target.has_known_location() || target.extent == Extent::Beneath {
            return named.map(|name| Secret::File(target.path.join(name)));
        }
        // A name is quicker to test than a secret, and rules out more.
        let is_by_name = selection.filter.goes_by_name();
        let mut lookups = 0..GIT_LOOKUPS;
        let mut counts = |disk: &mut Self, path: &Path, kind| {
            kind == FileKind::File
                && (!is_by_name || disk.selects(target, selection, path, kind))
                && disk.likely_secret_in(path).is_some()
                && (is_by_name || disk.selects(target, selection, path, kind))
                && matters(disk, path)
                && !disk.holds_committed_defaults(path)
                && (lookups.next().is_none()
                    || !((selection.skips_ignored && git::is_ignored(disk, path))
                        || (!disk.context.listed(&disk.context.settings.secret_paths, path)
                            && git::is_committed(disk, path))))
        };
        let is_file = |(_, planned): &(&PathBuf, &Planned)| matches!(planned, Planned::File(_));
        let planned: Vec<_> = self.planned.iter().filter(is_file).map(|(path, _)| path.clone()).collect();
        self.budget.spend(planned.len() * 4);
        let context = self.context;
        // Above home and the project, only they are searched: the rest of the system is too large.
        let mut roots: Vec<PathBuf> = if context.home.starts_with(&target.path) {
            palisade_secrets::home_secret_paths()
                .map(|path| context.home.join(path))
                .chain([".claude.json", ".claude/settings.json", ".codex/config.toml"].map(|it| context.home.join(it)))
                .chain(context.project().map(PathBuf::from))
                .collect()
        } else if ["/usr", "/proc", "/sys", "/nix", "/lib", "/System"]
            .iter()
            .any(|system| target.path.starts_with(system))
        {
            context
                .project()
                .into_iter()
                .map(|project| project.max(&target.path).into())
                .filter(|path: &PathBuf| context.in_project(path))
                .collect()
        } else {
            vec![target.path.clone()]
        };
        roots.extend(planned);
        roots.retain(|root| root.starts_with(&target.path));
        let found = roots.into_iter().find_map(|root| match self.kind(&root)? {
            FileKind::Directory => self.find(&root, *selection.depth.end(), &mut counts),
            kind => counts(self, &root, kind).then_some(root),
        });
        found.map(|path| context.secret_at(&path).unwrap_or(Secret::File(path)))
    }
}
