//! Where an integration is set up: in a long-lived sandbox, or on this machine.

use anyhow::{Result, anyhow};
use clap::Args;
use palisade_policies::hosts::Entry;
use palisade_sandbox::long_lived::{Name, Registry, SandboxEntry};
use palisade_sandbox::runtime::Sandbox;
use palisade_system::host::Host;

use super::context::open_registry;
use crate::allowlist::{Choice, Target, offer};
use crate::runtimes::RUNTIMES;
use crate::terminal::OPERATOR;

#[derive(Args)]
pub(super) struct SandboxOrHost {
    /// Act in this long-lived sandbox [default: the only one, else this checkout's]
    #[arg(long, value_name = "NAME")]
    sandbox: Option<Name>,
    /// Act on this machine, outside any sandbox
    #[arg(long, conflicts_with = "sandbox")]
    host: bool,
}

impl SandboxOrHost {
    pub(super) fn is_given(&self) -> bool {
        self.host || self.sandbox.is_some()
    }

    /// No sandbox means the host, which is never a fallback. Fails inside a sandbox.
    pub(super) fn find(&self) -> Result<(Host, Option<Box<dyn Sandbox>>)> {
        if self.host {
            return Ok((Host::current(OPERATOR)?, None));
        }
        connect(self.sandbox.as_ref()).map(|(host, sandbox)| (host, Some(sandbox)))
    }
}

/// A sandbox that this program can be run in.
pub(super) fn connect(name: Option<&Name>) -> Result<(Host, Box<dyn Sandbox>)> {
    let (host, registry) = open_registry()?;
    let entry = chosen_entry(&registry, name)?;
    RUNTIMES.open(&entry)?.inside()?;
    Ok((host, RUNTIMES.connect(&entry)?))
}

/// For a verb that could also act on the host, and says so when no sandbox fits.
pub(super) fn chosen_entry(registry: &Registry, name: Option<&Name>) -> Result<SandboxEntry> {
    let found = registry.find(name.cloned());
    found.map_err(|error| anyhow!("{error}\nChoose a sandbox with --sandbox NAME, or this machine with --host."))
}

/// A sandbox whose egress is open has no list to add to.
pub(super) fn offer_hosts(
    host: &Host,
    sandbox: &dyn Sandbox,
    user: &str,
    needed: Vec<Entry>,
    is_agreed: bool,
) -> Result<()> {
    if sandbox.allowlist().is_err() {
        return Ok(());
    }
    offer::offer_for(user, needed, &Target::find(host, Choice::Sandbox(sandbox.entry().name.clone()))?, is_agreed)
}
