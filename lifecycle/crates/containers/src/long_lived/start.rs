//! Starts a sandbox's containers from its generated files: the new ones, or after a failure the earlier ones.

use std::fs;

use anyhow::{Result, bail};
use palisade_access::secrets::Secret;
use palisade_access::secrets::Store;
use palisade_policies::settings::Settings;
use palisade_process::Process;
use palisade_sandbox::long_lived::variables::SSH_PASSWORD_SECRET;
use palisade_sandbox::long_lived::{SandboxLock, SettingsLayers, Status};
use palisade_sandbox::relay::Address;
use palisade_system::crypto;
use palisade_system::disk::write_if_changed;
use palisade_system::host::Host;
use serde_json::Value;

use super::applied::{Applied, CheckoutWrites};
use super::journal::CheckoutJournal;
use super::sandbox::{ComposeSandbox, status_of};
use super::{checkout, overrides};
use crate::compose::services::{SANDBOX, proxy_socket};
use crate::compose::{Compose, subnets};
use crate::inside::{PREPARE_VERB, Preparation};
use crate::{Engine, EngineKind, image, root};

pub(super) fn main_container(services: &[(String, Value)]) -> Option<&Value> {
    services.iter().find(|(service, _)| service == SANDBOX).map(|(_, container)| container)
}

pub(super) fn is_running(services: &[(String, Value)]) -> bool {
    status_of(main_container(services)) == Status::Ready
}

/// Starts the containers as the generated files describe them, waits until they are ready, and stores the record.
pub(super) fn start(
    sandbox: &ComposeSandbox,
    host: &Host,
    compose: &Compose,
    applied: &mut Applied,
    settings: &Settings,
    anew: bool,
    lock: &SandboxLock,
) -> Result<Vec<(String, Value)>> {
    let up =
        Vec::from_iter(["up", "--detach", "--remove-orphans"].into_iter().chain(anew.then_some("--force-recreate")));
    let begin = |journal: CheckoutJournal| journal.begin(applied.writes(), settings);
    let journal = CheckoutJournal::of(host, &sandbox.entry, applied)?.map_or(Ok(None), begin)?;
    let mut tries = 1..5;
    while let Err(error) = compose.change(&sandbox.selection(&applied.overrides), &up, &lock.0) {
        if !subnets::was_taken(&error) || tries.next().is_none() {
            return Err(error);
        }
        sandbox.write_compose_file(serde_json::from_slice(&fs::read(sandbox.compose_file())?)?)?;
    }
    if let (Some(journal), Some(CheckoutWrites::Brokered { masks, .. })) = (journal, applied.writes()) {
        sandbox.start_broker(applied, &journal, masks)?;
    }
    let proxy = applied.proxy.clone().map(|address| ("the proxy".to_owned(), address));
    // There the sandbox's own relay would answer for a proxy that is not up.
    let socket =
        proxy.clone().filter(|_| sandbox.engine.kind == EngineKind::Podman).map(|(name, _)| (name, proxy_socket()));
    let sshd = applied.ssh_port.map(|port| ("the SSH server".to_owned(), Address::Loopback(port)));
    let preparation = Preparation {
        user: applied.user,
        host_is_linux: sandbox.engine.shares_our_kernel(),
        runs_sshd: sshd.is_some(),
        password: (sshd.is_some() && applied.takes_password).then(|| password(sandbox)).transpose()?,
        zone: settings.timezone.clone().and_then(|name| Some((name.clone(), palisade_system::timezone::rules(&name)?))),
        awaited: [proxy, socket, sshd].into_iter().flatten().collect(),
    };
    let mut prepare = root::helper_command(sandbox.engine, &applied.container, applied.user)?;
    prepare.args([&applied.helper_image, PREPARE_VERB]);
    let prepared = Process::new(prepare).input(&serde_json::to_vec(&preparation)?).read();
    let services = sandbox.services()?;
    if let Err(error) = prepared {
        bail!("the sandbox did not become ready: {error:#}{}", recent_logs(sandbox.engine, &services));
    }
    applied.store(&sandbox.entry, &services)?;
    sandbox.equip(applied, &services);
    Ok(services)
}

/// What the containers printed last. A failed first install removes them, and their logs.
fn recent_logs(engine: Engine, services: &[(String, Value)]) -> String {
    let of = |(service, container): &(String, Value)| {
        let logs = Process::new(engine.command().ok()?.args(["logs", "--tail=3", container["Id"].as_str()?]))
            .capture()
            .ok()?;
        Some(logs.stderr_text().lines().map(|line| format!("\n  {service}: {line}")).collect::<String>())
    };
    services.iter().filter_map(of).collect()
}

/// A random one is stored if there is none.
fn password(sandbox: &ComposeSandbox) -> Result<String> {
    let (store, key) = (Store::at(&sandbox.entry.folder, sandbox.operator), SSH_PASSWORD_SECRET.parse()?);
    if let Some(password) = store.get(&key)? {
        return Ok(password.expose().into());
    }
    let password = crypto::random_id(32)?;
    store.set(&[(key, Secret::new(password.clone())?)])?;
    Ok(password)
}

/// After the earlier files have been put back: makes the containers follow them.
pub(super) fn roll_back(
    sandbox: &ComposeSandbox,
    host: &Host,
    mut applied: Applied,
    was_running: bool,
    lock: &SandboxLock,
) -> Result<()> {
    let (engine, name) = (sandbox.engine, sandbox.entry.name.as_str());
    if !was_running || applied.checkout.is_some() {
        sandbox.stop_containers()?;
    }
    if was_running {
        checkout::require_unmoved(&applied)?;
        // A pull may have moved the tag.
        if engine.inspect("image", &applied.image)?.is_none_or(|image| image["Id"] != *applied.image_id) {
            let mut project: Value = serde_json::from_slice(&fs::read(sandbox.compose_file())?)?;
            project["services"][SANDBOX]["image"] = applied.image_id.clone().into();
            write_if_changed(&sandbox.compose_file(), &format!("{project:#}\n"))?;
        }
        let compose = Compose::find(engine)?;
        let is_untouched = is_running(&sandbox.services()?) && !applied.was_tampered_with(&sandbox.services()?);
        if !is_untouched {
            // Those files are not ours, and may be what has just been refused.
            let settings = SettingsLayers::of(&sandbox.entry)?.load_trusted()?;
            overrides::audit(sandbox, &compose, &applied.overrides, &applied.writable, &settings.acknowledge)?;
            let services = start(sandbox, host, &compose, &mut applied, &settings, false, lock)?;
            sandbox.run_entry_point(host, &applied, &services);
        }
        sandbox.signal_reload()?;
    }
    image::remove_own(engine, name, &[&applied.image, &applied.helper_image])
}
