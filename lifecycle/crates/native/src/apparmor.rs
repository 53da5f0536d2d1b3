//! Ubuntu lets a program use user namespaces only if its AppArmor profile says so.

use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use nix::sched::{CloneFlags, unshare};
use palisade_process::Process;
use palisade_system::crypto::digest;
use palisade_system::display::{self, quoted};
use palisade_system::operator::Operator;
use palisade_system::programs::Programs;

use super::{TRIAL_VERB, setup};

/// Under /proc/sys.
pub(super) const SETTING: &str = "kernel/apparmor_restrict_unprivileged_userns";
/// It is loaded first, so that a profile which the parser refuses is not left to fail at each boot.
const INSTALL: &str = r#"echo "$1" | /sbin/apparmor_parser --replace && echo "$1" > "$0""#;

struct Profile {
    file: String,
    text: String,
}

impl Profile {
    fn of_this_program() -> Result<Self> {
        Self::of(&env::current_exe().context("cannot find this program's file")?)
    }

    fn of(program: &Path) -> Result<Self> {
        // A profile takes a pattern, so other characters could make it match more than this file.
        let is_plain = |path: &&str| path.chars().all(|c| c.is_alphanumeric() || " /._-+@~".contains(c));
        let Some(path) = program.to_str().filter(is_plain) else {
            bail!("an AppArmor profile cannot name {}; move it to a path without punctuation", display::path(program));
        };
        // Each copy has its own, so that two users do not take it from each other.
        let name = format!("palisade-{}", &digest(path.as_bytes())[..8]);
        Ok(Self {
            text: format!(r#"abi <abi/4.0>, profile {name} "{path}" flags=(unconfined) {{ userns, }}"#),
            file: format!("/etc/apparmor.d/{name}"),
        })
    }

    fn arguments_of_sudo(&self) -> [&str; 5] {
        ["/bin/sh", "-c", INSTALL, &self.file, &self.text]
    }
}

/// What to type.
pub(super) fn remedy() -> String {
    let advice = Profile::of_this_program().map(|profile| {
        let command = profile.arguments_of_sudo().map(quoted).join(" ");
        format!("`palisade run` on a terminal offers to exempt this one program. Or type:\n  sudo {command}")
    });
    format!("AppArmor restricts user namespaces here. {}", advice.unwrap_or_else(|error| format!("But {error}.")))
}

/// Does nothing unless AppArmor is in the way and someone can answer. The sandbox is a new execution of this program,
/// so it has the profile at once.
pub(super) fn offer_profile(operator: Operator) -> Result<()> {
    let is_restricted = || fs::read_to_string(Path::new("/proc/sys").join(SETTING)).is_ok_and(|it| it.trim() == "1");
    if !operator.can_answer() || !is_restricted() || has_namespaces() {
        return Ok(());
    }
    let profile = Profile::of_this_program().context("AppArmor restricts user namespaces here")?;
    operator.notify(format_args!(
        "AppArmor restricts user namespaces here, and a sandbox needs one. This profile exempts whatever program is at \
         that one path, and changes nothing else:\n  {}",
        profile.text
    ));
    let answer = operator.confirm(format_args!("Load it, and save it as {}, with sudo?", profile.file))?;
    ensure!(answer == Some(true), "nothing was installed, and the command was not run.\n{}", remedy());
    let install = || -> Result<()> {
        let mut sudo = Programs::outside(&[]).command("sudo")?;
        let status = Process::new(sudo.args(profile.arguments_of_sudo())).stdout_to_stderr().run()?;
        ensure!(status.success(), "sudo ended with {status}");
        Ok(())
    };
    install().or_else(|error| bail!("cannot install the profile: {error}. The command was not run.\n{}", remedy()))
}

/// Another profile may allow them already, such as that of the editor whose terminal this is.
fn has_namespaces() -> bool {
    Process::new(Command::new("/proc/self/exe").arg(TRIAL_VERB).env_clear()).read().is_ok()
}

/// Ubuntu grants the namespace itself, and then denies every capability in it.
pub fn try_namespaces() -> ExitCode {
    let works = setup::enter_user_namespace().is_ok() && unshare(CloneFlags::CLONE_NEWNS).is_ok();
    if works { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_would_be_a_pattern_gets_no_profile() {
        let profile = |path: &str| Profile::of(Path::new(path)).ok();
        for path in ["/a*/p", "/a?/p", "/[a]/p", "/@{HOME}/p", "/a\"/p", "/a\\/p", "/a\n/p", "/a,b/p", "/p (deleted)"] {
            assert!(profile(path).is_none(), "{path}");
        }
        assert_ne!(profile("/home/zoë@corp/my bin/p").unwrap().file, profile("/usr/bin/p").unwrap().file);
    }
}
