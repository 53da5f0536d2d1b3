//! Turns settings into what the containers are made from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use palisade_policies::settings::Settings;

use crate::agents::{PINNED_EMPTY, SANDBOX_ENVIRONMENT};
use crate::containers::files::Files;
use crate::containers::{HOME, Kind, ssh};
use crate::host::SANDBOX_VARIABLE;
use crate::plan::egress::Egress;
use crate::plan::managed::{self, PROGRAM};
use crate::plan::shared::Shared;
use crate::plan::tool_settings;

pub(super) type Environment = BTreeMap<String, String>;

/// What any container behind guard and proxy is given. `proxy` is where it finds that, if it has one.
pub(super) fn guarded_environment(kind: Kind, proxy: Option<((&str, u16), &Egress)>) -> Result<Environment> {
    let mut environment: Environment =
        SANDBOX_ENVIRONMENT.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    environment.insert(SANDBOX_VARIABLE.into(), kind.to_string());
    if let Some(((host, port), egress)) = proxy {
        let clients = palisade_proxy::client_environment(&host.parse()?, port, PROGRAM);
        environment.extend(clients.into_iter().map(|(name, value)| (name.into(), value)));
        environment.extend(egress.environment.clone());
    }
    Ok(environment)
}

/// Adds what a sandbox of our own making has beside that. `search_path` is the image's.
pub(super) fn furnish(environment: &mut Environment, name: &str, settings: &Settings, search_path: &str) -> Result<()> {
    let own_programs = Path::new(PROGRAM).parent().unwrap_or(Path::new("/")).display();
    // In the home, so that what the user installs is kept.
    let prefix = format!("{HOME}/.local");
    environment.extend(
        [
            ("HOME", HOME),
            ("USER", crate::containers::USER_NAME),
            ("SANDBOX_NAME", name),
            ("PATH", &format!("{own_programs}:{prefix}/bin:{search_path}")),
            ("NPM_CONFIG_PREFIX", &prefix),
            ("GIT_CONFIG_SYSTEM", tool_settings::GIT_CONFIG),
        ]
        .map(|(name, value)| (name.into(), value.into())),
    );
    if let Some(zone) = settings.timezone.as_ref().filter(|zone| !zone.is_empty()) {
        ensure!(
            zone.chars().all(|c| c.is_ascii_alphanumeric() || "/_+-:,.<>".contains(c)),
            "timezone: write a name such as Europe/Oslo"
        );
        environment.insert("TZ".into(), zone.clone());
    }
    Ok(())
}

pub(super) fn add_files(
    files: &mut Files,
    settings: &Settings,
    environment: &Environment,
    workspace: &Path,
    shared: Shared,
) -> Result<()> {
    shared.mounts.into_iter().for_each(|mount| files.add_planned(mount));
    let profile = tool_settings::profile(environment.get("PATH").map_or("", String::as_str));
    let generated = (managed::files(&settings.guard, workspace)?.into_iter())
        .chain(ssh::files(&settings.access, environment)?)
        .chain(PINNED_EMPTY.map(|file| (Path::new(HOME).join(file), String::new())))
        .chain([(PathBuf::from(tool_settings::PROFILE), profile)]);
    generated.for_each(|(target, content)| files.add(target, content));
    Ok(())
}
