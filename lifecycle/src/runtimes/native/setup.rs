//! Enters the namespaces and confines the process, in one straight sequence.
//!
//! This runs in a fresh execution of `palisade` with an empty environment, so nothing that the operator's shell
//! exported is in its memory or its /proc entry.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, RawFd};
use std::process::{self, ExitCode};

use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{ForkResult, getgid, getuid};
use rustix::process::Pid;
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets};

use super::channel::{Blueprint, Channel, Order, Report};
use super::step::{During, Refusal, Step};
use super::{init, landlock, mount_watcher, ports, root, seccomp, sys};

pub(crate) fn enter(channel: RawFd) -> io::Result<ExitCode> {
    let channel = Channel(sys::inherit(channel)?);
    let (Order::Build, Some(file)) = channel.receive()? else {
        return Err(io::Error::other("the supervisor sent no blueprint"));
    };
    let blueprint: Blueprint = serde_json::from_reader(BufReader::new(File::from(file)))?;
    // Signals reach the command through the supervisor; the processes in between must not act on them.
    SigSet::all().thread_block()?;
    sys::restore_default_action(Signal::SIGCHLD);
    match confine(&blueprint, &channel) {
        Ok(()) => init::supervise(&blueprint, &channel),
        Err(refusal) => channel.send(&Report::Refused(refusal), None),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn confine(blueprint: &Blueprint, channel: &Channel) -> Result<(), Refusal> {
    enter_user_namespace()?;
    let others =
        CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWIPC;
    unshare(others).during(Step::OtherNamespaces)?;
    let keeper = become_init(blueprint)?;

    UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).and_then(sys::bring_up_loopback).during(Step::Loopback)?;
    // A convenience: low ports are harmless on a private loopback.
    #[expect(clippy::disallowed_methods, reason = "a file of /proc")]
    let _ = fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    for &port in &blueprint.listen {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).during(Step::Listen(port))?;
        channel.send(&Report::Listening, Some(listener.as_fd())).during(Step::Listen(port))?;
    }

    root::build(&blueprint.mounts)?;
    mount_watcher::hand_over(&keeper)?;
    drop(keeper);
    drop_privileges().during(Step::Privileges)?;
    landlock::apply(&blueprint.mounts).during(Step::Landlock)?;
    seccomp::apply().during(Step::Seccomp)?;

    // Threads start only now, so that they inherit every restriction.
    let dialer = ports::start_dialer().during(Step::Init)?;
    channel.send(&Report::Confined, Some(dialer.as_fd())).during(Step::Init)
}

/// The operator keeps their own ids, so files made in the project are theirs.
#[expect(clippy::disallowed_methods, reason = "files of /proc")]
fn enter_user_namespace() -> Result<(), Refusal> {
    let (user, group) = (getuid(), getgid());
    unshare(CloneFlags::CLONE_NEWUSER).during(Step::UserNamespace)?;
    fs::write("/proc/self/setgroups", "deny").during(Step::IdentityMap)?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1")).during(Step::IdentityMap)?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1")).during(Step::IdentityMap)
}

/// Returns in process 1 of the new PID namespace. When that ends the kernel kills all the rest, and only then does
/// its parent's wait return. Gives the channel to that parent.
fn become_init(blueprint: &Blueprint) -> Result<Channel, Refusal> {
    let (to_keeper, to_init) = Channel::pair().during(Step::Init)?;
    match sys::fork().during(Step::Init)? {
        ForkResult::Child => prctl::set_pdeathsig(Signal::SIGKILL).map(|()| to_keeper).during(Step::Init),
        ForkResult::Parent { child } => {
            drop(to_keeper);
            let kept = Pid::from_raw(child.as_raw())
                .is_some_and(|init| mount_watcher::keep(blueprint, init, &to_init).is_ok());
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
