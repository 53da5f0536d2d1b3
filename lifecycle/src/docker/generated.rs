//! Writes the files of a registry entry that its containers are made from.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail};
use palisade_policies::hosts::parse_authority;
use palisade_policies::settings::{AccessSettings, Settings};

use super::compose::{Description, LIST_FILE};
use super::{HOME, PROXY_PORT, PROXY_SERVICE, Sandbox};
use crate::agents::{Agent, PINNED_EMPTY, SANDBOX_ENVIRONMENT};
use crate::hook::records::{self, Records};
use crate::host::SANDBOX_VARIABLE;
use crate::plan::egress::{Egress, is_loopback, preset};
use crate::plan::managed::{self, PROGRAM};
use crate::state::{self, StateHome};

/// A setting that held natively and was ignored here would be worse than an error.
pub(super) fn refuse_unsupported(access: &AccessSettings) -> Result<()> {
    let given = [
        ("expose", access.expose.len()),
        ("write", access.write.len()),
        ("env", access.env.len()),
        ("publish", access.publish.len()),
        ("hostPorts", access.host_ports.len()),
    ];
    match given.iter().find(|(_, count)| *count > 0) {
        Some((field, _)) => {
            bail!("the docker runtime cannot honour access.{field}; remove that setting, or use `palisade run`")
        }
        None => Ok(()),
    }
}

pub(super) struct Images<'a> {
    pub(super) sandbox: &'a str,
    pub(super) proxy: &'a str,
}

/// Gives the hosts that are allowed.
pub(super) fn write(
    sandbox: &Sandbox,
    settings: &Settings,
    images: &Images,
    binary: &Path,
    state: &StateHome,
) -> Result<Egress> {
    let generated = sandbox.generated();
    let defaults = Agent::ALL.iter().filter_map(|agent| agent.hosts()).chain(preset("npm")).collect();
    let egress = Egress::resolve(&settings.access, defaults, state, &[])?;
    egress.policy()?;
    let name = sandbox.entry.name.to_string();
    let proxy_options = proxy_options(&name, &egress)?;
    let mut files = managed::files(&settings.guard, Path::new(HOME))?;
    files.extend(PINNED_EMPTY.map(|file| (Path::new(HOME).join(file), String::new())));

    let records = Records::of(&sandbox.entry.folder, "sandbox");
    let (lists, program) = (generated.join("lists"), generated.join("bin/palisade"));
    let grants_point = generated.join(records::managed_grants().strip_prefix("/")?);
    for folder in [&lists, &generated.join("bin"), &records.folder, &records.grants, &grants_point] {
        state::shared_directory(folder)?;
    }
    let [user, group] = super::user();
    std::os::unix::fs::lchown(&records.folder, Some(user), Some(group))
        .context("cannot hand over the guard's folder")?;
    state::copy_program(binary, &program)?;
    let mut read_only = vec![
        (generated.join("bin"), Path::new(PROGRAM).parent().context("the program has no folder")?.to_owned()),
        (program, "/usr/local/bin/palisade".into()),
        (records.grants, records::managed_grants()),
    ];
    let mut targets = BTreeSet::new();
    for (target, content) in files {
        let source = generated.join(target.strip_prefix("/")?);
        source.parent().map_or(Ok(()), state::shared_directory)?;
        state::write(&source, content.as_bytes(), 0o644)?;
        // A whole folder of /etc, so that a file that is replaced there shows at once.
        targets.insert(if target.starts_with("/etc") { target.components().take(3).collect() } else { target });
    }
    for target in targets {
        read_only.push((generated.join(target.strip_prefix("/")?), target));
    }
    state::write(&lists.join(LIST_FILE), egress.list.to_string().as_bytes(), 0o644)?;

    let fixed = [("HOME", HOME), (SANDBOX_VARIABLE, "docker")].into_iter().chain(SANDBOX_ENVIRONMENT);
    let environment = (fixed.map(|(name, value)| (name, value.to_owned())))
        .chain(palisade_proxy::client_environment(&PROXY_SERVICE.parse()?, PROXY_PORT, PROGRAM))
        .map(|(name, value)| (name.to_owned(), value))
        .chain(egress.environment.clone());
    let description = Description {
        name: &name,
        owner: &sandbox.entry.folder,
        image: images.sandbox,
        user: &format!("{user}:{group}"),
        guard_records: &records.folder,
        environment: environment.collect(),
        read_only,
        proxy_image: images.proxy,
        proxy_lists: &lists,
        proxy_options,
    };
    state::write(&sandbox.compose_file(), description.render().as_bytes(), 0o644)?;
    Ok(egress)
}

fn proxy_options(name: &str, egress: &Egress) -> Result<Vec<String>> {
    let reinstall = format!("palisade sandbox install docker --name {name}");
    let mut options =
        vec![format!("--allow-hint={reinstall} --allow"), format!("--address-hint={reinstall} --allow-address")];
    options.extend(egress.addresses.iter().map(|range| format!("--allow-address={range}")));
    let Some(parent) = egress.parent()? else { return Ok(options) };
    if parent.has_credentials() {
        bail!("your proxy variables hold a password, which would show in `docker inspect`; use `palisade run`");
    }
    if is_loopback(&parse_authority(&parent.to_string())?.0) {
        bail!(
            "your proxy variables name {parent}, and a container cannot reach this machine's loopback; \
             set HTTPS_PROXY to an address that it can reach, or use `palisade run`"
        );
    }
    options.push(format!("--parent=http://{parent}"));
    options.extend(parent.exceptions().into_iter().flatten().map(|entry| format!("--parent-except={entry}")));
    Ok(options)
}
