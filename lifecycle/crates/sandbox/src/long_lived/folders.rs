//! Checks the folders of the host that a long-lived sandbox is to write.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use nix::unistd::{AccessFlags, access};
use palisade_system::display;
use palisade_system::host::Host;

use crate::user::User;

/// A folder that a sandbox will write.
pub fn require_shareable(what: &str, folder: &Path, host: &Host) -> Result<()> {
    const RESERVED: [&str; 6] = ["/home", "/opt", "/root", "/sbin", "/srv", "/usr/local"];
    let reserved = RESERVED.iter().any(|top| folder == Path::new(top)).then_some("belongs to the system");
    match palisade_project::why_not_shareable(folder, host).or(reserved) {
        Some(problem) => bail!("{what} {} {problem}; name a folder of its own", display::path(folder)),
        None => Ok(()),
    }
}

pub fn require_shareable_home(folder: &Path, checkout: Option<&Path>, host: &Host) -> Result<()> {
    require_shareable("the home", folder, host)?;
    // Masks and read-only files would be in sight by the other path.
    let overlaps = checkout.is_some_and(|checkout| checkout.starts_with(folder) || folder.starts_with(checkout));
    ensure!(!overlaps, "the home {} overlaps the checkout; name a folder outside it", display::path(folder));
    ensure!(folder.is_dir() || !folder.exists(), "the home {} is not a folder", display::path(folder));
    let is_closed = |above: &&Path| !above.is_dir() || access(*above, AccessFlags::W_OK).is_err();
    if let Some(above) = folder.ancestors().find(|it| it.exists()).filter(|it| *it != folder).filter(is_closed) {
        bail!("the home {} cannot be made in {}; name another", display::path(folder), display::path(above));
    }
    // Only a folder that is new or empty is given to the sandbox's user.
    let (user, shown) = (User::for_folder(checkout.or(Some(folder))), display::quoted(&display::path(folder)));
    let is_empty = folder.read_dir().is_ok_and(|mut files| files.next().is_none());
    ensure!(
        folder
            .metadata()
            .ok()
            .is_none_or(|found| found.uid() == user.id || (is_empty && nix::unistd::geteuid().is_root())),
        "the home {shown} is not owned by the sandbox's user; name a new folder, or change its owner: chown -R \
         {user} {shown}"
    );
    Ok(())
}
