//! Tells a Compose sandbox's proxy what to allow.

use anyhow::{Context, Result};
use palisade_system::state::StateHome;

use super::sandbox::status_of;
use super::{Applied, Sandbox};
use crate::containers::compose::services::{ADMIN, PROXY};
use crate::containers::proxy_image;
use crate::sandboxes::credentials::ProxyCredentials;
use crate::sandboxes::{SandboxLock, SettingsLayers, Status, reach};

impl Sandbox {
    pub(crate) fn require_proxy(&self) -> Result<Applied> {
        let (applied, name) = (self.applied()?, &self.entry.name);
        let kind = self.engine.kind;
        anyhow::ensure!(
            applied.proxy.is_some(),
            "{name} has open egress, and so no proxy; to give it one: palisade sandbox install {kind} --name {name} --egress allowlist"
        );
        Ok(applied)
    }

    /// Brings the lists in line with the settings. Tells whether a running proxy has taken them on.
    pub(crate) fn reload_lists(&self, state: &StateHome, lock: &SandboxLock) -> Result<bool> {
        let (mut applied, layers) = (self.require_proxy()?, SettingsLayers::of(&self.entry)?);
        let image = Some((self.engine, applied.image_id.as_str()));
        let (holder, stored) = (ProxyCredentials::sandbox(&self.entry, state, lock), layers.load_operators()?.access);
        reach::reload(&holder, stored, &applied.additions, image, layers.checkout.as_deref())?;
        applied.store_reloaded(&self.entry, &layers.load_trusted()?)?;
        self.tell_proxy()
    }

    /// It would notice by itself, but only after a moment.
    pub(super) fn tell_proxy(&self) -> Result<bool> {
        let services = self.services()?;
        let proxy = services.iter().find(|(service, it)| service == PROXY && status_of(Some(it)) == Status::Ready);
        let Some(id) = proxy.and_then(|(_, it)| it["Id"].as_str()) else { return Ok(false) };
        let told = self.engine.output(&["exec", id, proxy_image::BINARY, "proxy", "reload", "--admin", ADMIN]);
        told.map(|_| true).context("the proxy did not take the new list")
    }
}
