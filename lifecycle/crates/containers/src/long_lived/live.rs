//! The changes that a running sandbox takes on without ending anything: its lists, credentials, rules and ports.

use anyhow::{Context, Result, bail};
use palisade_access::credentials::{Credentials, named_keys};
use palisade_agents::login::Loans;
use palisade_journal::held::git_config::add_entry;
use palisade_policies::settings::{AccessSettings, Settings};
use palisade_sandbox::long_lived::credentials::ProxyCredentials;
use palisade_sandbox::long_lived::digests::{digest, is_binding, is_port, is_reloaded};
use palisade_sandbox::long_lived::{SandboxLock, SettingsLayers, egress};
use palisade_sandbox::runtime::Allowlist;
use palisade_sandbox::spec::{GIT_CONFIG, Ports};
use palisade_system::disk::write_if_changed;
use palisade_system::host::Host;
use serde::{Deserialize, Serialize};

use super::applied::Applied;
use super::ports::{PortPlan, SharedFolders};
use super::preflight;
use super::sandbox::ComposeSandbox;
use crate::files::Files;
use crate::image;

/// What a sandbox has been given for its credentials. None of it is secret.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Bound {
    /// The placeholders. Each shell gets them, since the container has only those of its start.
    pub(super) variables: Vec<(String, String)>,
    /// Their part of git's settings.
    git: String,
    /// A digest of the bindings and rules that come from the checkout's own file.
    of_checkout: String,
    /// The agents' key variables that are unbound while they have a login, which such a key would take the place of.
    #[serde(default)]
    beside_logins: Vec<String>,
}

impl Bound {
    pub(super) fn of(credentials: &Credentials, loans: &Loans, layers: &SettingsLayers) -> Result<Self> {
        let mut git = String::new();
        credentials.git_settings().iter().for_each(|(key, value)| add_entry(&mut git, key, value));
        let variables = credentials.environment();
        let keys = loans.followed().into_iter().flat_map(|login| login.agent.key_variables().to_vec());
        let beside_logins =
            keys.filter(|key| variables.iter().all(|(name, _)| name != key)).map(String::from).collect();
        Ok(Self { variables, git, of_checkout: checkouts_part(layers)?, beside_logins })
    }

    fn can_follow(&self, layers: &SettingsLayers) -> Result<bool> {
        let keys = named_keys(&layers.load_trusted()?.access)?;
        let ends_login = keys.iter().any(|key| self.beside_logins.iter().any(|it| it == key.as_str()));
        Ok(!ends_login && checkouts_part(layers)? == self.of_checkout)
    }
}

fn checkouts_part(layers: &SettingsLayers) -> Result<String> {
    let (mut all, own) = (layers.load_trusted()?.access, layers.load_operators()?.access);
    all.credentials.retain(|binding| !own.credentials.contains(binding));
    all.request_allow.retain(|rule| !own.request_allow.contains(rule));
    all.request_deny.retain(|rule| !own.request_deny.contains(rule));
    Ok(digest(serde_json::to_vec(&(all.credentials, all.request_allow, all.request_deny))?))
}

impl Applied {
    /// Whether the running sandbox can take on what `layers` say of `field`.
    pub(super) fn can_take_on(&self, field: &str, layers: &SettingsLayers) -> bool {
        let can_rebind = |bound: &Bound| bound.can_follow(layers).unwrap_or(false);
        let can_relay = |plan: &PortPlan| {
            // A mistake in them is reported when they are applied.
            let ports = layers.load_trusted().and_then(|settings| Ports::resolve(&settings.access, None));
            ports.ok().is_none_or(|ports| PortPlan::of(&ports, self.ssh_port).fixed == plan.fixed)
        };
        is_reloaded(field) && self.proxy.is_some()
            || is_binding(field) && self.bound.as_ref().is_some_and(can_rebind)
            || is_port(field) && self.ports.as_ref().is_some_and(can_relay)
    }
}

impl ComposeSandbox {
    /// Applies those of its stored settings that need no restart. It has to be running.
    pub(super) fn take_on_settings(&self, host: &Host, lock: &SandboxLock) -> Result<()> {
        let (mut applied, layers) = (self.applied()?, SettingsLayers::of(&self.entry)?);
        let settings = layers.load_trusted()?;
        let mut edited = applied.changes_in(&settings)?;
        edited.retain(|field| applied.can_take_on(field, &layers));
        let [has_lists, has_bindings, has_ports] =
            [is_reloaded, is_binding, is_port].map(|is_kind| edited.iter().any(|field| is_kind(field)));
        let held = Vec::from_iter(applied.published.clone());
        let ports = has_ports.then(|| preflight::ports(&settings.access, &held, host)).transpose();
        // A port that is in use must not hold up a rule that tightens, nor a missing secret a deny entry.
        let rebound = if has_bindings { self.rebind(&mut applied, &layers, &settings, host, lock) } else { Ok(()) };
        if has_lists || has_bindings && rebound.is_ok() {
            self.reload(host, lock)?;
        }
        if let Some(ports) = ports? {
            let (mut applied, plan) = (self.applied()?, PortPlan::of(&ports, applied.ssh_port));
            applied.set_ports(&ports, Some(plan.clone()));
            applied.store_taken_on(&self.entry, &settings, is_port, |_| false)?;
            self.ensure_supervisor()?;
            self.operator.notify_on_error(SharedFolders::of(&self.entry).put_in_force(&plan));
        }
        rebound
    }

    /// Its logins stay as they are, since those have a container and files in the home.
    fn rebind(
        &self,
        applied: &mut Applied,
        layers: &SettingsLayers,
        settings: &Settings,
        host: &Host,
        lock: &SandboxLock,
    ) -> Result<()> {
        let (checkout, dirs) = (applied.checkout.as_ref().map(|it| it.root.as_path()), self.entry.proxy_dirs());
        let mut access = layers.load_operators()?.access;
        applied.additions.settings.add_to(&mut access);
        let AccessSettings { credentials, request_allow, request_deny, .. } = settings.access.clone();
        (access.credentials, access.request_allow, access.request_deny) = (credentials, request_allow, request_deny);
        let (apt, lock_files) = (|| image::apt_mirrors(self.engine, &applied.image_id), &applied.additions.lock_files);
        let egress = egress::resolve(&access, Some(&apt), lock_files.clone(), checkout, &host.state, self.operator)?;
        let (loans, keys) = self.loans(&access, Some(&egress), host)?;

        // Its proxy goes on opening TLS after the last binding has gone.
        let mut access = settings.access.clone();
        access.egress_defaults = Some(true);
        let credentials = ProxyCredentials::sandbox(&self.entry, &host.state, self.operator, lock)
            .resolve_with_logins(&access, checkout, &applied.writable, &loans, keys)?
            .context("the sandbox's credentials cannot be changed while it runs")?;
        let (named, placeholders) = (named_keys(&access)?, credentials.environment());
        let mut unbound = dirs.intercepted().keys()?;
        unbound.retain(|key| !named.contains(key) && placeholders.iter().all(|(name, _)| name != key.as_str()));
        if let Some(key) = unbound.iter().find(|key| access.env.iter().any(|name| name == key.as_str())) {
            bail!(
                "{key} stays bound to its hosts, since a shell would otherwise get its real value; first remove it \
                 from access.env"
            );
        }
        // Its start may have had them there. This is stored first, since the binding is what withholds them till then.
        applied.passed_variables.retain(|name| unbound.iter().all(|key| key.as_str() != name));
        applied.store_taken_on(&self.entry, settings, |_| false, |_| false)?;
        dirs.intercepted().rebind(&credentials)?;
        dirs.write(&egress)?;
        self.operator.notify_each(credentials.notices(&egress));

        let (bound, file) =
            (Bound::of(&credentials, &loans, layers)?, Files::source_in(&self.entry.generated(), GIT_CONFIG.as_ref()));
        let earlier = applied.bound.as_ref().map_or("", |earlier| &earlier.git);
        write_if_changed(&file, &(fs_err::read_to_string(&file)?.replacen(earlier, "", 1) + &bound.git))?;
        applied.bound = Some(bound);
        applied.store_taken_on(&self.entry, settings, is_binding, |file| {
            file.starts_with("lists/") || file.ends_with(GIT_CONFIG)
        })?;
        // It goes by the request rules too.
        self.lend_keys()
    }
}
