//! The broker's process. It is the parent of the rest, in their user namespace and outside their others.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process;

use anyhow::Context;
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid};
use palisade_broker::{Broker, BrokerConfig, Sandbox, intercept_writes, intercept_writes_and_namespaces};
use palisade_system::operator::Operator;

use super::channel::Channel;
use super::step::{AtStep, Refusal, Step};
use super::sys;

/// The sandbox's end of the line to the broker.
pub(super) struct BrokerLine(Channel);

/// Returns in a child, which ends if the broker does.
pub(super) fn start(config: &BrokerConfig, operator: Operator) -> Result<BrokerLine, Refusal> {
    // Only a mount namespace of our own lets us clone mounts from it.
    unshare(CloneFlags::CLONE_NEWNS).at_step(Step::OtherNamespaces)?;
    let (to_broker, to_sandbox) = Channel::pair().at_step(Step::Init)?;
    match sys::fork().at_step(Step::Init)? {
        ForkResult::Child => prctl::set_pdeathsig(Signal::SIGKILL).map(|()| BrokerLine(to_broker)).at_step(Step::Init),
        ForkResult::Parent { child } => {
            drop(to_broker);
            process::exit(serve(config, to_sandbox, child, operator))
        }
    }
}

fn serve(config: &BrokerConfig, channel: Channel, child: Pid, operator: Operator) -> i32 {
    let receive = || channel.receive::<()>()?.1.ok_or_else(|| io::Error::other("no file descriptor was received"));
    let begin = || {
        let sandbox = Sandbox { mount_namespace: receive().ok()?, root: receive().ok()? };
        let broker = Broker::start(config.clone(), sandbox, operator).map_err(|error| format!("{error:#}"));
        let broker = broker.at_step(Step::Broker);
        channel.send(&broker.as_ref().map(drop), None).ok()?;
        let broker = broker.ok()?;
        let served = broker.serve(receive().ok()?).context("cannot start the broker");
        // Without a listener, every write fails.
        operator.notify_on_error(served);
        Some(broker)
    };
    // If there is none, init has told the supervisor why.
    let broker = begin();
    drop(channel);
    let status = waitpid(child, None);
    broker.iter().for_each(Broker::finish);
    if let Ok(WaitStatus::Exited(_, code)) = status { code } else { 1 }
}

impl BrokerLine {
    /// In init, once the mounts stand: returns when the project is shown with its masks.
    pub(super) fn show_project(&self) -> Result<(), Refusal> {
        let send = |path| self.0.send(&(), Some(File::open(path)?.as_fd()));
        send("/proc/self/ns/mnt").and_then(|()| send("/")).and_then(|()| self.0.receive()).at_step(Step::Broker)?.0
    }

    /// From here on, each write of this process and its children waits for the broker.
    pub(super) fn hand_over_writes(self, nested_namespaces: bool) -> Result<(), Refusal> {
        let send = |listener: OwnedFd| self.0.send(&(), Some(listener.as_fd()));
        let listener = if nested_namespaces { intercept_writes() } else { intercept_writes_and_namespaces() };
        listener.and_then(send).at_step(Step::Seccomp)
    }
}
