//! What this program does inside a container, whose image may hold nothing but a shell.

mod prepare;
mod relay;

use std::thread;

use anyhow::Result;

pub(crate) use self::prepare::{PREPARE_VERB, Preparation, prepare};
pub(crate) use self::relay::{Address, Route};
use super::ssh;

pub(crate) const INIT_VERB: &str = "__init";

/// Starts the relays, and the SSH server if it is wanted. They run until the process ends.
pub(crate) fn start(routes: Vec<Route>, runs_sshd: bool) -> Result<()> {
    if runs_sshd {
        thread::Builder::new().spawn(|| ssh::supervise())?;
    }
    relay::start(routes)
}

pub(crate) fn idle() -> ! {
    loop {
        thread::park();
    }
}
