//! Signs a sandbox's commits and tags on the host, as the operator's git would.

pub(crate) mod client;
pub(crate) mod object;
mod settings;

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use palisade_process::{Output, Process};
use palisade_system::disk;

use self::object::Object;
pub(crate) use self::settings::{is_wanted, is_wanted_by_repository};
use crate::trusted::Trusted;
use crate::wire::{Channel, Kind};

/// Time enough to type a passphrase or touch a key.
const TIMEOUT_SECONDS: u64 = 120;
const LOCKED: &str = "Palisade: the operator's signing program failed on the host, where it has no terminal to ask on. \
    If the key is locked, the operator can unlock it there, with ssh-add or by signing once; then commit again.\n";

enum Key {
    SshFile(PathBuf),
    /// A public key, whose private half an agent has.
    SshLiteral(String),
    /// A program and its arguments, which prints such a key.
    SshCommand(PathBuf, Vec<String>),
    /// As gpg or gpgsm names it.
    Named(String),
}

pub(crate) struct Signer {
    program: PathBuf,
    key: Key,
    trusted: Trusted,
    /// So that the operator is asked one thing at a time.
    turn: Mutex<()>,
}

fn run(command: &mut Command, input: &[u8]) -> Result<Output> {
    let process = Process::new(command).input(input).without_terminal().timeout_secs(TIMEOUT_SECONDS);
    process
        .capture()
        .context("the operator's signing program did not finish; a hardware key may be waiting for a touch")
}

impl Signer {
    pub(crate) fn sign(&self, channel: &Channel) -> Result<()> {
        let mut bytes = Vec::new();
        while let Some(piece) = channel.input()? {
            bytes.extend(piece);
            ensure!(bytes.len() <= Object::LIMIT, "a commit or tag of over {} MiB is not signed", Object::LIMIT >> 20);
        }
        let object = Object::parse(&bytes)?;
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let mut signed = self.signature(&object)?;
        if signed.status != 0 {
            signed.stderr.extend(LOCKED.bytes());
        }
        channel.send(Kind::Data, &signed.stdout)?;
        channel.end(signed.status, &signed.stderr)
    }

    /// The arguments are git's own, since other programs stand in for ssh-keygen and gpg by them.
    fn signature(&self, object: &Object) -> Result<Output> {
        let mut command = self.trusted.command(&self.program);
        let literal = match &self.key {
            Key::Named(name) => return run(command.args(["--status-fd=2", "-bsau", name]), object.bytes()),
            Key::SshFile(_) => None,
            Key::SshLiteral(key) => Some(key.clone()),
            Key::SshCommand(program, arguments) => {
                let listed = run(self.trusted.command(program).args(arguments), &[])?.stdout_text().into_owned();
                let first = settings::literal_key(listed.lines().next().unwrap_or_default());
                Some(
                    first
                        .context("gpg.ssh.defaultKeyCommand gave no key; the operator can add one with ssh-add")?
                        .into(),
                )
            }
        };
        let folder = tempfile::Builder::new().prefix("palisade-sign-").tempdir()?;
        self.trusted.require(folder.path())?;
        let [key_file, object_file, signature] = ["key", "object", "object.sig"].map(|name| folder.path().join(name));
        disk::write(&object_file, object.bytes(), 0o600)?;
        command.args(["-Y", "sign", "-n", "git", "-f"]);
        if let Some(key) = literal {
            disk::write(&key_file, key.as_bytes(), 0o600)?;
            command.arg(key_file).arg("-U");
        } else if let Key::SshFile(file) = &self.key {
            command.arg(file);
        }
        let mut output = run(command.arg(object_file), &[])?;
        output.stdout = if output.status == 0 { fs_err::read(signature)? } else { Vec::new() };
        Ok(output)
    }

    /// The public half of an OpenPGP key, with which the sandbox checks signatures itself.
    pub(crate) fn export(&self, channel: &Channel) -> Result<()> {
        let Key::Named(name) = &self.key else { anyhow::bail!("the operator's key is not an OpenPGP key") };
        let exported = run(self.trusted.command(&self.program).args(["--no-armor", "--export", "--", name]), &[])?;
        channel.send(Kind::Data, &exported.stdout)?;
        channel.end(exported.status, &[])
    }
}
