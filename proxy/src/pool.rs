//! Connections to origins, kept between plain requests.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::client::conn::http1::SendRequest;
use tokio::time::{Instant, sleep};

use crate::destination::Destination;
use crate::lock::lock;
use crate::policy::Permit;
use crate::route::Route;
use crate::stream::Stream;
use crate::upload::Upload;

const MAX_IDLE: usize = 256;
const KEPT_FOR: Duration = Duration::from_secs(30);

/// An HTTP connection to an origin or to the parent. It closes when this is dropped and its response is complete.
pub(crate) struct Link {
    pub(crate) sender: SendRequest<Upload>,
    pub(crate) stream: Arc<Stream>,
    pub(crate) route: Route,
    pub(crate) destination: Destination,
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
    pub(crate) fn take(&self, permit: &Permit) -> Option<Link> {
        let mut idle = lock(&self.0);
        let links = idle.links.get_mut(permit.destination())?;
        let (link, _) = links.remove(links.iter().rposition(|(link, _)| link.sender.is_ready())?);
        idle.count -= 1;
        Some(link)
    }

    pub(crate) fn put(&self, link: Link) {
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
