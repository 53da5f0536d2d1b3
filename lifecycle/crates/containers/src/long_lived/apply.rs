//! Brings a sandbox in line with its settings and starts it. Install, upgrade, start and restart all come here.

use std::fs;

use anyhow::{Result, ensure};
use palisade_access::settings;
use palisade_policies::settings::Settings;
use palisade_project::masks::MaskedInode;
use palisade_sandbox::long_lived::{SandboxEntry, SandboxLock, SettingsLayers, Status, unseen};
use palisade_system::disk;
use palisade_system::host::Host;

use super::applied::Applied;
use super::deploy::{Deployment, Started};
use super::prepare::{PreparedChange, StartRequest};
use super::sandbox::ComposeSandbox;
use super::transaction::{self, Before, Transaction};
use super::{checkout, overrides};
use crate::compose::Compose;
use crate::engine::{Engine, EngineKind};
use crate::image;

/// The entry may have been destroyed while we waited for its lock.
pub(super) fn apply_to_existing(
    entry: &SandboxEntry,
    host: &Host,
    request: StartRequest,
    lock: &SandboxLock,
) -> Result<Started> {
    ensure!(entry.exists(), "{} was destroyed by another command", entry.name);
    apply(entry, host, request, lock)
}

/// After a failure the sandbox is as it was.
pub(super) fn apply(entry: &SandboxEntry, host: &Host, request: StartRequest, lock: &SandboxLock) -> Result<Started> {
    let (layers, text) = SettingsLayers::edited(entry, request.edit)?;
    let settings = layers.load(host.operator)?;
    let engine = Engine::connect(EngineKind::of(settings.runtime)?)?;
    let sandbox = ComposeSandbox { entry: entry.clone(), engine, operator: host.operator };
    let (compose, volumes) = (Compose::find(engine)?, sandbox.volumes()?);
    let change = PreparedChange::check(&sandbox, host, layers, settings, &request)?;
    let was_running = change.current.is_running();
    if was_running && !request.restarts && change.needs_no_restart(&sandbox)? {
        return apply_live(&sandbox, host, &change, &request, lock);
    }
    if was_running {
        audit_overrides_early(&sandbox, &compose, &change)?;
    }
    sandbox.check_before_restart(&change, request.may_end_programs)?;

    let before = Before { engine: engine.kind, volumes, was_running, checkout: change.layers.checkout.clone() };
    let transaction = Transaction::begin(entry, &before, lock)?;
    let deployment = Deployment { sandbox: &sandbox, host, lock, compose };
    let started = deployment.run(change, request.restarts).and_then(|started| store(entry, &text).map(|()| started));
    let started =
        started.inspect_err(|_| host.operator.notify_on_error(transaction::recover(entry, lock, host.operator)))?;
    transaction.commit()?;
    if request.binary.is_some() {
        image::remove_own(engine, entry.name.as_str(), &[&started.applied.image, &started.applied.helper_image])?;
    }
    Ok(started)
}

fn apply_live(
    sandbox: &ComposeSandbox,
    host: &Host,
    change: &PreparedChange,
    request: &StartRequest,
    lock: &SandboxLock,
) -> Result<Started> {
    let (entry, earlier, services) = (&sandbox.entry, sandbox.applied()?, &change.current.services);
    sandbox.start_helpers(&earlier, services, lock)?;
    sandbox.equip(&earlier, services);
    sandbox.run_entry_point(host, &earlier, services);
    let edit = |settings: &mut Settings| (request.edit)(settings);
    let take_on = || {
        sandbox.take_on_settings(host, lock)?;
        // A preset may stand for other hosts by now.
        earlier.proxy.as_ref().map_or(Ok(false), |_| palisade_sandbox::runtime::Allowlist::reload(sandbox, host, lock))
    };
    settings::try_change(&entry.settings_file(), edit, take_on)?;
    let egress = earlier.proxy.map(|_| entry.proxy_dirs().read()).transpose()?;
    Ok(Started { applied: sandbox.applied()?, egress })
}

/// So that a mistake in an override stops nothing. The audit that counts is made on the new project.
fn audit_overrides_early(sandbox: &ComposeSandbox, compose: &Compose, change: &PreparedChange) -> Result<()> {
    let has_proxy = change.network.egress.is_some();
    let Some(earlier) = change.current.applied.as_ref().filter(|it| it.proxy.is_some() == has_proxy) else {
        return Ok(());
    };
    overrides::audit(sandbox, compose, &change.paths.overrides, &earlier.writable, &change.settings.acknowledge)
        .map(drop)
}

fn store(entry: &SandboxEntry, settings: &str) -> Result<()> {
    let is_stored = fs::read_to_string(entry.settings_file()).is_ok_and(|stored| stored == settings);
    if is_stored { Ok(()) } else { disk::write(&entry.settings_file(), settings.as_bytes(), 0o644) }
}

/// Starts the sandbox unless it runs. Returns whether it did.
pub(super) fn ensure_running(sandbox: &ComposeSandbox, host: &Host) -> Result<bool> {
    let lock = transaction::lock(sandbox)?;
    unseen::show(&sandbox.entry, host.operator, true);
    let status = sandbox.known_status()?;
    if status != Status::Ready {
        ensure!(status != Status::Paused, "{0} is paused; to resume it: palisade resume {0}", sandbox.entry.name);
        if status == Status::Failed && sandbox.has_lost_broker(&sandbox.applied()?) {
            // A new one could not take over the processes or the views of the last.
            host.operator.notify(format_args!(
                "{} has lost its broker (the process that journals its writes), so it starts anew",
                sandbox.entry.name
            ));
        }
        // If it turns out to run after all, its programs are not ours to end.
        let request = StartRequest { may_end_programs: status == Status::Failed, ..StartRequest::start() };
        return apply_to_existing(&sandbox.entry, host, request, &lock).map(|_| true);
    }
    let (applied, services) = (sandbox.applied()?, sandbox.services()?);
    sandbox.start_helpers(&applied, &services, &lock)?;
    sandbox.equip(&applied, &services);
    sandbox.run_entry_point(host, &applied, &services);
    // They may have been edited by hand, which no process of ours was there to see.
    host.operator.notify_on_error(sandbox.take_on_settings(host, &lock));
    drop(lock);
    if applied.predates_journal() {
        let name = &sandbox.entry.name;
        host.operator.notify(format_args!(
            "an earlier version started {name}, so it has no journal, and hooks or settings that it adds to the \
             checkout are no longer removed; to fix that: palisade restart {name}"
        ));
    }
    check_masks(sandbox, &applied, host).map(|()| false)
}

/// A new file without a mask is a notice. One that has lost its mask, as it can where there is no broker, is an error.
fn check_masks(sandbox: &ComposeSandbox, applied: &Applied, host: &Host) -> Result<()> {
    let uncovered = checkout::uncovered(sandbox.engine, &sandbox.entry, applied, host);
    let Some(problem) = uncovered.unwrap_or_else(|error| Some(format!("{error:#}"))) else { return Ok(()) };
    let problem = format!("{problem}; to fix that: palisade restart {}", sandbox.entry.name);
    ensure!(
        applied.has_broker() || !applied.checkout.iter().flat_map(|it| &it.masks).any(MaskedInode::is_replaced),
        problem
    );
    host.operator.notify(problem);
    Ok(())
}
