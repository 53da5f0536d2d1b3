//! The sandbox's cgroup, of version 2. Init and all that it starts are in it. The broker and the proxy are not.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{AccessFlags, Pid, access};
use serde::{Deserialize, Serialize};

use super::Limits;
use super::systemd::{PATIENCE, Systemd};

const ROOT: &str = "/sys/fs/cgroup";
/// Init's process id follows.
const NAME_START: &str = "palisade-";
/// The kernel's default, in microseconds.
const CPU_PERIOD: f64 = 100_000.0;

/// Its folder, which the sandbox has read-only under the same name.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Cgroup(PathBuf);

impl Cgroup {
    /// `process` is its name in /proc.
    fn of(process: &str) -> Option<Self> {
        let list = fs::read_to_string(format!("/proc/{process}/cgroup")).ok()?;
        let path = list.lines().find_map(|line| line.strip_prefix("0::/"))?;
        Some(Self(Path::new(ROOT).join(path))).filter(|it| !path.starts_with("..") && it.has("cgroup.controllers"))
    }

    /// Itself, and then those above it.
    fn ancestors(&self) -> impl Iterator<Item = Self> {
        self.0.ancestors().take_while(|folder| folder.starts_with(ROOT)).map(|folder| Self(folder.into()))
    }

    fn has(&self, file: &str) -> bool {
        self.0.join(file).exists()
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.join(file)).unwrap_or_default()
    }

    #[expect(clippy::disallowed_methods, reason = "a file of the kernel's")]
    fn write(&self, file: &str, value: impl ToString) -> Result<()> {
        fs::write(self.0.join(file), value.to_string()).with_context(|| format!("cannot set {file}"))
    }

    /// In bytes. Like the next two, it is `None` for no limit, and where the controller is off.
    pub(super) fn memory(&self) -> Option<u64> {
        self.read("memory.max").trim().parse().ok()
    }

    pub(super) fn processes(&self) -> Option<u64> {
        self.read("pids.max").trim().parse().ok()
    }

    pub(super) fn cpus(&self) -> Option<f64> {
        let text = self.read("cpu.max");
        let (quota, period) = text.trim().split_once(' ')?;
        Some(quota.parse::<f64>().ok()? / period.parse::<f64>().ok()?)
    }

    /// How many of its processes the kernel has ended for want of memory.
    pub(super) fn memory_kills(&self) -> u64 {
        self.count("memory.events", "oom_kill ")
    }

    pub(super) fn refused_processes(&self) -> u64 {
        self.count("pids.events", "max ")
    }

    fn count(&self, file: &str, event: &str) -> u64 {
        self.read(file).lines().find_map(|line| line.strip_prefix(event)?.parse().ok()).unwrap_or(0)
    }

    fn tighten(&self, limits: Limits) -> Limits {
        Limits {
            memory: limits.memory.into_iter().chain(self.memory()).min(),
            processes: limits.processes.min(self.processes().unwrap_or(u64::MAX)),
            cpus: limits.cpus.into_iter().chain(self.cpus()).reduce(f64::min),
        }
    }
}

/// Who can make a cgroup for us.
pub(super) enum Manager {
    Systemd(Systemd),
    /// We can, in this one.
    Ourselves(Cgroup),
}

impl Manager {
    pub(super) fn find() -> Result<Self> {
        let own = Cgroup::of("self").context("this machine does not use cgroups v2")?;
        if Systemd::is_running() {
            return Systemd::find().map(Self::Systemd);
        }
        let is_delegated = |cgroup: &Cgroup| {
            cgroup.read("cgroup.subtree_control").contains("memory")
                && access(&cgroup.0.join("cgroup.procs"), AccessFlags::W_OK).is_ok()
        };
        own.ancestors().find(is_delegated).map(Self::Ourselves).context("no cgroup is delegated to you")
    }

    /// `writable` is what the sandbox can write.
    pub(super) fn enclose(self, init: i32, limits: Limits, writable: &[PathBuf]) -> Result<Lease> {
        // Init is about to leave our own cgroup, whose limits must go on holding.
        let own = Cgroup::of("self");
        let limits = own.iter().flat_map(Cgroup::ancestors).fold(limits, |limits, cgroup| cgroup.tighten(limits));
        match self {
            Self::Systemd(systemd) => {
                let name = format!("{NAME_START}{init}.scope");
                systemd.start_scope(&name, init, limits, writable)?;
                Ok(Lease { cgroup: await_move(init, &name)?, is_ours_to_remove: false })
            }
            Self::Ourselves(parent) => make(&parent, init, limits),
        }
    }
}

/// Systemd answers before it has done the work.
fn await_move(init: i32, scope: &str) -> Result<Cgroup> {
    let began = Instant::now();
    loop {
        let cgroup = Cgroup::of(&init.to_string()).context("the sandbox has ended")?;
        if cgroup.0.ends_with(scope) {
            return Ok(cgroup);
        }
        ensure!(began.elapsed() < PATIENCE, "systemd did not start {scope}");
        thread::sleep(Duration::from_millis(1));
    }
}

fn make(parent: &Cgroup, init: i32, limits: Limits) -> Result<Lease> {
    remove_those_of_killed_runs(parent);
    let folder = parent.0.join(format!("{NAME_START}{init}"));
    fs::create_dir(&folder).context("cannot create a cgroup")?;
    let lease = Lease { cgroup: Cgroup(folder), is_ours_to_remove: true };
    let values = [
        ("memory.max", limits.memory),
        ("memory.swap.max", limits.memory.map(|_| 0)),
        ("pids.max", Some(limits.processes)),
        ("cpu.max", limits.cpus.map(|count| (count * CPU_PERIOD) as u64)),
    ];
    for (file, value) in values.into_iter().filter(|(file, _)| lease.cgroup.has(file)) {
        value.into_iter().try_for_each(|value| lease.cgroup.write(file, value))?;
    }
    lease.cgroup.write("cgroup.procs", init).map(|()| lease)
}

fn remove_those_of_killed_runs(parent: &Cgroup) {
    for entry in fs::read_dir(&parent.0).into_iter().flatten().flatten() {
        let init = entry.file_name().to_str().and_then(|name| name.strip_prefix(NAME_START)?.parse().ok());
        if init.is_some_and(|init| kill(Pid::from_raw(init), None) == Err(Errno::ESRCH)) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}

/// Keep it until the sandbox has ended.
pub(crate) struct Lease {
    pub(crate) cgroup: Cgroup,
    is_ours_to_remove: bool,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.is_ours_to_remove {
            let _ = fs::remove_dir(&self.cgroup.0);
        }
    }
}
