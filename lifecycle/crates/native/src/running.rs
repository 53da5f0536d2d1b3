//! A native sandbox, as the operator steers it while it runs.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use anyhow::{Context, Result, ensure};
use palisade_policies::settings::PublishedPort;
use palisade_sandbox::runtime::Running;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::channel::{Channel, InitRequest};
use super::ports::{self, Dialer};

pub(super) struct NativeSandbox {
    /// Weak, since init ends when the supervisor lets go of it.
    init: Weak<Channel>,
    dialer: Dialer,
    runtime: Handle,
    /// On the sandbox's loopback, these lead out again.
    own_ports: Vec<u16>,
    /// By their numbers on the host.
    published: Mutex<BTreeMap<u16, Forwarding>>,
}

struct Forwarding {
    inside: Arc<AtomicU16>,
    task: JoinHandle<()>,
}

impl NativeSandbox {
    /// Call it within the runtime that is to carry the ports' traffic.
    pub(super) fn new(init: &Arc<Channel>, dialer: Dialer, own_ports: Vec<u16>) -> Self {
        Self { init: Arc::downgrade(init), dialer, runtime: Handle::current(), own_ports, published: Mutex::default() }
    }

    fn request(&self, request: &InitRequest) -> Result<()> {
        Ok(self.init.upgrade().context("the sandbox has ended")?.send(request, None)?)
    }

    fn forwardings(&self) -> MutexGuard<'_, BTreeMap<u16, Forwarding>> {
        self.published.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Running for NativeSandbox {
    fn stop(&self, is_forced: bool) -> Result<()> {
        let terminate = InitRequest::Signal { number: libc::SIGTERM, whole_job: true };
        self.request(if is_forced { &InitRequest::Kill } else { &terminate })
    }

    fn set_paused(&self, is_paused: bool) -> Result<()> {
        self.request(&InitRequest::Pause(is_paused))
    }

    fn published(&self) -> Vec<PublishedPort> {
        let port = |(&on_host, it): (&u16, &Forwarding)| PublishedPort::new(on_host, it.inside.load(Ordering::Relaxed));
        self.forwardings().iter().filter_map(port).collect()
    }

    fn publish(&self, port: PublishedPort) -> Result<()> {
        let (on_host, inside, mut all) = (port.on_host.get(), port.inside.get(), self.forwardings());
        ensure!(
            !self.own_ports.contains(&inside),
            "port {inside} in the sandbox is its proxy's port, or a --host-port"
        );
        if let Some(present) = all.get(&on_host) {
            present.inside.store(inside, Ordering::Relaxed);
            return Ok(());
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, on_host))
            .with_context(|| format!("--publish {port}: cannot listen on this machine's 127.0.0.1:{on_host}"))?;
        let (dialer, inside, _context) = (self.dialer.clone(), Arc::new(AtomicU16::new(inside)), self.runtime.enter());
        let target = Arc::clone(&inside);
        let connect = move || dialer.connect(&ports::on_loopback(target.load(Ordering::Relaxed)));
        all.insert(on_host, Forwarding { inside, task: ports::forward(listener, connect)? });
        Ok(())
    }

    fn withdraw(&self, on_host: u16) -> Result<()> {
        let Forwarding { task, .. } = self.forwardings().remove(&on_host).with_context(|| {
            format!("the sandbox publishes nothing at 127.0.0.1:{on_host}; see `palisade port list`")
        })?;
        task.abort();
        // So that the port is free on return.
        let _ = self.runtime.block_on(task);
        Ok(())
    }
}
