//! The ports that can change while a sandbox runs. Its supervisor and its first process relay them over unix sockets.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, bail, ensure};
use palisade_sandbox::long_lived::SandboxEntry;
use palisade_sandbox::relay::{self, Address, Route, Served};
use palisade_sandbox::spec::{PROXY_PORT, Ports};
use palisade_sandbox::user::User;
use palisade_system::beneath::Beneath;
use palisade_system::disk;
use serde::{Deserialize, Serialize};

use crate::compose::Mount;
use crate::compose::services::FIRST_RELAY_PORT;
use crate::inside::{FROM_HOST, ROUTES, SERVED, TO_HOST};

const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct PortPlan {
    /// Part of the containers' description.
    pub(super) fixed: Ports,
    live: Ports,
}

impl PortPlan {
    /// SSH is fixed, and so are a number that only the engine may listen on, and one that our own relays make way for.
    pub(super) fn of(all: &Ports, ssh_port: Option<u16>) -> Self {
        let is_live = |port: u16| {
            Some(port) != ssh_port && port != PROXY_PORT && !(FIRST_RELAY_PORT..FIRST_RELAY_PORT + 100).contains(&port)
        };
        let (mut live, mut fixed) = (Ports::default(), Ports::default());
        (live.published, fixed.published) = (all.published.iter())
            .partition(|(on_host, inside)| **on_host >= 1024 && is_live(**on_host) && is_live(**inside));
        (live.of_host, fixed.of_host) = all.of_host.iter().partition(|port| is_live(**port));
        Self { fixed, live }
    }
}

/// The folders that the host shares with the sandbox. Each is written by one side only.
pub(super) struct SharedFolders(PathBuf);

impl SharedFolders {
    pub(super) fn of(entry: &SandboxEntry) -> Self {
        Self(entry.folder.join("relay"))
    }

    pub(super) fn hosts(&self) -> PathBuf {
        self.0.join("host")
    }

    fn sandboxs(&self) -> PathBuf {
        self.0.join("sandbox")
    }

    pub(super) fn prepare(&self, user: User) -> Result<[Mount; 2]> {
        [self.hosts(), self.sandboxs()].iter().try_for_each(|folder| disk::shared_directory(folder))?;
        user.chown(&self.sandboxs())?;
        // What the last container served says nothing of the next.
        let _ = fs::remove_file(self.sandboxs().join(SERVED));
        Ok([Mount::bind(self.hosts(), FROM_HOST), Mount::bind(self.sandboxs(), TO_HOST).writable()])
    }

    /// In the supervisor.
    pub(super) fn relay(&self) -> Result<()> {
        if self.0.exists() { relay::follow(self.0.join(ROUTES), self.0.join(SERVED)) } else { Ok(()) }
    }

    /// Returns once both ends have taken the ports on.
    pub(super) fn put_in_force(&self, PortPlan { live, .. }: &PortPlan) -> Result<()> {
        let at = |folder: &Path, port: &u16| folder.join(port.to_string());
        let (mut on_host, mut inside) = (Vec::new(), Vec::new());
        for (number, port) in &live.published {
            on_host.push(Route(Address::Loopback(*number), Address::OfSandbox(at(&self.sandboxs(), port))));
        }
        for port in BTreeSet::from_iter(live.published.values()) {
            inside.push(Route(Address::Unix(at(TO_HOST.as_ref(), port)), Address::Loopback(*port)));
        }
        for port in &live.of_host {
            on_host.push(Route(Address::Unix(at(&self.hosts(), port)), Address::Loopback(*port)));
            inside.push(Route(Address::Loopback(*port), Address::Unix(at(FROM_HOST.as_ref(), port))));
        }
        disk::write_if_changed(&self.0.join(ROUTES), &serde_json::to_vec(&on_host)?)?;
        disk::write_if_changed(&self.hosts().join(ROUTES), &serde_json::to_vec(&inside)?)?;
        await_served(&self.0, &on_host, "its supervisor")?;
        if inside.is_empty() { Ok(()) } else { await_served(&self.sandboxs(), &inside, "the sandbox") }
    }

    /// Why the host's end of a port is not open.
    pub(super) fn problems(&self) -> Vec<String> {
        served(&self.0).into_iter().flatten().filter_map(|(_, problem)| problem).collect()
    }
}

/// The sandbox writes its own, so no link is followed.
fn served(folder: &Path) -> Option<Served> {
    serde_json::from_slice(&Beneath::open(folder).ok()?.read(SERVED.as_ref(), 1 << 20).ok()?).ok()
}

fn await_served(folder: &Path, routes: &[Route], side: &str) -> Result<()> {
    let since = Instant::now();
    loop {
        if let Some(served) = served(folder).filter(|it| it.iter().map(|(route, _)| route).eq(routes)) {
            let Some(problem) = served.into_iter().find_map(|(_, problem)| problem) else { return Ok(()) };
            bail!("{side} {problem}; it keeps retrying, so stop the program that is using that port");
        }
        ensure!(since.elapsed() < PATIENCE, "{side} has not taken its ports on; to fix that: palisade restart");
        thread::sleep(Duration::from_millis(20));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_containers_depend_on_is_fixed() {
        let published = [(80, 3000), (2222, 2222), (8080, 80), (9000, 3128)].into();
        let plan = PortPlan::of(&Ports { published, of_host: [5432, 61000].into() }, Some(2222));
        assert!(plan.live == Ports { published: [(8080, 80)].into(), of_host: [5432].into() });
        assert_eq!((plan.fixed.published.len(), plan.fixed.of_host.len()), (3, 1));
    }
}
