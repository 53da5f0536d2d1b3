//! A sandbox's live checkout: what is masked and protected in it.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use palisade_journal::held::Held;
use palisade_journal::held::protected::Protected;
use palisade_journal::made::MadeFiles;
use palisade_journal::roots::Roots;
use palisade_policies::settings::Settings;
use palisade_project::Project;
use palisade_project::masks::{self, Masks};
use palisade_project::tree::Tree;
use palisade_sandbox::long_lived::{SandboxEntry, SettingsLayers};
use palisade_sandbox::spec::{self, Content, FileSystem, OpenedPaths};
use palisade_sandbox::user::User;
use palisade_system::display;
use palisade_system::git::Git;
use palisade_system::host::Host;
use palisade_system::sandbox_paths::CHECKOUT;
use palisade_tasks::Tasks;

use super::applied::{self, Applied, CheckoutWrites};
use super::journal::CheckoutJournal;
use crate::engine::Engine;
use crate::sidecar;
use crate::uncovered::{self, Expected};

/// A checkout that has been searched for a start.
pub(super) struct OpenCheckout {
    project: Project,
    tree: Tree,
    masks: Masks,
    protected: Protected,
    exempt: Vec<PathBuf>,
    has_broker: bool,
}

impl OpenCheckout {
    /// Nothing of the sandbox may be running: it could swap a path between our look and the engine's.
    pub(super) fn open(
        host: &Host,
        engine: Engine,
        root: &Path,
        settings: &Settings,
        opened: &OpenedPaths,
    ) -> Result<Self> {
        Tasks::at(host, root).map_or(Ok(()), |mut task| task.refresh_stand_ins(host, settings))?;
        let project = Project::at(root);
        host.operator.notify_each(project.repository_notice());
        let git = Git::new(host, &[project.roots(), opened.writable.clone()].concat());
        let tree = Tree::walk(&project.roots(), masks::secret_filter(settings, host, root));
        let exempt = opened.unprotected(&project);
        let protected = Protected::find(&Roots::of(&project), &tree, &git, &host.home, &exempt);
        let records = host.state.project(root)?;
        let masks = Masks::choose(&project, &tree, &git, &records, |path| MadeFiles::of(&records).has_file(path))?;
        masks.follow(&records)?;
        let absence = sidecar::why_unavailable(engine);
        host.operator.notify_each(absence.map(|absence| absence.permit(&settings.journal)).transpose()?);
        Ok(Self { project, tree, masks, protected, exempt, has_broker: absence.is_none() })
    }

    pub(super) fn for_spec(&self) -> spec::Checkout<'_> {
        spec::Checkout {
            project: &self.project,
            tree: &self.tree,
            masks: &self.masks,
            writes: if self.has_broker { spec::Writes::Brokered } else { spec::Writes::Direct(&self.protected) },
        }
    }

    /// Lines on what is masked, and on a checkout that is not `user`'s. `expose` are the words that show a file.
    pub(super) fn notices(
        &self,
        filesystem: &FileSystem,
        user: User,
        here: &Path,
        expose: &str,
    ) -> Result<Vec<String>> {
        let mut notices = masks::notices(&filesystem.masked, &self.masks.tracked, here, expose);
        if std::os::unix::fs::MetadataExt::uid(&self.project.root.metadata()?) != user.id {
            let shown = display::quoted(&display::path(&self.project.root));
            notices.push(format!(
                "{shown} is not owned by the sandbox's user, who may be unable to write it; to change its owner: \
                 chown -R {user} {shown}"
            ));
        }
        Ok(notices)
    }

    pub(super) fn into_record(self, filesystem: &FileSystem) -> applied::CheckoutRecord {
        let sources = filesystem.mounts.iter().filter_map(|mount| match &mount.content {
            Content::Host { path, .. } => Some(path.clone()),
            _ => None,
        });
        let masks = Box::new(filesystem.left_to_broker.clone());
        let brokered = self.has_broker.then_some(CheckoutWrites::Brokered { masks, protected: self.protected });
        applied::CheckoutRecord {
            sources: sources.chain([self.project.root.clone()]).collect(),
            root: self.project.root,
            writes: brokered.or(Some(CheckoutWrites::Direct)),
            protected: filesystem.protected.clone(),
            exempt: self.exempt,
            masks: self.masks.mark(),
        }
    }
}

fn follow_masks(host: &Host, applied::CheckoutRecord { root, masks, .. }: &applied::CheckoutRecord) -> Result<()> {
    let git = Git::new(host, &Project::at(root).roots());
    masks::track_moves(masks, root, &git, &host.state.project(root)?, host)
}

/// For the end of a command in the sandbox: says what is held, and follows the masks that it moved.
pub(super) fn report(host: &Host, entry: &SandboxEntry, applied: &Applied) -> Result<()> {
    let Some(checkout) = &applied.checkout else { return Ok(()) };
    CheckoutJournal::at(host, entry, &checkout.root, &applied.writable)?.report().and(follow_masks(host, checkout))
}

/// Once nothing of the sandbox runs.
pub(super) fn close(host: &Host, entry: &SandboxEntry, applied: &Applied) -> Result<()> {
    let Some(checkout) = &applied.checkout else { return Ok(()) };
    CheckoutJournal::at(host, entry, &checkout.root, &applied.writable)?.end().and(follow_masks(host, checkout))
}

/// Before earlier mounts are used again.
pub(super) fn require_unmoved(applied: &Applied) -> Result<()> {
    let Some(checkout) = &applied.checkout else { return Ok(()) };
    for source in &checkout.sources {
        ensure!(source.canonicalize().is_ok_and(|real| real == *source), "{} has moved", display::path(source));
    }
    let is_fine = |mask: &masks::MaskedInode| mask.is_in_place() || applied.has_broker() && mask.is_replaced();
    ensure!(checkout.masks.iter().all(is_fine), "a masked file has moved");
    Ok(())
}

/// A line on the secrets and protected files that lie open in the running sandbox, if any do.
///
/// Where there is no broker, a new secret has no mask, and a mount is lost when an editor replaces its file.
pub(crate) fn uncovered(
    engine: Engine,
    entry: &SandboxEntry,
    applied: &Applied,
    host: &Host,
) -> Result<Option<String>> {
    let Some(checkout) = &applied.checkout else { return Ok(None) };
    let (project, settings) = (Project::at(&checkout.root), SettingsLayers::of(entry)?.load_trusted()?);
    let opened = OpenedPaths::resolve(&settings, host, &project)?;
    let tree = Tree::walk(&project.roots(), masks::secret_filter(&settings, host, &project.root));
    let (git, records) = (Git::new(host, &project.roots()), host.state.project(&project.root)?);
    let masks = Masks::choose(&project, &tree, &git, &records, |path| MadeFiles::of(&records).has_file(path))?;
    // There the sandbox sees what it wrote itself.
    let held = Vec::from_iter(Held::of(&records).list().into_iter().map(|change| project.root.join(change.path)));
    let task = Tasks::at(host, &project.root);
    let is_stand_in = |path: &Path| task.as_ref().is_some_and(|task| task.has_stand_in_at(path));
    let is_hidden =
        |path: &&PathBuf| !(opened.unmasks(path) || is_stand_in(path) || applied.has_broker() && held.contains(path));
    let inside = |path: &PathBuf| spec::relocate(path, &project.root, Path::new(CHECKOUT));
    let expected = Expected {
        masked: masks.files.iter().filter(is_hidden).map(|path| (path.clone(), inside(path))).collect(),
        read_only: checkout.protected.iter().map(inside).collect(),
    };
    let open = uncovered::find(engine, &applied.container, expected, &git)?;
    let names = Vec::from_iter(open.iter().map(|path| display::shell_path(path, Path::new(CHECKOUT))));
    Ok((!names.is_empty())
        .then(|| format!("new or replaced since the start, and so not covered: {}", display::short_list(&names, 8))))
}
