//! Runs the proxy: its listeners, its signals and its shutdown.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use palisade_proxy::{Proxy, ProxyBuilder};
use palisade_system::operator::Operator;
use tokio::runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::audit::AuditRecorder;
use crate::endpoint::Endpoint;
use crate::policy_sources::PolicySources;

pub struct Service {
    pub listeners: Vec<Endpoint>,
    pub socket_mode: u32,
    pub admin: Option<Endpoint>,
    pub audit: Option<PathBuf>,
    pub drain: Duration,
    pub threads: NonZeroUsize,
    /// Takes the lines about starting and stopping.
    pub operator: Operator,
}

impl Service {
    /// Serves until SIGTERM or SIGINT.
    pub fn run(self, lists: PolicySources, configure: impl FnOnce(ProxyBuilder) -> Result<ProxyBuilder>) -> Result<()> {
        let runtime = match self.threads.get() {
            1 => runtime::Builder::new_current_thread().enable_all().build(),
            threads => runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build(),
        }?;
        // Resolving presets can take seconds, in which a reload must not kill the service.
        let hang_up = runtime.block_on(async { signal(SignalKind::hangup()) })?;
        let (policy, interception, summary) = lists.load()?;
        let proxy =
            configure(interception.into_iter().fold(Proxy::builder(policy), ProxyBuilder::interception))?.build();
        self.operator.notify(summary);
        let recorder =
            self.audit.as_deref().map(|path| AuditRecorder::start(path, proxy.clone(), self.operator)).transpose()?;
        palisade_system::limits::raise_descriptors();
        let served = runtime.block_on(self.serve(&proxy, Arc::new(lists), hang_up));
        // A reload that is still reading its files must not hold up the exit.
        runtime.shutdown_background();
        served?;
        recorder.map_or(Ok(()), |recorder| recorder.save())
    }

    async fn serve(&self, proxy: &Proxy, lists: Arc<PolicySources>, mut hang_up: Signal) -> Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let reload = {
            let (lists, proxy) = (Arc::clone(&lists), proxy.clone());
            move || lists.reload(&proxy)
        };
        if let Some(endpoint) = &self.admin {
            let (listener, bound) = endpoint.bind(0o600)?;
            proxy.serve_admin(listener, reload.clone()).with_context(|| format!("cannot use --admin {endpoint}"))?;
            self.operator.notify(format_args!("admin on {bound}"));
        }
        for endpoint in &self.listeners {
            let (listener, bound) = endpoint.bind(self.socket_mode)?;
            proxy.serve(listener)?;
            self.operator.notify(format_args!("listening on {bound}"));
        }
        if lists.has_files() {
            let proxy = proxy.clone();
            thread::Builder::new().name("lists".into()).spawn(move || lists.watch(&proxy))?;
        }
        loop {
            tokio::select! {
                _ = hang_up.recv() => {
                    proxy.reopen_log();
                    tokio::task::spawn_blocking(reload.clone());
                }
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
            }
        }
        tokio::select! {
            () = proxy.shutdown(self.drain) => return Ok(()),
            // Asked twice, it does not wait.
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        proxy.shutdown(Duration::ZERO).await;
        Ok(())
    }
}
