//! Turns settings into what the containers are made from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use palisade_access::credentials::Credentials;
use palisade_access::egress::Egress;
use palisade_policies::settings::Settings;
use palisade_project::Project;
use palisade_system::git::Git;
use palisade_system::host::Host;
use palisade_system::sandbox_paths::{HOME, PINNED_EMPTY, PROGRAM, SANDBOX_ENVIRONMENT, SANDBOX_VARIABLE};
use palisade_system::terminal::say;
use palisade_system::timezone;

use super::SandboxEntry;
use crate::containers::files::Files;
use crate::containers::ssh;
use crate::plan::shared::{self, Shared};
use crate::plan::{OpenedPaths, managed, tool_settings};

pub(crate) type Environment = BTreeMap<String, String>;

/// What any container behind guard and proxy is given. `proxy` is where it finds that, if it has one.
pub(crate) fn guarded_environment(
    runtime: impl ToString,
    proxy: Option<((&str, u16), &Egress)>,
) -> Result<Environment> {
    let mut environment: Environment =
        SANDBOX_ENVIRONMENT.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    environment.insert(SANDBOX_VARIABLE.into(), runtime.to_string());
    if let Some(((host, port), egress)) = proxy {
        let clients = palisade_proxy::client_environment(&host.parse()?, port, PROGRAM);
        environment.extend(clients.into_iter().map(|(name, value)| (name.into(), value)));
        environment.extend(egress.environment.clone());
    }
    Ok(environment)
}

/// In the home, so that what the user installs is kept.
fn prefix() -> String {
    format!("{HOME}/.local")
}

pub(crate) fn search_path(images_path: &str) -> String {
    let own_programs = Path::new(PROGRAM).parent().unwrap_or(Path::new("/")).display();
    format!("{own_programs}:{}/bin:{images_path}", prefix())
}

/// Adds what a sandbox of our own making has beside that.
pub(crate) fn furnish(environment: &mut Environment, name: &str, settings: &Settings, images_path: &str) -> Result<()> {
    environment.extend(
        [
            ("HOME", HOME),
            ("USER", palisade_system::sandbox_paths::USER_NAME),
            ("SANDBOX_NAME", name),
            ("PATH", &search_path(images_path)),
            ("NPM_CONFIG_PREFIX", &prefix()),
            ("GIT_CONFIG_SYSTEM", tool_settings::GIT_CONFIG),
        ]
        .map(|(name, value)| (name.into(), value.into())),
    );
    if let Some(zone) = settings.timezone.as_ref().filter(|zone| !zone.is_empty()) {
        ensure!(
            zone.chars().all(|c| c.is_ascii_alphanumeric() || "/_+-:,.<>".contains(c)),
            "timezone: write a name such as Europe/Oslo"
        );
        timezone::misspelling_notice(zone).into_iter().for_each(say);
        environment.insert("TZ".into(), zone.clone());
    }
    Ok(())
}

/// What a sandbox that has no checkout sees of the host.
pub(crate) fn without_checkout(
    host: &Host,
    entry: &SandboxEntry,
    settings: &Settings,
    credentials: Option<&Credentials>,
) -> Result<Shared> {
    let project = Project::at(&entry.folder);
    let opened = OpenedPaths::resolve(settings, host, &project)?;
    let git = Git::new(host, &[project.roots(), opened.writable.clone()].concat());
    shared::plan(host, settings, &git, &opened, credentials, None)
}

pub(crate) fn add_files(
    files: &mut Files,
    settings: &Settings,
    environment: &Environment,
    workspace: &Path,
    shared: Shared,
) -> Result<()> {
    shared.mounts.into_iter().for_each(|mount| files.add_planned(mount));
    self::files(settings, environment, workspace)?.into_iter().for_each(|(target, content)| files.add(target, content));
    Ok(())
}

/// Each with its path in the container.
pub(crate) fn files(
    settings: &Settings,
    environment: &Environment,
    workspace: &Path,
) -> Result<Vec<(PathBuf, String)>> {
    let profile = tool_settings::profile(environment.get("PATH").map_or("", String::as_str));
    let generated = (managed::files(&settings.guard, workspace)?.into_iter())
        .chain(ssh::files(&settings.access, environment)?)
        .chain(PINNED_EMPTY.map(|file| (Path::new(HOME).join(file), String::new())))
        .chain([(PathBuf::from(tool_settings::PROFILE), profile)]);
    Ok(generated.collect())
}
