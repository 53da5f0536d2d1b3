//! Any host that `ssh` reaches. A machine is a folder there, which is the home of whatever runs in it.
//!
//! Its id is `NAME@DESTINATION`. Destroying it ends its processes and removes the folder, and leaves the host alone.

use anyhow::{Context, Result, bail};
use palisade_system::display::quoted;
use palisade_system::variables;

use super::openssh::{self, HostKey, SshTarget};
use super::{Capability, Machine, MachineSpec, MachineStatus, Provider};
use crate::row_result::RowResult;
use crate::streams::Streams;

const FOLDERS: &str = include_str!("../../data/folders.sh");
const HOST_VARIABLE: &str = "PALISADE_SSH_HOST";

pub(super) struct Ssh;

fn chosen_host() -> Result<SshTarget> {
    let destination = variables::text(HOST_VARIABLE).with_context(|| {
        format!("set {HOST_VARIABLE} to the destination that you would give ssh, such as USER@HOST")
    })?;
    Ok(SshTarget { destination, host_key: HostKey::Known })
}

/// The name becomes a path that is removed, so it is held to what [`MachineSpec`] makes.
fn split(id: &str) -> Result<(&str, SshTarget)> {
    let is_name =
        |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let (name, destination) = id
        .split_once('@')
        .filter(|(name, _)| is_name(name))
        .with_context(|| format!("`{id}` is not NAME@DESTINATION"))?;
    Ok((name, SshTarget { destination: destination.into(), host_key: HostKey::Known }))
}

fn script(arguments: &[&str]) -> String {
    format!("set -- {}\n{FOLDERS}", arguments.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "))
}

/// The script's answers, without what a shell's start-up files print.
fn ask(login: &SshTarget, arguments: &[&str]) -> Result<Vec<String>> {
    let output = login.output(&script(arguments))?;
    let mut answers: Vec<String> =
        output.lines().filter_map(|line| line.strip_prefix("palisade: ")).map(String::from).collect();
    if answers.pop().as_deref() != Some("done") {
        bail!("{} did not run the command", login.destination);
    }
    Ok(answers)
}

impl Provider for Ssh {
    fn name(&self) -> &str {
        "ssh"
    }

    fn missing_capabilities(&self) -> Vec<Capability> {
        use Capability::{Https, Image, KeepAlive, Lifetime, Pause, ProtectedPort, Restart, Size, Throwaway};
        let is_throwaway = variables::switch("PALISADE_SSH_THROWAWAY").unwrap_or(false);
        [Pause, ProtectedPort, KeepAlive, Restart, Https, Image, Size, Lifetime]
            .into_iter()
            .chain((!is_throwaway).then_some(Throwaway))
            .collect()
    }

    fn preflight(&self) -> Result<()> {
        variables::switch("PALISADE_SSH_THROWAWAY")?;
        ask(&chosen_host()?, &["list", ""]).map(drop)
    }

    fn planned_id(&self, spec: &MachineSpec) -> Result<Option<String>> {
        Ok(Some(format!("{}@{}", spec.name, chosen_host()?.destination)))
    }

    fn create(&self, spec: &MachineSpec) -> Result<Machine> {
        let host = chosen_host()?;
        ask(&host, &["create", &spec.name, &spec.tag])?;
        Ok(Machine { id: format!("{}@{}", spec.name, host.destination), ..Machine::named(&spec.name) })
    }

    fn exec(&self, id: &str, command: &str, streams: Streams) -> Result<i32> {
        let (name, login) = split(id)?;
        login.run(&script(&["exec", name, command]), &[], streams)
    }

    fn destroy(&self, id: &str) -> Result<()> {
        let (name, login) = split(id)?;
        ask(&login, &["destroy", name]).map(drop)
    }

    fn list(&self, spec: &MachineSpec) -> Result<Vec<Machine>> {
        let host = chosen_host()?;
        let machine = |name: &String| Machine { id: format!("{name}@{}", host.destination), ..Machine::named(name) };
        Ok(ask(&host, &["list", &spec.tag])?.iter().map(machine).collect())
    }

    fn probe(&self, id: &str) -> Result<MachineStatus> {
        let (name, login) = split(id)?;
        Ok(if ask(&login, &["probe", name])? == ["absent"] { MachineStatus::Gone } else { MachineStatus::Running })
    }

    fn largest_file(&self) -> usize {
        openssh::UPLOAD_CHUNK_SIZE
    }

    fn write_file(&self, id: &str, path: &str, content: &[u8]) -> Result<()> {
        split(id)?.1.write_file(path, content)
    }

    fn ssh_row(&self, id: &str) -> Result<RowResult> {
        openssh::ssh_row(self, id)
    }
}
