//! The SSH server of a sandbox. It runs as the sandbox's user, and so needs no capability.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use palisade_policies::settings::AccessSettings;
use palisade_process::Process;
use palisade_system::operator::Operator;
use palisade_system::programs::{self, SearchPath};
use palisade_system::sandbox_paths::{HOME, USER_NAME};

pub(super) const PROGRAMS: [&str; 2] = ["sshd", "ssh-keygen"];
const CONFIG: &str = "/etc/palisade/sshd_config";
const KEYS: &str = "/etc/palisade/authorized_keys";
/// In the home, so that it stays the same.
const HOST_KEY: &str = ".ssh/palisade_host_key";

/// `None` if SSH is off.
pub(crate) fn port(access: &AccessSettings) -> Option<u16> {
    (access.ssh == Some(true)).then(|| palisade_sandbox::spec::ssh_port(access))
}

/// A login starts with none of the container's variables, so `environment` is set again.
pub(crate) fn files(access: &AccessSettings, environment: &BTreeMap<String, String>) -> Result<Vec<(PathBuf, String)>> {
    let Some(port) = port(access) else { return Ok(Vec::new()) };
    let given = access.ssh_authorized_keys.as_deref().unwrap_or_default().replace("\\n", "\n");
    let keys: Vec<&str> =
        given.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let is_public_key = |line: &&str| line.split_whitespace().skip(1).any(|word| word.starts_with("AAAA"));
    ensure!(
        keys.iter().all(is_public_key),
        "access.sshAuthorizedKeys holds a line that is not a public key; --ssh-key takes the file that ends in .pub"
    );
    let takes_password = access.ssh_password_auth == Some(true);
    if keys.is_empty() && !takes_password {
        bail!("nobody could log in by SSH; make a key with `ssh-keygen`, or give one with --ssh-key FILE.pub");
    }
    let assignments: String = (environment.iter().filter(|(_, value)| !value.contains(char::is_control)))
        .map(|(name, value)| format!(" \"{name}={}\"", value.replace('\\', r"\\").replace('"', "\\\"")))
        .collect();
    let config = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {HOME}/{HOST_KEY}\nPidFile none\nAllowUsers {USER_NAME}\n\
         AuthorizedKeysFile {KEYS}\nStrictModes no\nPermitRootLogin no\nPasswordAuthentication {}\n\
         KbdInteractiveAuthentication no\nAllowAgentForwarding no\nPrintLastLog no\nSubsystem sftp internal-sftp\n\
         SetEnv{assignments}\n",
        if takes_password { "yes" } else { "no" }
    );
    Ok(vec![(CONFIG.into(), config), (KEYS.into(), keys.join("\n") + "\n")])
}

/// In the sandbox. At a first start it fails until the user has been given a name and a home.
pub(super) fn supervise(operator: Operator) -> ! {
    // Every login descends from this thread.
    operator.notify_on_error(crate::sidecar::await_broker());
    let mut pause = Duration::from_millis(100);
    loop {
        if let Err(error) = serve()
            && pause > Duration::from_secs(1)
        {
            operator.notify(format_args!("sshd: {error:#}"));
        }
        thread::sleep(pause);
        pause = pause.mul_f32(1.1).min(Duration::from_secs(30));
    }
}

fn serve() -> Result<()> {
    let [server, keygen] =
        PROGRAMS.map(|name| SearchPath::parse(programs::ROOTS_PATH.as_ref()).find(name).context("it is not installed"));
    let key = Path::new(HOME).join(HOST_KEY);
    if !key.exists() {
        key.parent().map_or(Ok(()), fs::create_dir_all)?;
        Process::new(Command::new(keygen?).args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(&key)).read()?;
    }
    bail!("it ended: {}", Process::new(Command::new(server?).args(["-D", "-e", "-f", CONFIG])).run()?)
}
