//! Keeps a runaway from freezing the host: by a cgroup where we can get one, and else by means that anyone has.

mod cgroup;
mod inside;
mod systemd;
mod usage;
mod watch;

use std::io;
use std::num::{NonZeroU32, NonZeroU64};

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::sysinfo::sysinfo;
use palisade_policies::settings::{Cpus, LimitSettings, Memory};
use palisade_sandbox::spec::SandboxSpec;
use palisade_system::operator::Operator;
use serde::{Deserialize, Serialize};

use self::cgroup::Manager;
pub(super) use self::cgroup::{Cgroup, Lease};
pub(super) use self::inside::OomScore;

const DEFAULT_PROCESSES: u64 = 8192;
const MIB: u64 = 1024 * 1024;

#[derive(Clone, Copy, Deserialize, Serialize)]
pub(super) struct Limits {
    /// In bytes.
    memory: Option<u64>,
    /// With their threads.
    processes: u64,
    cpus: Option<f64>,
}

impl Limits {
    pub(super) fn of(settings: &LimitSettings) -> io::Result<Self> {
        let most_of_the_machine = sysinfo()?.ram_total() / 4 * 3;
        // The operator's other programs share that limit, which on a small machine is below our default.
        let half_of_the_users = getrlimit(Resource::RLIMIT_NPROC)?.0 / 2;
        let chosen_processes = settings.processes.map(|count| NonZeroU32::get(count).into());
        Ok(Self {
            memory: settings.memory.map_or(Some(most_of_the_machine), |it| Memory::limit(it).map(NonZeroU64::get)),
            processes: chosen_processes.unwrap_or(DEFAULT_PROCESSES.min(half_of_the_users)),
            cpus: settings.cpus.and_then(Cpus::limit),
        })
    }

    /// In bytes. Ending a process frees none of `/dev/shm`, so that must fill up before the memory does.
    pub(super) fn shared_memory(self) -> Option<u64> {
        self.memory.map(|bytes| bytes / 2)
    }

    /// On the host: moves `init` into a cgroup with these limits, if it can. Says which of them that leaves out.
    pub(super) fn enclose(self, init: i32, spec: &SandboxSpec, operator: Operator) -> Option<Lease> {
        let (manager, chosen) = (Manager::find(), &spec.settings.limits);
        let was_expected = manager.is_ok();
        let lease = manager.and_then(|manager| manager.enclose(init, self, &spec.filesystem.writable));
        let (why, cgroup) = match &lease {
            Ok(lease) => ("that cgroup controller is not delegated to you".into(), Some(&lease.cgroup)),
            Err(error) => (format!("{error:#}"), None),
        };
        tracing::info!(cgroup = ?cgroup.ok_or(&why), "limiting the sandbox");
        // Otherwise the reminder covers the defaults.
        if was_expected || *chosen != LimitSettings::default() {
            operator.notify_each(self.left_by(cgroup).notice(&why));
        }
        lease.ok()
    }

    fn left_by(self, cgroup: Option<&Cgroup>) -> Fallback {
        Fallback {
            memory: self.memory.filter(|_| cgroup.and_then(Cgroup::memory).is_none()),
            processes: cgroup.and_then(Cgroup::processes).is_none().then_some(self.processes),
            cpus: self.cpus.filter(|_| cgroup.and_then(Cgroup::cpus).is_none()).map(|count| count.ceil() as usize),
        }
    }
}

/// How the default limits are held, where it is known beforehand that there will be no cgroup.
pub fn reminder(settings: &LimitSettings) -> Result<Option<String>> {
    let why = Manager::find().err().filter(|_| *settings == LimitSettings::default());
    let fallback = Limits::of(settings)?.left_by(None);
    Ok(why.and_then(|why| fallback.notice(&why.to_string())))
}

/// The limits that no cgroup holds.
#[derive(Clone, Copy)]
struct Fallback {
    memory: Option<u64>,
    processes: Option<u64>,
    cpus: Option<usize>,
}

impl Fallback {
    fn notice(self, why: &str) -> Option<String> {
        let means = [
            self.memory
                .map(|bytes| format!("memory is polled, and past {} MiB the largest process is killed", bytes / MIB)),
            self.processes.map(|count| format!("processes are counted, up to {count}")),
            self.cpus.map(|count| format!("programs start on {count} of the CPUs, but can ask for more")),
        ];
        let means = Vec::from_iter(means.into_iter().flatten());
        (!means.is_empty()).then(|| format!("limits without a cgroup ({why}): {}", means.join("; ")))
    }
}
