//! Tells a Compose sandbox's proxy what to allow.

use anyhow::{Context, Result};
use palisade_policies::hosts::Entry;
use palisade_sandbox::long_lived::credentials::ProxyCredentials;
use palisade_sandbox::long_lived::{SandboxLock, SettingsLayers, Status, egress};
use palisade_sandbox::runtime::Allowlist;
use palisade_system::host::Host;
use palisade_system::sandbox_paths;

use super::applied::Applied;
use super::sandbox::{ComposeSandbox, status_of};
use crate::compose::services::{ADMIN, PROXY};
use crate::image;

impl ComposeSandbox {
    pub(crate) fn require_proxy(&self) -> Result<Applied> {
        let (applied, name) = (self.applied()?, &self.entry.name);
        let kind = self.engine.kind;
        anyhow::ensure!(
            applied.proxy.is_some(),
            "{name} has open egress, and so no proxy; to give it one: palisade sandbox install {kind} --name {name} --egress allowlist"
        );
        Ok(applied)
    }

    /// It would notice by itself, but only after a moment.
    pub(super) fn signal_reload(&self) -> Result<bool> {
        Ok(self.ask_proxy("reload").context("the proxy did not accept the new allowlist")?.is_some())
    }

    /// `None` if it does not run.
    fn ask_proxy(&self, verb: &str) -> Result<Option<String>> {
        let services = self.services()?;
        let proxy = services.iter().find(|(service, it)| service == PROXY && status_of(Some(it)) == Status::Ready);
        let Some(id) = proxy.and_then(|(_, it)| it["Id"].as_str()) else { return Ok(None) };
        let ask = || self.engine.output(&["exec", id, sandbox_paths::HELPER_PROGRAM, "proxy", verb, "--admin", ADMIN]);
        // One that has just been started again does not listen yet.
        let is_early =
            |answer: &Result<String>| answer.as_ref().is_err_and(|it| it.to_string().contains("no proxy answers"));
        std::iter::repeat_with(ask).take(20).find(|answer| !is_early(answer)).unwrap_or_else(ask).map(Some)
    }
}

impl Allowlist for ComposeSandbox {
    fn reload(&self, host: &Host, lock: &SandboxLock) -> Result<bool> {
        let (mut applied, layers) = (self.require_proxy()?, SettingsLayers::of(&self.entry)?);
        let apt = || image::apt_mirrors(self.engine, &applied.image_id);
        let credentials = ProxyCredentials::sandbox(&self.entry, &host.state, self.operator, lock);
        let stored = layers.load_operators()?.access;
        egress::reload(&credentials, stored, &applied.additions, Some(&apt), layers.checkout.as_deref())?;
        applied.store_reloaded(&self.entry, &layers.load_trusted()?)?;
        self.signal_reload()
    }

    /// The next shell may send a new secret at once, and the proxy has to know it by then.
    fn send_credentials(&self, _: &SandboxLock) -> Result<()> {
        self.signal_reload().map(drop)
    }

    fn metrics(&self) -> Result<String> {
        let name = &self.entry.name;
        self.ask_proxy("metrics")?
            .with_context(|| format!("the proxy of {name} is down; start it: palisade start {name}"))
    }

    fn apt_mirrors(&self) -> Option<Vec<Entry>> {
        Some(self.applied().and_then(|applied| image::apt_mirrors(self.engine, &applied.image)).unwrap_or_default())
    }
}
