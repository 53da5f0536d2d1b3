//! exe.dev, whose API is commands over ssh.

use std::cell::RefCell;

use anyhow::{Context, Result, bail, ensure};
use palisade_http::{Client, Request, Retry};
use serde::Deserialize;
use serde_json::Value;

use super::arguments::safe_argument;
use super::openssh::{self, HostKey, SshTarget};
use super::{Capability, Machine, MachineSpec, MachineStatus, Provider};
use crate::matrix::HTTPS_ROW;
use crate::row_result::{RowResult, Status};
use crate::streams::Streams;

#[derive(Default)]
pub(super) struct ExeDev {
    last_used: RefCell<Option<Vm>>,
}

#[derive(Clone, Deserialize)]
pub struct Vm {
    vm_name: String,
    /// Usually `NAME.exe.xyz`, but not always.
    ssh_dest: String,
    https_url: String,
    status: Option<String>,
    tags: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Listing {
    vms: Vec<Vm>,
}

fn login(destination: &str) -> SshTarget {
    SshTarget { destination: destination.into(), host_key: HostKey::AcceptNew { alias: None } }
}

fn control_command(line: &str, seconds: u64) -> Result<String> {
    login("exe.dev")
        .ask(line, seconds)
        .and_then(|output| Ok(output.success()?))
        .with_context(|| format!("ssh exe.dev {line}"))
}

pub fn read_list(answer: &str) -> Result<Vec<Vm>> {
    Ok(serde_json::from_str::<Listing>(answer).context("exe.dev's list cannot be read")?.vms)
}

pub fn tagged(vms: &[Vm], spec: &MachineSpec) -> Vec<Machine> {
    vms.iter()
        .filter(|vm| vm.tags.iter().flatten().any(|tag| *tag == spec.tag))
        .map(|vm| Machine::named(&vm.vm_name))
        .collect()
}

fn vms() -> Result<Vec<Vm>> {
    read_list(&control_command("ls --json", 60)?)
}

fn look_up(id: &str) -> Result<Option<Vm>> {
    Ok(vms()?.into_iter().find(|vm| vm.vm_name == id))
}

fn run_verb(verb: &str, id: &str, seconds: u64) -> Result<String> {
    control_command(&format!("{verb} {} --json", safe_argument("a machine's name", id)?), seconds)
}

impl ExeDev {
    fn vm(&self, id: &str) -> Result<Vm> {
        if let Some(vm) = self.last_used.borrow().clone().filter(|vm| vm.vm_name == id) {
            return Ok(vm);
        }
        let vm = look_up(id)?.with_context(|| format!("exedev no longer has {id}"))?;
        self.last_used.replace(Some(vm.clone()));
        Ok(vm)
    }
}

impl Provider for ExeDev {
    fn name(&self) -> &str {
        "exedev"
    }

    fn missing_capabilities(&self) -> Vec<Capability> {
        vec![Capability::ProtectedPort, Capability::KeepAlive, Capability::Size, Capability::Lifetime]
    }

    fn preflight(&self) -> Result<()> {
        // An unknown key is greeted with an invitation to register.
        let identity = serde_json::from_str::<Value>(&control_command("whoami --json", 30)?).unwrap_or_default();
        ensure!(
            identity.is_object() && identity.get("error").is_none(),
            "exe.dev does not know your ssh key; run: ssh exe.dev"
        );
        Ok(())
    }

    fn planned_id(&self, spec: &MachineSpec) -> Result<Option<String>> {
        Ok(Some(spec.name.clone()))
    }

    fn create(&self, spec: &MachineSpec) -> Result<Machine> {
        let mut line = format!("new --json --no-email --name {} --tag {}", spec.name, spec.tag);
        if let Some(image) = &spec.image {
            line = format!("{line} --image {}", safe_argument("an image", image)?);
        }
        control_command(&line, 300)?;
        self.vm(&spec.name).map(|vm| Machine::named(&vm.vm_name))
    }

    fn exec(&self, id: &str, script: &str, streams: Streams) -> Result<i32> {
        login(&self.vm(id)?.ssh_dest).run(script, &[], streams)
    }

    /// `rm` can report a failure and exit 0, so the list decides.
    fn destroy(&self, id: &str) -> Result<()> {
        let output = run_verb("rm", id, 120);
        let is_reported = |output: &String| {
            let mut documents = serde_json::Deserializer::from_str(output).into_iter::<Value>().flatten();
            documents
                .any(|summary| summary["deleted"].as_array().is_some_and(|names| names.iter().any(|name| name == id)))
        };
        if output.as_ref().is_ok_and(is_reported) || look_up(id)?.is_none() {
            return Ok(());
        }
        bail!("exedev still has {id}: {:.300}", output?.trim())
    }

    fn list(&self, spec: &MachineSpec) -> Result<Vec<Machine>> {
        Ok(tagged(&vms()?, spec))
    }

    fn probe(&self, id: &str) -> Result<MachineStatus> {
        Ok(match look_up(id)? {
            None => MachineStatus::Gone,
            Some(vm) if vm.status.as_deref() == Some("paused") => MachineStatus::Paused,
            Some(_) => MachineStatus::Running,
        })
    }

    fn pause(&self, id: &str) -> Result<MachineStatus> {
        match self.probe(id)? {
            MachineStatus::Running => {
                let output = run_verb("pause", id, 180)?;
                match self.probe(id)? {
                    MachineStatus::Running => bail!("exedev has not paused {id}: {:.300}", output.trim()),
                    status => Ok(status),
                }
            }
            status => Ok(status),
        }
    }

    fn resume(&self, id: &str, _seconds: Option<u32>) -> Result<()> {
        if self.probe(id)? == MachineStatus::Running { Ok(()) } else { run_verb("resume", id, 180).map(drop) }
    }

    fn restart(&self, id: &str) -> Result<()> {
        run_verb("restart", id, 180).map(drop)
    }

    fn largest_file(&self) -> usize {
        openssh::UPLOAD_CHUNK_SIZE
    }

    fn write_file(&self, id: &str, path: &str, content: &[u8]) -> Result<()> {
        login(&self.vm(id)?.ssh_dest).write_file(path, content)
    }

    fn ssh_row(&self, id: &str) -> Result<RowResult> {
        openssh::ssh_row(self, id)
    }

    fn https_row(&self, id: &str) -> Result<RowResult> {
        let request = Request::new("GET", self.vm(id)?.https_url.parse().context("the machine's URL cannot be used")?);
        Ok(match Client::new()?.send_with_retry(&request, Retry::Idempotent)?.status {
            status @ (300..=399 | 401 | 403) => {
                RowResult::new(HTTPS_ROW, Status::Skipped, format!("HTTP {status}: private until shared"))
            }
            status => RowResult::new(HTTPS_ROW, Status::of(status == 200), format!("HTTP {status}")),
        })
    }
}
