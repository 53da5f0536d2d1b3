//! The host's side of a native sandbox: starts it, serves its proxy and ports, and waits for it.

use std::fs::File;
use std::io::{Seek, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::memfd::{MFdFlags, memfd_create};
use palisade_process::Process;
use palisade_proxy::Proxy;
use palisade_system::raw_path::RawPath;

use super::channel::{Blueprint, Channel, Order, Report};
use super::job::Job;
use super::ports::{self, Dialer};
use super::{ENTER_VERB, sys};
use crate::plan::Plan;

/// Returns when the command and everything that it started have ended.
pub(crate) fn launch(plan: Plan, proxy: &Proxy) -> Result<ExitStatus> {
    let publish = |&port: &u16| {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        Ok((
            port,
            listener.with_context(|| format!("--publish {port}: cannot listen on this machine's 127.0.0.1:{port}"))?,
        ))
    };
    let published: Vec<_> = plan.published.iter().map(publish).collect::<Result<_>>()?;
    let blueprint = Blueprint {
        mounts: plan.mounts,
        covers: plan.covers,
        directory: RawPath(plan.directory),
        command: plan.command,
        environment: plan.environment.into_iter().collect(),
        listen: [plan.proxy_port].into_iter().chain(plan.host_ports).collect(),
    };

    let mut job = Job::catch_signals()?;
    let (channel, theirs) = Channel::pair()?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("palisade").args([ENTER_VERB, &theirs.0.as_raw_fd().to_string()]).env_clear();
    sys::pass_descriptor(&mut command, theirs.0);
    let mut sandbox = Process::new(command).spawn().context("cannot start the sandbox")?;

    let outcome = serve(&blueprint, &channel, proxy, published, &mut job);
    // Init ends when its channel does.
    drop(channel);
    let ended = sandbox.wait();
    job.take_terminal_back();
    ended.context("cannot wait for the sandbox")?;
    outcome
}

fn serve(
    blueprint: &Blueprint,
    channel: &Channel,
    proxy: &Proxy,
    published: Vec<(u16, TcpListener)>,
    job: &mut Job,
) -> Result<ExitStatus> {
    let mut file = File::from(memfd_create("blueprint", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(&serde_json::to_vec(blueprint)?)?;
    file.rewind()?;
    channel.send(&Order::Build, Some(file.as_fd()))?;
    // The command keeps the operator's limit; the proxy needs two descriptors a connection.
    palisade_system::limits::raise_descriptors();

    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let context = runtime.enter();
    let mut listening = blueprint.listen.iter().copied().enumerate();
    let dialer = loop {
        match (channel.receive().context("the sandbox ended before it was set up")?, listening.next()) {
            ((Report::Listening, Some(socket)), Some((0, _))) => proxy.serve(TcpListener::from(socket))?,
            ((Report::Listening, Some(socket)), Some((_, port))) => {
                ports::forward(socket.into(), move || ports::connect_to_loopback(port))?;
            }
            ((Report::Confined, Some(dialer)), None) => break Dialer::new(Channel(dialer)),
            ((Report::Refused(refusal), _), _) => return Err(refusal.into()),
            _ => bail!("the sandbox's init spoke out of turn"),
        }
    };
    for (port, listener) in published {
        let dialer = dialer.clone();
        ports::forward(listener, move || dialer.connect(port))?;
    }
    let status = job.run(channel);
    drop(context);
    runtime.block_on(proxy.shutdown(Duration::ZERO));
    runtime.shutdown_background();
    status
}
