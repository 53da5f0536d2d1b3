//! Where an integration is set up: in a long-lived sandbox, or on this machine.

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use palisade_policies::hosts::Entry;
use palisade_system::host::Host;

use crate::allowlist::{Choice, Target, offer};
use crate::runtimes::openshell::OnOpenShell;
use crate::runtimes::{self, LongLived};
use crate::sandboxes::{Name, Registry, SandboxEntry};
use crate::terminal::OPERATOR;

#[derive(Args)]
pub(super) struct Place {
    /// In this long-lived sandbox [default: the only one, else this checkout's]
    #[arg(long, value_name = "NAME")]
    sandbox: Option<Name>,
    /// On this machine, outside any sandbox
    #[arg(long, conflicts_with = "sandbox")]
    host: bool,
}

impl Place {
    pub(super) fn is_given(&self) -> bool {
        self.host || self.sandbox.is_some()
    }

    /// No sandbox means the host, which is never a fallback. Fails inside a sandbox.
    pub(super) fn find(&self) -> Result<(Host, Option<Box<dyn LongLived>>)> {
        if self.host {
            return Ok((Host::current(OPERATOR)?, None));
        }
        connect(self.sandbox.as_ref()).map(|(host, sandbox)| (host, Some(sandbox)))
    }
}

/// A sandbox that this program can be run in.
pub(super) fn connect(name: Option<&Name>) -> Result<(Host, Box<dyn LongLived>)> {
    let (host, registry) = super::sandbox::open()?;
    let entry = chosen_entry(&registry, name)?;
    ensure!(OnOpenShell::of(&entry).is_none(), "{} runs on OpenShell, which is not given this program", entry.name);
    Ok((host, runtimes::connect(entry)?))
}

/// For a verb that could also act on the host, and says so when no sandbox fits.
pub(super) fn chosen_entry(registry: &Registry, name: Option<&Name>) -> Result<SandboxEntry> {
    let found = registry.find(name.cloned());
    found.map_err(|error| anyhow!("{error}\nChoose a sandbox with --sandbox NAME, or this machine with --host."))
}

/// A sandbox whose egress is open has no list to add to.
pub(super) fn offer_hosts(
    host: &Host,
    sandbox: &dyn LongLived,
    user: &str,
    needed: Vec<Entry>,
    is_agreed: bool,
) -> Result<()> {
    if sandbox.require_proxy().is_err() {
        return Ok(());
    }
    offer::offer_for(user, needed, &Target::find(host, Choice::Sandbox(sandbox.entry().name.clone()))?, is_agreed)
}
