//! `--ssh`: one key, for one machine.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Result, ensure};
use palisade_policies::hosts::parse_authority;
use palisade_process::Process;
use palisade_proxy::Destination;
use palisade_system::display;
use palisade_system::host::Host;
use palisade_system::programs::Programs;
use palisade_system::sandbox_paths::PROGRAM;

use super::access::{IN_SANDBOX, SshAndKubeAccess, read, require_no_planted_link};

const KEY: &str = "ssh.key";
const KNOWN_HOSTS: &str = "known_hosts";
const USUAL_PORT: u16 = 22;

/// `USER@HOST[:PORT]`, with nothing in it that ssh could take for an option or a pattern.
#[derive(Clone)]
pub struct SshLogin {
    user: String,
    destination: Destination,
}

impl FromStr for SshLogin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_user = |user: &str| {
            user.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
                && user.chars().all(|c| c.is_ascii_alphanumeric() || "._-@".contains(c))
        };
        let parts = text.trim().rsplit_once('@').filter(|(user, host)| is_user(user) && !host.starts_with('-'));
        let (user, authority) = parts.ok_or("write USER@HOST, or USER@HOST:PORT")?;
        let (host, port) = parse_authority(authority).map_err(|error| error.to_string())?;
        Ok(Self { user: user.into(), destination: Destination { host, port: port.unwrap_or(USUAL_PORT) } })
    }
}

impl SshAndKubeAccess {
    /// `writable` are the folders that the sandbox writes.
    pub fn add_ssh(&mut self, login: &SshLogin, key: &Path, host: &Host, writable: &[PathBuf]) -> Result<()> {
        let key = host.absolute(key, &host.directory);
        require_no_planted_link(&key, writable)?;
        let secret = read(&key)?.replace("\r\n", "\n");
        ensure!(
            secret.contains("PRIVATE KEY-----"),
            "{} holds no private key; --ssh-key takes the file that does not end in .pub",
            display::path(&key)
        );
        let SshLogin { user, destination } = login;
        let (name, port) = (destination.host.to_string().replace(['[', ']'], ""), destination.port);
        let known = known_keys(&name, port, host, writable);
        if known.is_none() {
            host.operator.notify(format_args!(
                "{name} is not in your known_hosts, so the sandbox accepts the first key that it shows"
            ));
        }
        let checking = if known.is_some() { "yes\n  UserKnownHostsFile /dev/null" } else { "accept-new" };
        self.ssh_config = Some(format!(
            "Host {name}\n  User {user}\n  Port {port}\n  IdentityFile {IN_SANDBOX}/{KEY}\n  IdentitiesOnly yes\n  \
             GlobalKnownHostsFile {IN_SANDBOX}/{KNOWN_HOSTS}\n  StrictHostKeyChecking {checking}\n\
             Host *\n  ProxyCommand {PROGRAM} proxy connect %h %p\n"
        ));
        // ssh refuses a key whose last line has no end.
        self.files.extend([(KEY, format!("{}\n", secret.trim())), (KNOWN_HOSTS, known.unwrap_or_default())]);
        host.operator
            .notify(format_args!("the sandbox holds the key {}, for {user}@{destination}", display::path(&key)));
        self.open(destination)
    }
}

/// The operator's lines for that host alone. Names may be hashed, so ssh-keygen looks them up.
fn known_keys(name: &str, port: u16, host: &Host, writable: &[PathBuf]) -> Option<String> {
    let wanted = if port == USUAL_PORT { name.into() } else { format!("[{name}]:{port}") };
    let look_up = |file: PathBuf| {
        let mut keygen = Programs::outside(writable).command("ssh-keygen").ok()?;
        Process::new(keygen.args(["-F", &wanted, "-f"]).arg(file)).read().ok().map(|lines| lines + "\n")
    };
    let files = [host.home.join(".ssh/known_hosts"), "/etc/ssh/ssh_known_hosts".into()];
    Some(files.into_iter().filter_map(look_up).collect::<String>()).filter(|lines| !lines.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_cannot_carry_an_option_or_a_line() {
        assert_eq!("me@[::1]:2222".parse::<SshLogin>().unwrap().destination.port, 2222);
        for text in ["a.test", "-oX=y@a.test", "me@-oX", "me\nProxyCommand id@a.test", "me@*", "me@a b", "%h@a.test"] {
            assert!(text.parse::<SshLogin>().is_err(), "{text}");
        }
    }
}
