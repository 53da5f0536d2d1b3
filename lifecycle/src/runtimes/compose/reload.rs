//! Tells a Compose sandbox's proxy what to allow.

use anyhow::{Context, Result, bail};
use palisade_policies::hosts::{Entry, parse_authority};
use palisade_policies::settings::AccessSettings;
use serde::{Deserialize, Serialize};

use super::{Applied, Sandbox};
use crate::containers::compose::services::{ADMIN, PROXY};
use crate::containers::{Kind, proxy_image};
use crate::egress::station::INTERCEPTED_FOLDER;
use crate::egress::{Egress, Given};
use crate::presets;
use crate::presets::url::may_mean_this_machine;
use crate::sandboxes::credentials::Holder;
use crate::sandboxes::reach;
use crate::sandboxes::{Layers, Status, Turn};
use crate::state::StateHome;

/// What the checkout added to the lists at the start. A reload goes by this, since the agent writes the checkout.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Additions {
    pub(crate) lock_files: Vec<Entry>,
    settings: Given,
}

impl Additions {
    pub(super) fn of(layers: &Layers, in_force: &AccessSettings) -> Result<Self> {
        Ok(Self {
            lock_files: layers.checkout.as_deref().map(presets::for_lock_files).unwrap_or_default(),
            settings: Given::beyond(&layers.load_operators()?.access, in_force),
        })
    }
}

/// `place` is the flag that takes `palisade egress` to this proxy.
pub(crate) fn proxy_options(kind: Kind, place: &str, egress: &Egress, intercepts: bool) -> Result<Vec<String>> {
    let allow = format!("palisade egress allow {place}");
    let mut options = vec![format!("--allow-hint={allow}"), format!("--address-hint={allow} --address")];
    options.extend(intercepts.then(|| format!("--intercept=/lists/{INTERCEPTED_FOLDER}")));
    let Some(parent) = egress.parent()? else { return Ok(options) };
    if parent.has_credentials() {
        bail!("your proxy variables hold a password, which would show in `{kind} inspect`; use `palisade run`");
    }
    if kind == Kind::Docker && may_mean_this_machine(&parse_authority(&parent.to_string())?.0) {
        bail!(
            "your proxy variables name {parent}, and a container cannot reach this machine's loopback; \
             set HTTPS_PROXY to an address that it can reach, or use `palisade run`"
        );
    }
    options.push(format!("--parent=http://{parent}"));
    options.extend(parent.exceptions().into_iter().flatten().map(|entry| format!("--parent-except={entry}")));
    Ok(options)
}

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
    pub(crate) fn reload_lists(&self, state: &StateHome, turn: &Turn) -> Result<bool> {
        let (mut applied, layers) = (self.require_proxy()?, Layers::of(&self.entry)?);
        let image = Some((self.engine, applied.image_id.as_str()));
        let mut access = Holder::sandbox(&self.entry, state, turn).reload(layers.load_operators()?.access)?;
        applied.additions.settings.add_to(&mut access);
        let lock_files = applied.additions.lock_files.clone();
        self.entry.station().write(&reach::resolve(&access, image, lock_files, layers.checkout.as_deref(), state)?)?;
        applied.store_reloaded(&self.entry, &layers.load_trusted()?)?;
        self.tell_proxy()
    }

    /// It would notice by itself, but only after a moment.
    pub(crate) fn tell_proxy(&self) -> Result<bool> {
        let services = self.services()?;
        let proxy = services.iter().find(|(service, it)| service == PROXY && Status::of(Some(it)) == Status::Ready);
        let Some(id) = proxy.and_then(|(_, it)| it["Id"].as_str()) else { return Ok(false) };
        let told = self.engine.output(&["exec", id, proxy_image::BINARY, "proxy", "reload", "--admin", ADMIN]);
        told.map(|_| true).context("the proxy did not take the new list")
    }
}
