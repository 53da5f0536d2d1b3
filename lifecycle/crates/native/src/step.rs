//! The steps of setting up a sandbox, so that a refusal names the one that failed and its remedy.

use std::fmt::Display;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::apparmor;

#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    UserNamespace,
    IdentityMap,
    OtherNamespaces,
    Init,
    Root,
    Mount(&'a Path),
    Proc,
    Watch,
    Broker,
    Loopback,
    Listen(u16),
    Privileges,
    Landlock,
    OldLandlock,
    Seccomp,
}

#[derive(Debug, Deserialize, Serialize, thiserror::Error)]
#[error("cannot {action}: {cause}. The command was not run.\n{remedy}")]
pub(super) struct Refusal {
    action: String,
    cause: String,
    remedy: String,
}

pub(super) trait AtStep<T> {
    fn at_step(self, step: Step) -> Result<T, Refusal>;
}

impl<T, E: Display> AtStep<T> for Result<T, E> {
    fn at_step(self, step: Step) -> Result<T, Refusal> {
        self.map_err(|cause| Refusal { action: step.action(), cause: cause.to_string(), remedy: step.remedy() })
    }
}

const USE_A_CONTAINER: &str = "Or use a container: palisade sandbox install docker";

impl Step<'_> {
    fn action(self) -> String {
        match self {
            Self::UserNamespace => "create a user namespace".into(),
            Self::IdentityMap => "map your user into the user namespace".into(),
            Self::OtherNamespaces => "create the mount, network, PID and IPC namespaces".into(),
            Self::Init => "start the sandbox's init process".into(),
            Self::Root => "build the sandbox's root file system".into(),
            Self::Mount(path) => format!("mount {}", palisade_system::display::path(path)),
            Self::Proc => "mount a private /proc".into(),
            Self::Watch => "watch the masked and read-only files".into(),
            Self::Broker => "start the journal".into(),
            Self::Loopback => "bring up the sandbox's loopback interface".into(),
            Self::Listen(port) => format!("listen on port {port} in the sandbox"),
            Self::Privileges => "drop privileges".into(),
            Self::Landlock | Self::OldLandlock => "apply the Landlock rules".into(),
            Self::Seccomp => "apply the seccomp filter".into(),
        }
    }

    fn remedy(self) -> String {
        let remedy = match self {
            Self::UserNamespace | Self::IdentityMap | Self::OtherNamespaces | Self::Root => {
                namespace_remedy(|name| fs::read_to_string(Path::new("/proc/sys").join(name)).ok())
            }
            Self::Mount(_) => "A mount needs no symlink or file of another type to be at that path. In the home, \
                 an earlier run may have left one: remove it from ~/.palisade/projects/*/homes."
                .into(),
            Self::Proc => "A container that hides parts of /proc forbids this; run palisade on the host.".into(),
            Self::Landlock => {
                "A native sandbox needs Linux 5.19 or later, with `landlock` in the kernel's `lsm=` boot parameter."
                    .into()
            }
            Self::OldLandlock => {
                let container =
                    "Or use a container, without the journal: palisade run --runtime docker --allow-no-journal";
                return format!("{}\n{container}", palisade_broker::NEWER_KERNEL);
            }
            Self::Watch => "Check the limits fs.inotify.max_user_instances and max_user_watches (`sysctl`).".into(),
            Self::Broker => "Check that the disk with Palisade's state has room (`palisade storage`), and the limits \
                 fs.inotify.max_user_instances and max_user_watches (`sysctl`). If an outer sandbox forbids it, run \
                 palisade outside it."
                .into(),
            Self::Init => "Check the process limit (`ulimit -u`) and free memory.".into(),
            Self::Listen(_) => "Give each port to only one of --publish and --host-port.".into(),
            Self::Loopback | Self::Privileges | Self::Seccomp => {
                "An outer sandbox or security module forbids this; run palisade outside it.".into()
            }
        };
        format!("{remedy}\n{USE_A_CONTAINER}")
    }
}

fn namespace_remedy(sysctl: impl Fn(&str) -> Option<String>) -> String {
    let is = |name, value| sysctl(name).is_some_and(|found| found.trim() == value);
    if is("user/max_user_namespaces", "0") {
        "User namespaces are switched off. Turn them on: sudo sysctl user.max_user_namespaces=15000".into()
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "User namespaces are for root only. Allow them for all users: sudo sysctl kernel.unprivileged_userns_clone=1"
            .into()
    } else if is(apparmor::SETTING, "1") {
        apparmor::remedy()
    } else {
        "An outer container or security module forbids namespaces (Docker does by default); run palisade outside it."
            .into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_remedy_follows_the_setting_that_is_in_the_way() {
        for (setting, value, remedy) in [
            ("user/max_user_namespaces", "0\n", "sysctl user.max_user_namespaces="),
            ("kernel/unprivileged_userns_clone", "0\n", "sysctl kernel.unprivileged_userns_clone=1"),
            ("kernel/apparmor_restrict_unprivileged_userns", "1\n", "apparmor_parser --replace"),
            ("kernel/apparmor_restrict_unprivileged_userns", "0\n", "outer container"),
        ] {
            let found = namespace_remedy(|name| (name == setting).then(|| value.to_owned()));
            assert!(found.contains(remedy), "{setting}={value}: {found}");
        }
    }
}
