//! Connections to origins, kept between plain requests.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::client::conn::http1::{self, SendRequest};
use tokio::time::{Instant, sleep};

use super::Io;
use super::body::Upload;
use crate::dial::{Route, dial};
use crate::failure::Failure;
use crate::policy::{Destination, Permit};
use crate::shared::{Shared, lock};
use crate::stream::{Stream, watchdog};

const MAX_IDLE: usize = 256;
const KEPT_FOR: Duration = Duration::from_secs(30);

/// An HTTP connection to an origin or to the parent. It closes when this is dropped and its response is complete.
pub(super) struct Link {
    pub(super) sender: SendRequest<Upload>,
    pub(super) stream: Arc<Stream>,
    pub(super) route: Route,
    destination: Destination,
}

impl Link {
    pub(super) async fn open(shared: &Arc<Shared>, permit: &Permit) -> Result<Self, Failure> {
        let upstream = dial(shared, permit).await?;
        let (stream, route) = (upstream.stream, upstream.route);
        let (sender, connection) = http1::Builder::new()
            .title_case_headers(true)
            .handshake(Io::new(Arc::clone(&stream)))
            .await
            .map_err(|error| Failure::BadAnswer(error.to_string()))?;
        let link = Self { sender, stream: Arc::clone(&stream), route, destination: permit.destination().clone() };
        let (shared, permit) = (Arc::clone(shared), permit.clone());
        // Dropping the connection fails the request or the body that it carries.
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = shared.revoked(&permit, route) => {}
                _ = connection.with_upgrades() => {}
                () = watchdog([&stream], shared.limits.idle) => {}
            }
        });
        Ok(link)
    }
}

#[derive(Default)]
pub(crate) struct Pool(Mutex<Idle>);

#[derive(Default)]
struct Idle {
    /// With the time at which each was put back, newest last.
    links: HashMap<Destination, Vec<(Link, Instant)>>,
    count: usize,
}

impl Pool {
    /// It takes a permit so that a pooled connection is no way round the decision.
    pub(super) fn take(&self, permit: &Permit) -> Option<Link> {
        let mut idle = lock(&self.0);
        let links = idle.links.get_mut(permit.destination())?;
        let (link, _) = links.remove(links.iter().rposition(|(link, _)| link.sender.is_ready())?);
        idle.count -= 1;
        Some(link)
    }

    pub(super) fn put(&self, link: Link) {
        let mut idle = lock(&self.0);
        if idle.count >= MAX_IDLE {
            idle.prune();
        }
        if idle.count < MAX_IDLE && !link.sender.is_closed() {
            idle.count += 1;
            idle.links.entry(link.destination.clone()).or_default().push((link, Instant::now()));
        }
    }

    /// Never ends.
    pub(crate) async fn expire_idle(&self) {
        loop {
            sleep(KEPT_FOR / 6).await;
            lock(&self.0).prune();
        }
    }
}

impl Idle {
    fn prune(&mut self) {
        let now = Instant::now();
        self.links.retain(|_, links| {
            links.retain(|(link, since)| !link.sender.is_closed() && now - *since < KEPT_FOR);
            !links.is_empty()
        });
        self.count = self.links.values().map(Vec::len).sum();
    }
}
