//! `palisade sandbox autostart`: the systemd unit that brings sandboxes back after a reboot.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use palisade_process::Process;
use palisade_system::host::Host;
use palisade_system::programs::Programs;
use palisade_system::{crypto, disk, display};

use crate::cli::context::open_registry;
use crate::cli::output::print_line;

/// What a start depends on, beside the search path.
const VARIABLES: &str = "DOCKER_CONFIG DOCKER_CONTEXT DOCKER_HOST HTTPS_PROXY HTTP_PROXY ALL_PROXY NO_PROXY https_proxy \
    http_proxy all_proxy no_proxy SSL_CERT_FILE SSL_CERT_DIR CLAUDE_CONFIG_DIR CODEX_HOME XDG_CONFIG_HOME";

#[derive(Args)]
pub(crate) struct Autostart {
    /// Remove the systemd unit; running sandboxes keep running
    #[arg(long)]
    off: bool,
    /// Print the systemd unit without installing it
    #[arg(long, conflicts_with = "off")]
    print: bool,
}

/// Each state home has its own.
fn unit_name(host: &Host) -> String {
    format!("palisade-{}.service", &crypto::digest(host.state.path().as_os_str().as_encoded_bytes())[..8])
}

fn unit_file(host: &Host) -> PathBuf {
    let config = host.variable("XDG_CONFIG_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    config.unwrap_or(host.home.join(".config")).join("systemd/user").join(unit_name(host))
}

/// For the end of an install.
pub(super) fn reminder(host: &Host) -> Option<&'static str> {
    (Path::new("/run/systemd/system").exists() && !unit_file(host).exists())
        .then_some("To bring it back after a reboot: palisade sandbox autostart")
}

fn assignment(name: &str, value: &std::ffi::OsStr) -> Result<String> {
    let text = value.to_str().filter(|text| !text.contains(char::is_control));
    let text = text.with_context(|| format!("{name} has a character that a systemd unit cannot hold"))?;
    let is_address = name.to_lowercase().ends_with("_proxy") || name == "DOCKER_HOST";
    ensure!(
        !(is_address && text.contains('@')),
        "{name} may hold a password, which does not belong in a systemd unit; unset it"
    );
    Ok(format!("Environment=\"{name}={}\"\n", text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%")))
}

fn unit(host: &Host) -> Result<String> {
    let mut environment = assignment("PALISADE_HOME", host.state.path().as_os_str())?;
    environment += &assignment("PATH", &Programs::outside(&[]).search_path())?;
    for (name, value) in VARIABLES.split_whitespace().filter_map(|name| Some((name, host.variable(name)?))) {
        environment += &assignment(name, value)?;
    }
    Ok(format!(
        "# Written by `palisade sandbox autostart`.\n\
         [Unit]\n\
         Description=Palisade's long-lived sandboxes\n\n\
         [Service]\n\
         Type=oneshot\n\
         RemainAfterExit=yes\n\
         {environment}\
         # Through a shell, since systemd takes few characters in a program's path.\n\
         ExecStart=/bin/sh -c 'exec \"$$PALISADE_HOME/bin/palisade\" sandbox recover'\n\
         # The supervisors stay, and try again if the engine is not up yet.\n\
         KillMode=process\n\n\
         [Install]\n\
         WantedBy=default.target\n"
    ))
}

fn call(program: &str, arguments: &[&str]) -> Result<String> {
    Ok(Process::new(Programs::outside(&[]).command(program)?.args(arguments)).timeout_secs(60).read()?)
}

pub(super) fn run(Autostart { off, print }: &Autostart) -> Result<()> {
    let (host, registry) = open_registry()?;
    let (name, file) = (unit_name(&host), unit_file(&host));
    if *off {
        ensure!(file.exists(), "there is no {}, so autostart is off", display::path(&file));
        host.operator.notify_on_error(call("systemctl", &["--user", "disable", &name]).map(drop));
        fs_err::remove_file(&file)?;
        return Ok(print_line(format!("{} is removed", display::path(&file)))?);
    }
    let text = unit(&host)?;
    host.state.installed_binary()?;
    super::name_unrecoverable(&registry.entries()?);
    if *print {
        return Ok(io::stdout().write_all(text.as_bytes())?);
    }
    disk::write_if_changed(&file, &text)?;
    let written = format!("{} is written", display::path(&file));
    call("systemctl", &["--user", "enable", &name]).with_context(|| {
        format!("{written}, but not enabled. Without systemd, have `palisade sandbox recover` run at boot")
    })?;
    // Only an administrator may be allowed to turn it on, and may have done so.
    let user = nix::unistd::geteuid().to_string();
    let lingers = call("loginctl", &["show-user", &user, "--property=Linger"]).is_ok_and(|it| it == "Linger=yes");
    let linger = || if lingers { Ok(()) } else { call("loginctl", &["--no-ask-password", "enable-linger"]).map(drop) };
    linger().with_context(|| {
        format!(
            "{written} and enabled, but waits for your login; to have it run at boot: sudo loginctl enable-linger $USER"
        )
    })?;
    Ok(print_line(format!("{written} and enabled. After a reboot, the sandboxes that you have not stopped come back"))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_text_or_is_refused() {
        let line = assignment("PATH", r#"/a b/"%h\$X"#.as_ref()).unwrap();
        assert_eq!(line.trim_end(), r#"Environment="PATH=/a b/\"%%h\\$X""#);
        assert!(assignment("PATH", "/a\nExecStart=x".as_ref()).is_err());
        assert!(assignment("https_proxy", "http://me:word@proxy.test".as_ref()).is_err());
    }
}
