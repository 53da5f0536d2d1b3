//! Reads how the operator signs, and sets the sandbox's git up to do the same.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use palisade_policies::text::{self, printable};

use super::{Key, Signer};
use crate::config::Config;
use crate::inside::{FOLDER, Inside};
use crate::trusted::Trusted;

const SWITCHES: [&str; 3] = ["commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated"];
const ALLOWED_SIGNERS: &str = "gpg.ssh.allowedsignersfile";
const SIZE_LIMIT: u64 = 8 << 20;

pub(crate) fn is_wanted(config: &Config) -> bool {
    SWITCHES.iter().any(|key| config.is_on(key))
}

pub(crate) fn is_wanted_by_repository(config: &Config) -> bool {
    config.is_on(SWITCHES[0]) && config.repository_sets(&SWITCHES[..1])
}

/// The public key that a value of `user.signingkey` spells out, if it is not a path.
pub(super) fn literal_key(value: &str) -> Option<&str> {
    value.strip_prefix("key::").or(Some(value).filter(|value| value.starts_with("ssh-")))
}

impl Signer {
    /// `None` if the operator does not sign, or if the host cannot do it safely. Then it says why.
    pub(crate) fn resolve(config: &Config, trusted: &Trusted, inside: &mut Inside) -> Option<Self> {
        if !is_wanted(config) {
            return None;
        }
        let signer = Self::from_config(config, trusted, inside);
        if let Err(error) = &signer {
            inside.warnings.push(printable(&format!("commits made in the sandbox are unsigned: {error:#}")).into());
        }
        for key in SWITCHES {
            match signer {
                Ok(_) => inside.set(key, &is_on_outside_repository(config, key).to_string(), false),
                Err(_) if config.repository_sets(&[key]) => inside.set(key, "false", true),
                Err(_) => {}
            }
        }
        signer.ok()
    }

    fn from_config(config: &Config, trusted: &Trusted, inside: &mut Inside) -> Result<Self> {
        let is_about_signing =
            |key: &str| key.starts_with("gpg.") || key == "user.signingkey" || SWITCHES.contains(&key);
        let about_signing = config.entries.iter().filter(|entry| is_about_signing(&entry.key));
        about_signing.filter_map(|entry| entry.writable_file.as_ref()).try_for_each(|file| trusted.require(file))?;
        let format = config.value("gpg.format").unwrap_or("openpgp");
        let (program_keys, usual): (&[_], _) = match format {
            "openpgp" => (&["gpg.openpgp.program", "gpg.program"], "gpg"),
            "x509" => (&["gpg.x509.program"], "gpgsm"),
            "ssh" => (&["gpg.ssh.program"], "ssh-keygen"),
            _ => bail!("gpg.format is {format}; set it to ssh, openpgp or x509"),
        };
        let program = trusted.program(config.last(program_keys).map_or(usual, |entry| &entry.value), &config.root)?;
        let key = if format == "ssh" { ssh_key(config, trusted)? } else { named_key(config, trusted)? };
        let (name, role) = match &key {
            Key::Named(name) => (name.clone(), vec!["gpg".into(), usual.into(), format!("--key={name}")]),
            _ => (format!("{FOLDER}/kept-outside"), vec![usual.into()]),
        };
        let script = inside.add_script("sign", role);
        inside.set(program_keys[0], &script, config.repository_sets(program_keys));
        inside.set("gpg.format", format, false);
        inside.set("user.signingkey", &name, false);
        config.value("gpg.mintrustlevel").into_iter().for_each(|level| inside.set("gpg.mintrustlevel", level, false));
        if format == "ssh" {
            add_signer_lists(config, trusted, &key, inside);
        }
        inside.reminders.push("commits made in the sandbox are signed on this machine; your key stays outside".into());
        Ok(Self { program, key, trusted: trusted.clone(), turn: Default::default() })
    }
}

/// The repository's own value holds inside as it is, and is not for other repositories there.
fn is_on_outside_repository(config: &Config, key: &str) -> bool {
    config.entries.iter().rfind(|entry| entry.key == key && !entry.is_of_repository).is_some_and(|entry| entry.is_on())
}

fn ssh_key(config: &Config, trusted: &Trusted) -> Result<Key> {
    if let Some(value) = config.value("user.signingkey") {
        if let Some(key) = literal_key(value) {
            return Ok(Key::SshLiteral(key.into()));
        }
        let file = trusted.absolute(value, &config.root);
        return trusted.require(&file).map(|()| Key::SshFile(file));
    }
    let line = config.value("gpg.ssh.defaultkeycommand").context("no key is named; set user.signingkey")?;
    trusted.require_words(line, &config.root)?;
    let words = shlex::split(line).unwrap_or_default();
    let (program, arguments) = words.split_first().context("gpg.ssh.defaultKeyCommand has an unclosed quote")?;
    Ok(Key::SshCommand(trusted.program(program, &config.root)?, arguments.to_vec()))
}

fn named_key(config: &Config, trusted: &Trusted) -> Result<Key> {
    // These name programs that gpg starts.
    let home = std::env::var_os("GNUPGHOME").map_or_else(|| trusted.home.join(".gnupg"), PathBuf::from);
    ["gpg.conf", "gpgsm.conf", "gpg-agent.conf"].iter().try_for_each(|file| trusted.require(&home.join(file)))?;
    let field = |name| config.value(&format!("committer.{name}")).or(config.value(&format!("user.{name}")));
    let committer = || Some(format!("{} <{}>", field("name")?, field("email")?));
    let name = config.value("user.signingkey").map(String::from).or_else(committer);
    name.map(Key::Named).context("no key is named; set user.signingkey")
}

/// Copies the lists that signatures are checked against. With none, the operator's own key is the list.
fn add_signer_lists(config: &Config, trusted: &Trusted, key: &Key, inside: &mut Inside) {
    for (setting, name) in [(ALLOWED_SIGNERS, "allowed-signers"), ("gpg.ssh.revocationfile", "revoked")] {
        let Some(value) = config.value(setting) else { continue };
        let file = trusted.absolute(value, &config.root);
        // One in the project is in sight already, and could be a link to anything.
        let content = trusted.require(&file).ok().and_then(|()| fs_err::read(&file).ok());
        match content {
            Some(content) => {
                let copy = inside.add_file(name, content);
                inside.set(setting, &copy, config.repository_sets(&[setting]));
            }
            None => inside.set(setting, value, false),
        }
    }
    if let (None, Some(key), Some(email)) = (config.value(ALLOWED_SIGNERS), public_key(key), config.value("user.email"))
    {
        let list = inside.add_file("allowed-signers", format!("{email} {key}\n").into());
        inside.set(ALLOWED_SIGNERS, &list, false);
    }
}

fn public_key(key: &Key) -> Option<String> {
    let line = match key {
        Key::SshLiteral(key) => key.clone(),
        Key::SshFile(file) if file.extension().is_some_and(|it| it == "pub") => text::read(file, SIZE_LIMIT).ok()?,
        Key::SshFile(file) => text::read(&file.with_added_extension("pub"), SIZE_LIMIT).ok()?,
        Key::SshCommand(..) | Key::Named(_) => return None,
    };
    let is_public = ["ssh-", "ecdsa-", "sk-"].iter().any(|start| line.starts_with(start));
    line.lines().next().filter(|_| is_public).map(String::from)
}
