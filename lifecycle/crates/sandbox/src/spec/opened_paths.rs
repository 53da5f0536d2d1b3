//! What the operator has opened with `--expose` and `--write`.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use palisade_policies::settings::Settings;
use palisade_project::{self, Project};
use palisade_system::host::Host;
use palisade_system::{display, paths};

use super::layout::Layout;
use super::task;

/// The paths of `access.expose` and `access.write`, checked and free of links.
#[derive(Default)]
pub struct OpenedPaths {
    /// Each as it was spelt, too.
    exposed: Vec<(PathBuf, PathBuf)>,
    pub writable: Vec<PathBuf>,
}

/// Where a driver's library looks a device up: Mesa and ROCm by its number and class, CUDA by its bus and module.
const DEVICE_DESCRIPTIONS: [&str; 5] = ["/sys/bus", "/sys/class", "/sys/dev", "/sys/devices", "/sys/module"];

/// Such as a GPU or a serial port. A disk is none, since it would give every file on it.
pub fn is_device(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.file_type().is_char_device())
}

pub fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.file_type().is_socket())
}

impl OpenedPaths {
    pub fn resolve(settings: &Settings, host: &Host, project: &Project) -> Result<Self> {
        // A task has the paths that are written for its checkout.
        let checkout = host.state.checkout_of(&project.root);
        let spell = |path: &PathBuf| host.in_real_home(&host.absolute(path, &checkout));
        let (exposed, writable) = (settings.access.expose.iter().map(spell), settings.access.write.iter().map(spell));
        let exposed = exposed.map(|path| task::exposed(path, &checkout, &project.root));
        let writable = Vec::from_iter(writable.filter_map(|path| task::writable(path, &checkout, &project.root)));
        let opened = writable.iter().map(|path| paths::resolve(path));
        let written = Vec::from_iter(opened.chain([project.root.clone(), checkout.clone()]));
        let resolve = |flag: &str, spelt: PathBuf| {
            let shown = display::path(&spelt);
            let real = spelt.canonicalize().with_context(|| format!("{flag} {shown}"))?;
            let in_etc = flag == "--expose" && real.starts_with("/etc");
            let is_granted_device = flag == "--write" && is_device(&real);
            if is_socket(&real) && real.starts_with(&project.root) {
                bail!("{flag} {shown}: a socket in the project cannot be opened; let its server listen elsewhere");
            }
            if flag == "--write" && real.is_dir() && real.parent() == Some(Path::new("/dev")) {
                bail!("{flag} {shown}: it belongs to the system; name each device in it that is needed");
            }
            if let Some(problem) =
                palisade_project::why_not_shareable(&real, host).filter(|_| !in_etc && !is_granted_device)
            {
                bail!("{flag} {shown}: it {problem}; name something narrower");
            }
            let links = spelt.ancestors().filter(|step| step.is_symlink());
            let holders = Vec::from_iter(links.filter_map(|link| link.parent()?.canonicalize().ok()));
            // Within the folder too, a link could make the hooks writable.
            let misleads = |folder: &PathBuf| {
                holders.iter().any(|holder| holder.starts_with(folder))
                    && (flag == "--write" || !real.starts_with(folder))
            };
            if written.iter().any(misleads) {
                let real = display::quoted(&display::path(&real));
                bail!(
                    "{flag} {shown}: a symlink that a sandbox can write leads to {real}. If that is intended, use \
                     {flag} {real}"
                );
            }
            Ok((spelt, real))
        };
        Ok(Self {
            exposed: exposed.map(|path| resolve("--expose", path)).collect::<Result<_>>()?,
            writable: writable.into_iter().map(|path| Ok(resolve("--write", path)?.1)).collect::<Result<_>>()?,
        })
    }

    /// The protected paths that were named themselves. `--write ..` is no reason to open the hooks.
    pub fn unprotected(&self, project: &Project) -> Vec<PathBuf> {
        self.writable
            .iter()
            .filter(|path| !project.roots().iter().any(|root| root.starts_with(path)))
            .cloned()
            .collect()
    }

    /// Git cannot replace a mount point, so what is writable already as part of `roots` gets none.
    pub(super) fn bind_writable(&self, layout: &mut Layout, roots: &[PathBuf], protected: &[PathBuf]) {
        let is_under = |path: &Path, folders: &[PathBuf]| folders.iter().any(|folder| path.starts_with(folder));
        for path in self.writable.iter().filter(|path| !is_under(path, roots) || is_under(path, protected)) {
            layout.bind(path, true);
        }
    }

    pub(super) fn show_exposed(&self, layout: &mut Layout) {
        self.exposed.iter().for_each(|(spelt, _)| layout.show(spelt));
    }

    pub(super) fn describe_devices(&self, layout: &mut Layout) {
        if self.writable.iter().any(|path| is_device(path)) {
            DEVICE_DESCRIPTIONS.iter().for_each(|folder| layout.show(Path::new(folder)));
        }
    }

    pub fn unmasks(&self, path: &Path) -> bool {
        self.all().any(|opened| opened == path)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &PathBuf> {
        self.exposed.iter().map(|(_, real)| real).chain(&self.writable)
    }
}
