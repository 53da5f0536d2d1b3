//! What a container may reach, at its start and after a reload.

use std::path::Path;

use anyhow::{Result, ensure};
use palisade_access::egress::{CheckoutAdditions, Egress};
use palisade_access::presets::preset;
use palisade_agents::launch::Agent;
use palisade_policies::hosts::Entry;
use palisade_policies::settings::AccessSettings;
use palisade_system::operator::Operator;
use palisade_system::state::StateHome;

use super::credentials::ProxyCredentials;

/// Asks a sandbox's image which mirrors its apt uses.
pub type AptMirrors<'a> = &'a dyn Fn() -> Result<Vec<Entry>>;

/// Without `apt`, `@apt` stands for this machine's mirrors.
pub fn resolve(
    access: &AccessSettings,
    apt: Option<AptMirrors>,
    lock_files: Vec<Entry>,
    checkout: Option<&Path>,
    state: &StateHome,
    operator: Operator,
) -> Result<Egress> {
    let mut access = access.clone();
    apt.map_or(Ok(()), |apt| expand_apt(&mut access, apt, operator))?;
    let defaults = Agent::ALL.iter().filter_map(|agent| agent.hosts()).chain(preset("npm")).chain(lock_files).collect();
    let egress = Egress::resolve(&access, defaults, state, &Vec::from_iter(checkout.map(Path::to_owned)), operator)?;
    egress.policy()?;
    Ok(egress)
}

fn expand_apt(access: &mut AccessSettings, apt: AptMirrors, operator: Operator) -> Result<()> {
    let is_apt = |entry: &_| preset("apt").as_ref() == Some(entry);
    if !access.egress_allow.iter().chain(&access.egress_deny).any(is_apt) {
        return Ok(());
    }
    let mirrors = match apt() {
        Ok(mirrors) => mirrors,
        Err(error) if access.egress_deny.iter().any(is_apt) => {
            return Err(error.context("access.egressDeny cannot be applied: @apt"));
        }
        Err(error) => {
            operator.notify(format_args!("@apt: {error:#}"));
            Vec::new()
        }
    };
    for list in [&mut access.egress_allow, &mut access.egress_deny].into_iter().filter(|list| list.iter().any(is_apt)) {
        list.retain(|entry| !is_apt(entry));
        list.extend(mirrors.clone());
    }
    Ok(())
}

/// Writes the lists anew from the operator's `stored` settings, and from the checkout as it was at the start.
pub fn reload(
    credentials: &ProxyCredentials,
    stored: AccessSettings,
    additions: &CheckoutAdditions,
    apt: Option<AptMirrors>,
    checkout: Option<&Path>,
) -> Result<()> {
    let mut access = credentials.reload(stored)?;
    additions.settings.add_to(&mut access);
    let egress =
        resolve(&access, apt, additions.lock_files.clone(), checkout, credentials.state, credentials.operator)?;
    ensure!(
        !egress.limits_requests() || credentials.proxy_dirs.intercepted().serves_scopes(),
        "the sandbox's proxy was started without the limits of the default list; {}",
        credentials.how_to_restart()
    );
    credentials.proxy_dirs.write(&egress)
}
