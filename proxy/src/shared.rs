//! What all of a proxy's connections have in common.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use tokio::sync::watch;

use crate::dial::Route;
use crate::http::Pool;
use crate::log::AccessLog;
use crate::metrics::Metrics;
use crate::parent::Parent;
use crate::policy::{Permit, Policy, Refusal};
use crate::proxy::Limits;
use crate::resolver::Resolver;
use crate::tally::Counter;

/// Nothing here is left half changed by a panic, so a poisoned lock is as good as any.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    #[default]
    Serving,
    /// No new connections; those under way may finish.
    Draining,
    Closed,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) policy: Arc<Policy>,
    pub(crate) stage: Stage,
}

/// What the operator types, before the entry or the address, to lift a refusal.
pub(crate) struct Hints {
    pub(crate) allow: String,
    pub(crate) address: String,
}

impl Default for Hints {
    fn default() -> Self {
        Self { allow: "--allow".into(), address: "--allow-address".into() }
    }
}

#[derive(Default)]
pub(crate) struct Shared {
    pub(crate) state: watch::Sender<State>,
    pub(crate) limits: Limits,
    pub(crate) hints: Hints,
    pub(crate) resolver: Resolver,
    pub(crate) parent: Option<Parent>,
    pub(crate) pool: Pool,
    pub(crate) log: Option<AccessLog>,
    pub(crate) metrics: Metrics,
    pub(crate) refused: Counter,
    pub(crate) audited: Counter,
    pub(crate) admin: OnceLock<SocketAddr>,
}

impl Shared {
    pub(crate) fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.state.borrow().policy)
    }

    /// The policy's check, and one that no exemption lifts: clients never reach the admin listener through us.
    pub(crate) fn check_address(&self, target: SocketAddr) -> Result<(), Refusal> {
        let is_admin = |admin: &SocketAddr| {
            admin.port() == target.port() && (admin.ip().to_canonical() == target.ip() || target.ip().is_unspecified())
        };
        if self.admin.get().is_some_and(is_admin) {
            return Err(Refusal::Admin);
        }
        self.state.borrow().policy.check_address(target)
    }

    /// Ends once the proxy is at this stage or a later one.
    pub(crate) async fn reached(&self, stage: Stage) {
        self.until(|state| state.stage >= stage).await;
    }

    /// Ends once a connection must be cut: the policy in force would not have opened it, or the proxy has closed.
    pub(crate) async fn revoked(&self, permit: &Permit, route: Route) {
        self.until(|state| state.stage == Stage::Closed || !state.policy.upholds(permit, route.dialled())).await;
    }

    async fn until(&self, condition: impl Fn(&State) -> bool) {
        // It cannot fail while `self` holds the sender.
        let _ = self.state.subscribe().wait_for(condition).await;
    }
}
