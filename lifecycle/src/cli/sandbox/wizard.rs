//! The questions of `palisade sandbox install`. Enter keeps what is shown, and what a flag gave is not asked.

use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow};
use palisade_policies::settings::Settings;
use palisade_policies::text::printable;
use palisade_sandbox::long_lived::{Name, folders};
use palisade_sandbox::spec::ssh_port;
use palisade_system::git::Git;
use palisade_system::host::Host;
use palisade_system::{display, paths, timezone};

use crate::terminal::{OPERATOR, print_notice};

/// `None` if the operator keeps what is `shown`. It asks until the answer can be read.
fn question<T: FromStr<Err: Display>>(label: &str, shown: impl Display) -> Result<Option<T>> {
    checked_question(label, shown, |answer| answer.parse().map_err(|problem| anyhow!("{problem}")))
}

fn checked_question<T>(label: &str, shown: impl Display, read: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    loop {
        let answer = OPERATOR
            .ask(format_args!("{label} [{}]:", printable(&shown.to_string())))?
            .context("nothing was installed")?;
        if answer.is_empty() {
            return Ok(None);
        }
        match read(&answer) {
            Ok(value) => return Ok(Some(value)),
            Err(problem) => print_notice(problem),
        }
    }
}

struct YesOrNo(bool);

impl FromStr for YesOrNo {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_lowercase().as_str() {
            "y" | "yes" => Ok(Self(true)),
            "n" | "no" => Ok(Self(false)),
            _ => Err("answer y or n"),
        }
    }
}

fn switch(label: &str, given: Option<bool>, present: Option<bool>) -> Result<Option<bool>> {
    if given.is_some() {
        return Ok(given);
    }
    Ok(question(label, if present == Some(true) { "Y/n" } else { "y/N" })?.map(|YesOrNo(answer)| answer))
}

pub(super) fn name(default: &Name) -> Result<Name> {
    Ok(question("Name", default)?.unwrap_or_else(|| default.clone()))
}

/// Puts the answers into `flags`. `present` is what holds without them.
pub(super) fn ask(host: &Host, present: &Settings, flags: &mut Settings) -> Result<()> {
    let zone = flags.timezone.clone().or(present.timezone.clone()).unwrap_or("UTC".into());
    let known =
        |zone: &str| timezone::misspelling_notice(zone).map_or(Ok(zone.to_owned()), |doubt| Err(anyhow!(doubt)));
    flags.timezone = checked_question("Timezone", zone, known)?.or(flags.timezone.take());
    let own = Git::new(host, &[]).config(&host.home, &["--global".as_ref(), "--includes".as_ref()]).unwrap_or_default();
    let shown = |set: &Option<String>, key: &str| {
        let in_git = || own.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.clone());
        set.clone().or_else(in_git).unwrap_or_default()
    };
    flags.git.user_name = question("Git name", shown(&present.git.user_name, "user.name"))?;
    flags.git.user_email = question("Git email", shown(&present.git.user_email, "user.email"))?;

    let access = &mut flags.access;
    access.ssh = switch("Take SSH logins on 127.0.0.1?", access.ssh, present.access.ssh)?;
    if access.ssh.or(present.access.ssh) == Some(true) && access.ssh_port.is_none() {
        access.ssh_port = question("SSH port", ssh_port(&present.access))?;
    }
    let socket = "Mount the container engine's socket? With it, the sandbox can take over this machine";
    access.docker_socket = switch(socket, access.docker_socket, present.access.docker_socket)?;
    if flags.storage.home_path.is_none() {
        let shown = present.storage.home_path.as_deref().map_or("a volume".into(), display::path);
        let checkout = flags.checkout.as_deref().or(present.checkout.as_deref()).filter(|path| path.is_absolute());
        flags.storage.home_path = checked_question("Folder for its home", shown, |answer| {
            let folder = paths::resolve(&host.absolute(Path::new(answer), &host.directory));
            folders::require_shareable_home(&folder, checkout, host).map(|()| folder)
        })?;
    }
    Ok(())
}
