//! On the host: starts the sidecar of a sandbox that runs, and in which nothing can reach the project yet.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use palisade_broker::{Absence, BrokerConfig, HostGit};
use palisade_process::Process;
use palisade_sandbox::hardening::Hardening;
use palisade_sandbox::user::User;
use palisade_system::disk;
use palisade_system::raw_path::RawPath;
use palisade_system::sandbox_paths::HELPER_PROGRAM;

use super::BROKER_VERB;
use super::folder::{INSIDE, Order, SidecarFolder};
use crate::compose::Mount;
use crate::limits::PROCESS_LIMIT;
use crate::{Engine, EngineKind, image};

/// The broker keeps the first four. The others serve to become the sandbox's user, and to redirect its connections.
const HARDENING: Hardening = Hardening {
    capabilities: &[
        "SYS_ADMIN",
        "SYS_CHROOT",
        "SYS_PTRACE",
        "DAC_READ_SEARCH",
        "SETGID",
        "SETPCAP",
        "SETUID",
        "NET_ADMIN",
    ],
    disables_labels: true,
    ..Hardening::READ_ONLY
};
/// The engines' own profiles forbid mounting, and do not know the newer calls.
const FLAGS: &str = "--detach --rm --network=none --pid=host --userns=host --user=0:0 --log-driver=none --init=false \
    --pull=never --workdir=/ --security-opt=seccomp=unconfined --security-opt=apparmor=unconfined";
/// What the host's git needs in order to run. An image's git is not trusted with the store.
const SYSTEM: [&str; 8] = ["/usr", "/bin", "/lib", "/lib64", "/opt", "/nix/store", "/gnu/store", "/etc/ld.so.cache"];
/// All of the state home that a broker gets, and where it has it.
pub(super) const STATE: &str = "/run/palisade/state";
pub(super) const STATE_FOLDERS: [&str; 5] = ["objects", "runs", "held", "made", "views"];
const START_TIME: Duration = Duration::from_secs(120);

/// Why no broker can serve this engine's containers, if none can.
pub(crate) fn why_unavailable(engine: Engine) -> Option<Absence> {
    palisade_broker::why_unavailable().or_else(|| (!engine.shares_our_kernel()).then_some(Absence::EngineElsewhere))
}

pub(crate) struct Sidecar<'a> {
    pub(crate) engine: Engine,
    pub(crate) folder: &'a SidecarFolder,
    /// A static `palisade`.
    pub(crate) program: &'a Path,
    /// The sandbox's container, its user, and where it has the project.
    pub(crate) container: &'a str,
    pub(crate) user: User,
    pub(crate) workspace: &'a Path,
    /// A long-lived sandbox's.
    pub(crate) name: Option<&'a str>,
}

impl Sidecar<'_> {
    /// Returns once the sandbox sees the project with its masks. `config` has the host's paths.
    pub(crate) fn start(&self, config: BrokerConfig) -> Result<()> {
        let Self { engine, folder, user, .. } = *self;
        let sandbox = engine.inspect("container", self.container)?.context("the sandbox's container is gone")?;
        let init = sandbox["State"]["Pid"].as_i64().and_then(|it| i32::try_from(it).ok()).filter(|it| *it > 0);
        let init = init.context("the sandbox ended as it started")?;
        let identity = |root: &Path| fs_err::symlink_metadata(root).map(|found| (found.dev(), found.ino()));
        let roots = config.roots.all().map(identity).collect::<Result<_, _>>()?;
        let (config, mounts) = self.lay_out(config)?;
        let operator = engine.user_inside(User::current());
        let order = Order { config, roots, init, user, operator, name: self.name.map(String::from) };
        disk::write_json(&folder.order_file(), &order)?;

        let mut run = engine.container("run", HARDENING)?;
        run.args(FLAGS.split(' ')).arg(format!("--pids-limit={PROCESS_LIMIT}"));
        run.arg(format!("--label=palisade.broker={}", self.container));
        run.args((engine.kind == EngineKind::Podman).then_some("--read-only-tmpfs=false"));
        run.args(mounts.iter().map(Mount::to_flag).collect::<Result<Vec<_>>>()?);
        run.arg(format!("--entrypoint={HELPER_PROGRAM}")).args([image::ensure_empty(engine)?, BROKER_VERB]);
        let id = Process::new(run).read().with_context(|| format!("{} cannot start the broker", engine.kind))?;
        self.await_ready(&id).context("the broker did not start, so the project cannot be mounted in the sandbox")
    }

    /// Returns the configuration with the sidecar's paths, and the mounts that put each folder there.
    fn lay_out(&self, mut config: BrokerConfig) -> Result<(BrokerConfig, Vec<Mount>)> {
        let system = SYSTEM.iter().map(Path::new).filter(|path| path.exists());
        let mut mounts = Vec::from_iter(system.map(|path| Mount::bind(path, path)));
        // A rootless engine may not mount the host's anew, and Docker knows that only from version 23.
        mounts.extend(self.engine.is_rootless_docker().then(|| Mount::bind("/proc", "/proc").writable()));
        let git = config.git.as_ref().and_then(|it| it.git.program());
        let elsewhere = git.filter(|git| !SYSTEM.iter().any(|folder| git.starts_with(folder)));
        mounts.extend(elsewhere.map(|git| Mount::bind(git, git)));
        mounts.extend([Mount::bind(self.program, HELPER_PROGRAM), Mount::bind(&self.folder.0, INSIDE).writable()]);

        let run = config.run.0.file_name().unwrap_or_default().to_owned();
        config.run.0.pop();
        for (folder, name) in state_folders(&mut config).into_iter().zip(STATE_FOLDERS) {
            let inside = Path::new(STATE).join(name);
            mounts.push(
                Mount::bind(disk::private_directory(std::mem::replace(folder, inside.clone()))?, inside).writable(),
            );
        }
        config.run.0.push(run);
        let root = std::mem::replace(&mut config.roots.work_tree, self.workspace.to_owned());
        mounts.push(Mount::bind(&root, self.workspace).writable());
        mounts.extend(config.roots.outside_git_directory.iter().map(|RawPath(git)| Mount::bind(git, git).writable()));
        config.git = config.git.map(|HostGit { git, tips }| HostGit { git, tips: tips.seen_at(self.workspace) });
        config.protected.set_hosts_root(&root);
        Ok((config, mounts))
    }

    fn await_ready(&self, id: &str) -> Result<()> {
        let (start, mut asked) = (Instant::now(), Instant::now());
        while !self.folder.was_ready() {
            if asked.elapsed() > Duration::from_secs(1) {
                let runs = self.engine.inspect("container", id)?.is_some_and(|it| it["State"]["Running"] == true);
                if !runs && !self.folder.was_ready() {
                    bail!(
                        "{}",
                        self.folder
                            .take_notices()
                            .pop()
                            .unwrap_or_else(|| "the broker exited without an error message".into())
                    );
                }
                asked = Instant::now();
            }
            ensure!(start.elapsed() < START_TIME, "the broker did not answer in time");
            thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }
}

/// In the order of [`STATE_FOLDERS`].
fn state_folders(config: &mut BrokerConfig) -> [&mut PathBuf; 5] {
    let BrokerConfig { objects, run, held, made, views, .. } = config;
    [&mut objects.0, &mut run.0, &mut held.folder, &mut made.folder, &mut views.0]
}
