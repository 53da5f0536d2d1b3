//! Follows the store of secrets while a proxy runs in this process.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use palisade_proxy::Proxy;

use super::{Bound, Credentials};
use crate::egress::runs::deaf;
use crate::report;
use crate::secrets::{Secret, Store};

const POLL: Duration = Duration::from_millis(200);

/// Following ends when this is dropped.
pub(crate) struct Following {
    _alive: Sender<()>,
}

impl Credentials {
    /// Puts them in force. A value that is stored from now on takes over, wherever the last one came from, and one
    /// that is deleted from the store is withdrawn.
    pub(crate) fn hand_to(&self, proxy: Proxy, store: Store) -> Result<Following> {
        proxy.set_interception(self.interception()?);
        let (alive, ended) = mpsc::channel();
        let start = self.clone();
        let at_start = start.stored(&store)?;
        let follow = move || {
            let (mut in_force, mut seen, mut has_changed) =
                (at_start.clone(), at_start.clone(), vec![false; at_start.len()]);
            while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                let Ok(now) = start.stored(&store) else { continue };
                // Seen twice, so that a file which an editor is half way through withdraws nothing.
                if now == seen && now != in_force {
                    has_changed.iter_mut().zip(now.iter().zip(&in_force)).for_each(|(has, (a, b))| *has |= a != b);
                    match start.with_values(&now, &has_changed).interception() {
                        Ok(interception) => proxy.set_interception(interception),
                        Err(error) => report::say(format_args!("{error:#}; the old values stay in force")),
                    }
                    in_force.clone_from(&now);
                }
                seen = now;
            }
        };
        deaf(|| thread::Builder::new().name("rotation".into()).spawn(follow))?;
        Ok(Following { _alive: alive })
    }

    fn stored(&self, store: &Store) -> Result<Vec<Option<Secret>>> {
        let stored = store.read()?;
        Ok(self.bound.iter().map(|bound| stored.first_of(&bound.wanted.keys).cloned()).collect())
    }

    fn with_values(&self, stored: &[Option<Secret>], has_changed: &[bool]) -> Self {
        let current = self.bound.iter().zip(stored).zip(has_changed).filter_map(|((bound, stored), has_changed)| {
            Some(Bound { value: if *has_changed { stored.clone()? } else { bound.value.clone() }, ..bound.clone() })
        });
        Self { bound: current.collect(), ..self.clone() }
    }
}
