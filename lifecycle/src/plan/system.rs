//! What a sandbox sees of the host: the system and the toolchains, read-only, and none of their secrets.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use super::environment;
use super::layout::{Content, Layout};
use crate::host::Host;
use crate::{data, project};

/// What programs in `PREFIX/bin` need of their prefix. The rest of it may be someone's project.
const PREFIX_PARTS: [&str; 6] = ["lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"];

/// `writable` is shown already, and its links are not followed: a sandbox may have made them.
pub(super) fn show(layout: &mut Layout, host: &Host, writable: &[PathBuf]) {
    for path in data::words(include_str!("../../data/toolchains.txt")) {
        layout.show(&host.absolute(Path::new(path), Path::new("/")));
    }
    let mut wanted: Vec<PathBuf> = environment::named_toolchains(host).collect();
    for directory in host.search_path().0 {
        let prefix =
            directory.parent().filter(|prefix| directory.ends_with("bin") && !holds_personal_files(prefix, host));
        wanted.extend(prefix.iter().flat_map(|prefix| PREFIX_PARTS.map(|part| prefix.join(part))));
        wanted.push(directory);
    }
    for path in wanted {
        show_unless_unsafe(layout, host, writable, &path);
    }
}

pub(super) fn show_unless_unsafe(layout: &mut Layout, host: &Host, writable: &[PathBuf], path: &Path) {
    let path = host.respell(path);
    let through_writable = path
        .ancestors()
        .filter_map(|step| step.canonicalize().ok())
        .any(|real| writable.iter().any(|root| real.starts_with(root)));
    let fit = path.canonicalize().is_ok_and(|real| layout.shows(&real) || project::unfit(&real, host).is_none());
    if fit && !through_writable {
        layout.show(&path);
    }
}

fn holds_personal_files(prefix: &Path, host: &Host) -> bool {
    prefix.canonicalize().is_ok_and(|real| host.home.starts_with(&real) || real == host.home.join(".local"))
}

/// The parts of /etc that the operator may read and others may not: for root, that is every key of the machine.
pub(super) fn mask_private_settings(layout: &mut Layout, is_lifted: impl Fn(&Path) -> bool) {
    let mut pending = vec![PathBuf::from("/etc")];
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Some(metadata) =
                entry.file_type().ok().filter(|kind| !kind.is_symlink()).and_then(|_| entry.metadata().ok())
            else {
                continue;
            };
            if metadata.mode() & 0o004 == 0
                && access(entry.path(), Access::READ_OK).is_ok()
                && !is_lifted(&entry.path())
            {
                layout.mask(&entry.path());
            } else if metadata.is_dir() {
                pending.push(entry.path());
            }
        }
    }
}

/// Names resolve at the proxy. Inside there is only loopback, and the host's private names are not its business.
pub(super) fn replace_name_service(layout: &mut Layout) {
    let machine = nix::unistd::gethostname().unwrap_or_default();
    let hosts = format!("127.0.0.1 localhost {}\n::1 localhost\n", machine.to_string_lossy());
    layout.add_to_host_folder(Path::new("/etc/hosts"), Content::File(hosts));
    layout.add_to_host_folder(Path::new("/etc/resolv.conf"), Content::File("nameserver 127.0.0.1\n".into()));
}
