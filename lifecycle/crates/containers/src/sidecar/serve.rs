//! The sidecar's one process.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use palisade_broker::{Broker, BrokerConfig, Sandbox};
use palisade_journal::store::Run;
use palisade_system::disk;
use palisade_system::operator::{Operator, Terminal};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::folder::{INSIDE, Order, SOCKET, SidecarFolder};
use super::launch::{STATE, STATE_FOLDERS};
use super::worktrees::WorktreeLocks;
use super::{identity, line, runs};

const OPERATOR: Operator = Operator::at(&ForTheHost);
const RUN_LOOK: Duration = Duration::from_secs(10);
const WORKTREE_LOOK: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };

/// Leaves notices where the host's next command finds them.
struct ForTheHost;

impl Terminal for ForTheHost {
    fn show(&self, notice: &str) {
        let _ = SidecarFolder(INSIDE.into()).add_notice(notice);
    }

    fn is_interactive(&self) -> bool {
        false
    }

    fn ask(&self, _: &str) -> io::Result<String> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// Returns when the sandbox has ended. With `holds_namespace` it is only a helper of the sidecar's start.
pub fn serve(holds_namespace: bool) -> Result<()> {
    if holds_namespace {
        return identity::hold_namespace();
    }
    run(&SidecarFolder(INSIDE.into())).inspect_err(|error| OPERATOR.notify(format_args!("{error:#}")))
}

fn run(folder: &SidecarFolder) -> Result<()> {
    let Order { mut config, roots, init, user, operator, name } =
        disk::read_json(&folder.order_file())?.context("the broker received no configuration")?;
    // The host names the process, and no code of the sandbox's has run in it.
    let process = pidfd_open(Pid::from_raw(init).context("the sandbox has no process")?, PidfdFlags::empty())?;
    let open = |part: &str| fs_err::File::open(format!("/proc/{init}/{part}")).map(|it| OwnedFd::from(it.into_file()));
    let (users, sandbox) = (open("ns/user")?, Sandbox { mount_namespace: open("ns/mnt")?, root: open("root")? });
    ensure!(!has_ended(&process, Timespec::default()), "the sandbox ended as it started");

    // A one-off container has no network but its loopback. Doing this here saves its start a third container.
    if name.is_none() {
        let redirected = crate::redirect::install_in(format!("/proc/{init}/ns/net").as_ref());
        OPERATOR.notify_each(redirected.as_ref().err().map(palisade_sandbox::transparent::notice_of_absence));
    }
    if operator.id != user.id {
        let state = STATE_FOLDERS.iter().map(|name| Path::new(STATE).join(name));
        identity::lend(&Vec::from_iter(state.chain([INSIDE.into()])), operator, user)?;
    }
    identity::become_user(user, &users)?;
    let _alive = folder.stay_alive()?;
    require_roots(&config, &roots)?;
    drop_git_unless_it_runs(&mut config);
    let root = File::from(sandbox.root.try_clone()?);
    let mut locks = name.map(|name| WorktreeLocks::new(&config, root, name)).transpose()?;
    let mut run = Run::open(&config.run.0)?;
    let broker = Broker::start(config, sandbox, OPERATOR)?;
    listen(&folder.sockets().join(SOCKET), broker.clone()).context("cannot listen for the sandbox")?;
    folder.set_ready()?;

    let (mut is_over, mut renewed, mut said) = (false, None::<Instant>, BTreeSet::new());
    while !is_over {
        is_over = has_ended(&process, WORKTREE_LOOK);
        let Some(locks) = &mut locks else { continue };
        let mut outcome = locks.lock_new(&run);
        if !is_over && renewed.is_none_or(|time| time.elapsed() > RUN_LOOK) {
            (outcome, renewed) = (outcome.and(runs::renew(&mut run, &broker)), Some(Instant::now()));
        }
        OPERATOR.notify_each(
            outcome
                .err()
                .map(|error| error.root_cause().to_string())
                .filter(|it| said.insert(it.clone()))
                .map(|why| format!("the broker could not maintain its journal: {why}")),
        );
    }
    broker.finish();
    Ok(folder.set_finished()?)
}

/// A first process ends only when all the others of its container have.
fn has_ended(process: &OwnedFd, wait: Timespec) -> bool {
    poll(&mut [PollFd::new(process, PollFlags::IN)], Some(&wait)).is_ok_and(|ready| ready > 0)
}

/// The engine looks each source up later than the host does, and another sandbox could put a link there between.
fn require_roots(config: &BrokerConfig, expected: &[(u64, u64)]) -> Result<()> {
    let found = config.roots.all().map(|root| root.metadata().ok().map(|found| (found.dev(), found.ino())));
    ensure!(
        found.eq(expected.iter().copied().map(Some)),
        "the container engine mounted a folder that is not the project"
    );
    Ok(())
}

fn drop_git_unless_it_runs(config: &mut BrokerConfig) {
    let installed = config.git.as_ref().filter(|it| it.git.program().is_some());
    if let Some(error) = installed.and_then(|it| it.git.output(Path::new("/"), &["--version"]).err()) {
        OPERATOR.notify(format_args!(
            "this machine's git does not run in the broker's container ({error}), so hooks and agent settings \
             that a checkout brings are held too; see: palisade held list"
        ));
        config.git = None;
    }
}

fn listen(socket: &Path, broker: Broker) -> io::Result<()> {
    let listener = UnixListener::bind(socket)?;
    std::fs::set_permissions(socket, PermissionsExt::from_mode(0o666))?;
    let accept = move || {
        for line in listener.incoming() {
            let broker = broker.clone();
            // Whoever is not served has no listener, and so cannot write.
            if line.and_then(|line| thread::Builder::new().spawn(move || line::take_over(line, &broker))).is_err() {
                thread::sleep(Duration::from_millis(50));
            }
        }
    };
    thread::Builder::new().spawn(accept).map(drop)
}
