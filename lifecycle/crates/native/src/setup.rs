//! Enters the namespaces and confines the process, in one straight sequence.
//!
//! This runs in a fresh execution of `palisade` with an empty environment, so nothing that the operator's shell
//! exported is in its memory or its /proc entry.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, RawFd};
use std::path::PathBuf;
use std::process::{self, ExitCode};

use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{ForkResult, getgid, getuid};
use palisade_sandbox::relay::Address;
use palisade_sandbox::seccomp::{self, UserNamespaces};
use palisade_sandbox::transparent;
use palisade_system::operator::Operator;
use rustix::process::Pid;
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets};

use super::broker::{self, BrokerLine};
use super::channel::{Channel, InitConfig, InitEvent, InitRequest};
use super::limits::OomScore;
use super::step::{AtStep, Refusal, Step};
use super::{init, landlock, mount_watcher, ports, root, sys};

pub fn enter(channel: RawFd, operator: Operator) -> io::Result<ExitCode> {
    let channel = Channel(sys::inherit(channel)?);
    let (InitRequest::Build, Some(file)) = channel.receive()? else {
        return Err(io::Error::other("the supervisor sent no configuration"));
    };
    let config: InitConfig = serde_json::from_str(&io::read_to_string(File::from(file))?)?;
    // Signals reach the command through the supervisor; the processes in between must not act on them.
    SigSet::all().thread_block()?;
    sys::restore_default_action(Signal::SIGCHLD);
    match confine(&config, &channel, operator) {
        Ok(score) => init::supervise(config, &channel, score, operator),
        Err(refusal) => channel.send(&InitEvent::Refused(refusal), None),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn confine(config: &InitConfig, channel: &Channel, operator: Operator) -> Result<Option<OomScore>, Refusal> {
    landlock::require_usable()?;
    enter_user_namespace()?;
    let broker = config.broker.as_ref().map(|config| broker::start(config, operator)).transpose()?;
    let others =
        CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWIPC;
    unshare(others).at_step(Step::OtherNamespaces)?;
    let watcher = become_init(config, operator)?;
    announce(channel).at_step(Step::Init)?;
    let score = OomScore::raise();

    UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).and_then(sys::bring_up_loopback).at_step(Step::Loopback)?;
    // A convenience: low ports are harmless on a private loopback.
    #[expect(clippy::disallowed_methods, reason = "a file of /proc")]
    let _ = fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    for port in config.listening_ports() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).at_step(Step::Listen(port))?;
        channel.send(&InitEvent::Listening, Some(listener.as_fd())).at_step(Step::Listen(port))?;
    }

    let redirected = transparent::redirect::install();

    if !config.nested_namespaces {
        // A second wall, behind the refusal of the call.
        #[expect(clippy::disallowed_methods, reason = "a file of /proc")]
        let _ = fs::write("/proc/sys/user/max_user_namespaces", "0");
    }
    root::build(&config.mounts, config.limits.shared_memory())?;
    let project = open_project(config).at_step(Step::Root)?;
    broker.iter().try_for_each(BrokerLine::show_project)?;
    mount_watcher::await_watching(&watcher)?;
    drop(watcher);
    drop_privileges().at_step(Step::Privileges)?;
    landlock::apply(&config.mounts, &project).at_step(Step::Landlock)?;
    // The filter's refusal would outrank the broker's, which also tells the operator.
    let is_left_open = config.nested_namespaces || broker.is_some();
    seccomp::apply(if is_left_open { UserNamespaces::Pass } else { UserNamespaces::Refuse }).at_step(Step::Seccomp)?;
    broker.into_iter().try_for_each(|broker| broker.hand_over_writes(config.nested_namespaces))?;

    // Threads start only now, so that they inherit every restriction.
    let dialer = ports::start_dialer().at_step(Step::Init)?;
    let gateway = redirected.and_then(|()| transparent::start(Address::Loopback(config.proxy_port)));
    operator.notify_each(gateway.as_ref().err().map(transparent::notice_of_absence));
    channel.send(&InitEvent::Confined, Some(dialer.as_fd())).at_step(Step::Init).map(|()| score)
}

/// The supervisor moves init into a cgroup while the rest is being set up. /proc is still the host's.
fn announce(channel: &Channel) -> io::Result<()> {
    let id = fs::read_link("/proc/self")?.to_string_lossy().parse().map_err(io::Error::other)?;
    channel.send(&InitEvent::Born(id), None)
}

/// The folders that the broker writes, before it lays its views over them.
fn open_project(config: &InitConfig) -> io::Result<Vec<(PathBuf, File)>> {
    let roots = config.broker.iter().flat_map(|it| {
        [it.roots.work_tree.clone()].into_iter().chain(it.roots.outside_git_directory.clone().map(|git| git.0))
    });
    roots.map(|root| File::open(&root).map(|folder| (root, folder))).collect()
}

/// The operator keeps their own ids, so files made in the project are theirs.
#[expect(clippy::disallowed_methods, reason = "files of /proc")]
pub(super) fn enter_user_namespace() -> Result<(), Refusal> {
    let (user, group) = (getuid(), getgid());
    unshare(CloneFlags::CLONE_NEWUSER).at_step(Step::UserNamespace)?;
    fs::write("/proc/self/setgroups", "deny").at_step(Step::IdentityMap)?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1")).at_step(Step::IdentityMap)?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1")).at_step(Step::IdentityMap)
}

/// Returns in process 1 of the new PID namespace. When that ends the kernel kills all the rest, and only then does
/// its parent's wait return. Gives the channel to that parent.
fn become_init(config: &InitConfig, operator: Operator) -> Result<Channel, Refusal> {
    let (to_watcher, to_init) = Channel::pair().at_step(Step::Init)?;
    match sys::fork().at_step(Step::Init)? {
        ForkResult::Child => prctl::set_pdeathsig(Signal::SIGKILL).map(|()| to_watcher).at_step(Step::Init),
        ForkResult::Parent { child } => {
            drop(to_watcher);
            let kept = Pid::from_raw(child.as_raw())
                .is_some_and(|init| mount_watcher::watch_mounts(config, init, &to_init, operator).is_ok());
            process::exit((!kept).into())
        }
    }
}

fn drop_privileges() -> io::Result<()> {
    // Otherwise an operator who is root would get every capability back with the next exec.
    thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED)?;
    let none = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    prctl::set_no_new_privs()?;
    // The command runs as the same user, and must not trace init or take its channel.
    Ok(prctl::set_dumpable(false)?)
}
