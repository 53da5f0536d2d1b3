//! What a container may reach, at its start and after a reload.

use std::path::Path;

use anyhow::Result;
use palisade_access::egress::{CheckoutAdditions, Egress};
use palisade_access::presets::preset;
use palisade_agents::launch::Agent;
use palisade_policies::hosts::Entry;
use palisade_policies::settings::{AccessSettings, EgressMode};
use palisade_system::state::StateHome;
use palisade_system::terminal;

use super::credentials::ProxyCredentials;
use crate::containers::{Engine, image};
use crate::terminal::OPERATOR;

/// `@apt` is what `image` uses, where there is one to ask.
pub(crate) fn resolve(
    access: &AccessSettings,
    image: Option<(Engine, &str)>,
    lock_files: Vec<Entry>,
    checkout: Option<&Path>,
    state: &StateHome,
) -> Result<Egress> {
    let mut access = access.clone();
    let is_apt = |entry: &_| preset("apt").as_ref() == Some(entry);
    if let Some((engine, image)) = image.filter(|_| access.egress_allow.iter().chain(&access.egress_deny).any(is_apt)) {
        let mirrors = match image::apt_mirrors(engine, image) {
            Err(error) if access.egress_deny.iter().any(is_apt) => {
                return Err(error.context("access.egressDeny cannot be applied: @apt"));
            }
            Err(error) => {
                terminal::say(format_args!("@apt: {error:#}"));
                Vec::new()
            }
            Ok(mirrors) => mirrors,
        };
        for list in
            [&mut access.egress_allow, &mut access.egress_deny].into_iter().filter(|list| list.iter().any(is_apt))
        {
            list.retain(|entry| !is_apt(entry));
            list.extend(mirrors.clone());
        }
    }
    let defaults = Agent::ALL.iter().filter_map(|agent| agent.hosts()).chain(preset("npm")).chain(lock_files).collect();
    let egress = Egress::resolve(&access, defaults, state, &Vec::from_iter(checkout.map(Path::to_owned)), OPERATOR)?;
    egress.policy()?;
    Ok(egress)
}

/// Writes the lists anew from the operator's `stored` settings, and from the checkout as it was at the start.
pub(crate) fn reload(
    holder: &ProxyCredentials,
    stored: AccessSettings,
    additions: &CheckoutAdditions,
    image: Option<(Engine, &str)>,
    checkout: Option<&Path>,
) -> Result<()> {
    let mut access = holder.reload(stored)?;
    additions.settings.add_to(&mut access);
    holder.proxy_dirs.write(&resolve(&access, image, additions.lock_files.clone(), checkout, holder.state)?)
}

/// The fields that are set and open a way past the proxy, or to something of this machine.
pub(crate) fn openings(access: &AccessSettings) -> Vec<&'static str> {
    let fields = [
        ("access.egress", access.egress == Some(EgressMode::Open)),
        ("access.expose", !access.expose.is_empty()),
        ("access.write", !access.write.is_empty()),
        ("access.env", !access.env.is_empty()),
        ("access.publish", !access.publish.is_empty()),
        ("access.hostPorts", !access.host_ports.is_empty()),
        ("access.ssh", access.ssh == Some(true)),
        ("access.dockerSocket", access.docker_socket == Some(true)),
    ];
    fields.into_iter().filter(|(_, is_set)| *is_set).map(|(field, _)| field).collect()
}
