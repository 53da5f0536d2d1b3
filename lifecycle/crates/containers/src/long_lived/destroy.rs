//! What `destroy` names before it asks, and what it keeps.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use palisade_journal::records::GuardRecords;
use palisade_journal::roots::Roots;
use palisade_journal::sandboxes;
use palisade_project::Project;
use palisade_sandbox::hardening::Hardening;
use palisade_sandbox::long_lived::{guard_records, unsaved};
use palisade_system::host::Host;
use palisade_system::sandbox_paths::{CHECKOUT, HELPER_PROGRAM};
use palisade_system::{disk, display};

use super::applied::Applied;
use super::journal;
use super::sandbox::ComposeSandbox;
use crate::compose::Mount;
use crate::sidecar;

impl ComposeSandbox {
    /// The repositories and worktrees in its home and temporary folders whose work may be nowhere else. It need not be running.
    pub(super) fn unsaved_in_volumes(&self) -> Result<Vec<PathBuf>> {
        let Some(applied) = Applied::read(&self.entry)? else { return Ok(Vec::new()) };
        let mut look = self.engine.container("run", Hardening { disables_labels: true, ..Hardening::READ_ONLY })?;
        look.args(["--rm", "--network=none", "--pull=never", "--log-driver=none", "--no-healthcheck", "--workdir=/"]);
        look.args(self.engine.is_rootless_podman().then_some("--userns=keep-id"))
            .arg(format!("--user={}", applied.user));
        look.arg(format!("--volumes-from={}:ro", applied.container));
        look.arg(Mount::bind(journal::helper_program(&self.entry), HELPER_PROGRAM).to_flag()?);
        look.arg(format!("--entrypoint={HELPER_PROGRAM}")).arg(&applied.image_id);
        // A linked worktree and its repository are shown at their own paths, and stay.
        let own = applied.checkout.map(|checkout| Project::at(&checkout.root).roots()).unwrap_or_default();
        let is_lost = |folder: &PathBuf| !own.iter().any(|root| root == folder || *root == folder.join(".git"));
        Ok(unsaved::ask(look)?.into_iter().filter(|folder| !folder.starts_with(CHECKOUT)).filter(is_lost).collect())
    }

    /// Moves the guard's folder and the proxy's log to the records of the project at `root`.
    pub(super) fn keep_history(&self, host: &Host, root: &Path, had_broker: bool, keeps_home: bool) -> Result<()> {
        let (records, name) = (host.state.project(root)?, self.entry.name.as_str());
        let stamp = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S");
        let guard = GuardRecords::of(&records, &format!("sandbox-{name}-{stamp}"));
        let own = guard_records(&self.entry).folder;
        // The broker has all that it changed in the checkout, so `undo` must not take a run that it wrote for one.
        if had_broker {
            guard.supersede()?;
        }
        let egress = sandboxes::folder(&records, name).join(format!("egress-{stamp}"));
        for (from, to) in [(own, guard.folder), (self.entry.proxy_dirs().log, egress)] {
            if from.read_dir().is_ok_and(|mut files| files.next().is_some()) {
                disk::private_directory(to.with_file_name(""))?;
                fs_err::rename(&from, &to)
                    .context("cannot save the sandbox's history, so the sandbox stays registered")?;
            }
        }
        self.operator.notify(format_args!(
            "the sandbox's history and logs stay with the project, in {}",
            display::path(&records)
        ));
        if !keeps_home {
            self.operator.notify_on_error(sidecar::unlock_worktrees(&Roots::of(&Project::at(root)), name));
        }
        Ok(())
    }
}
