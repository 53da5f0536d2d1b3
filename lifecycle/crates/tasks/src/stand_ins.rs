//! Gives a task a stand-in for each of the checkout's secret files. No secret is ever copied.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use palisade_journal::held::Body;
use palisade_journal::made::MadeFiles;
use palisade_policies::settings::Settings;
use palisade_policies::text;
use palisade_project::masks::{self, Masks};
use palisade_project::tree::Tree;
use palisade_project::{Project, unmatched};
use palisade_secrets::environment_file::{Redaction, SIZE_LIMIT, TEMPLATES, is_environment_file};
use palisade_system::beneath::Beneath;
use palisade_system::host::Host;
use palisade_system::raw_path::RawPath;
use palisade_system::{display, paths};

use crate::{Task, Tasks};

pub(crate) struct Secrets {
    /// What a sandbox on the checkout would find masked, by its name there.
    pub(crate) names: BTreeSet<PathBuf>,
    stand_ins: Vec<(PathBuf, Body)>,
}

impl Secrets {
    pub(crate) fn find(tasks: &Tasks, host: &Host, settings: &Settings) -> Result<Self> {
        let (root, patterns) = (&tasks.checkout, &settings.guard.secret_paths);
        let tree = Tree::walk(std::slice::from_ref(root), masks::secret_filter(settings, host, root));
        let records = tasks.state.project_path(root);
        let is_made = |path: &Path| MadeFiles::of(&records).has_file(path);
        let mut files = Masks::choose(&Project::at(root), &tree, &tasks.git, &records, is_made)?.files;
        files.extend(unmatched::find(patterns, &tree.secrets, &host.home, root).into_iter().flat_map(|it| it.near));
        let names = files.iter().filter_map(|path| Some(path.strip_prefix(root).ok()?.to_owned()));
        // A task shares the repository, and has no copy of its settings.
        let names = BTreeSet::from_iter(names.filter(|name| !name.iter().any(|step| step == ".git")));

        let (checkout, is_listed) = (Beneath::open(root)?, masks::listed_filter(patterns, &host.home, root));
        let read = |name: &Path| {
            let bytes = checkout.read(name, SIZE_LIMIT).ok().filter(|_| !is_listed(&root.join(name), true))?;
            Some(text::decode(&bytes).text.into_owned())
        };
        let exposed = Vec::from_iter(settings.access.expose.iter().map(|it| paths::resolve(&host.absolute(it, root))));
        let stand_in = |name: &PathBuf| {
            // The sandbox is shown the checkout's own file, at its own path.
            if exposed.contains(&root.join(name)) {
                return Body::Link(root.join(name));
            }
            let templates = TEMPLATES.iter().map(|last| name.with_file_name(last));
            let template = || templates.filter(|it| !names.contains(it)).find_map(|it| read(&it)).unwrap_or_default();
            let real = Some(name.as_path()).filter(|name| is_environment_file(name)).and_then(read);
            let shown = real.map(|real| Redaction::default().apply(&real, &template())).filter(|it| !it.is_empty());
            // An empty file would not be masked, and git inside would not ignore it.
            Body::File { bytes: shown.unwrap_or("\n".into()).into(), mode: 0o600 }
        };
        let stand_ins = names.iter().filter(|name| !root.join(name).is_dir()).map(|it| (it.clone(), stand_in(it)));
        Ok(Self { stand_ins: stand_ins.collect(), names })
    }

    /// One follows the checkout's file from start to start, until somebody changes it in the task.
    pub(crate) fn put_stand_ins(&self, task: &mut Task) -> Result<()> {
        let (files, before) = (Beneath::open(&task.root)?, task.record.stand_ins.clone());
        for (name, body) in &self.stand_ins {
            let Ok(present) = Body::read(&task.root, name) else { continue };
            let (present, wanted) = (present.map(|it| it.digest().to_string()), body.digest().to_string());
            let last = before.iter().find(|(other, _)| other.0 == *name).map(|(_, digest)| digest);
            if present.as_ref() != Some(&wanted) {
                if present.as_ref() != last || present.is_none() && files.exists(name) {
                    let (has_news, name) = (last.is_some_and(|last| *last != wanted), display::path(name));
                    let notice =
                        || format!("the task has changed its {name}, so its copy lacks your own later changes");
                    task.tasks.operator.notify_each(has_news.then(notice));
                    continue;
                }
                match body {
                    Body::File { bytes, mode } => files.write(name, bytes.as_slice(), *mode),
                    Body::Link(real) => {
                        present.map_or(Ok(()), |_| files.remove_file(name)).and_then(|()| files.symlink(name, real))
                    }
                }
                .with_context(|| format!("cannot write {}", display::path(&task.root.join(name))))?;
            }
            task.record.stand_ins.retain(|(other, _)| other.0 != *name);
            task.record.stand_ins.push((RawPath(name.clone()), wanted));
        }
        task.record.stand_ins.sort();
        if task.record.stand_ins == before { Ok(()) } else { task.save() }
    }
}

impl Task {
    /// For a start that does not go through [`Tasks::make_or_resume`]. `settings` have the checkout's rules.
    pub fn refresh_stand_ins(&mut self, host: &Host, settings: &Settings) -> Result<()> {
        Secrets::find(&self.tasks, host, settings)?.put_stand_ins(self)
    }

    /// Whether `path` is a stand-in that is still as it was put there, and so holds no secret.
    pub fn has_stand_in_at(&self, path: &Path) -> bool {
        self.record.stand_ins.iter().any(|(name, digest)| self.root.join(&name.0) == path && self.has(&name.0, digest))
    }

    pub(crate) fn changed_stand_ins(&self) -> impl Iterator<Item = PathBuf> {
        let changed = self.record.stand_ins.iter().filter(|(name, digest)| !self.has(&name.0, digest));
        changed.map(|(name, _)| name.0.clone()).filter(|name| self.root.join(name).exists())
    }

    fn has(&self, name: &Path, digest: &str) -> bool {
        Body::read(&self.root, name).is_ok_and(|body| body.is_some_and(|body| body.digest().to_string() == digest))
    }
}
