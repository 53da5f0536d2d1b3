//! exe.dev, whose API is commands over ssh.

use std::cell::RefCell;

use anyhow::{Context, Result, bail, ensure};
use palisade_http::{Client, Repeat, Request};
use serde::Deserialize;
use serde_json::Value;

use super::arguments::plain;
use super::openssh::{self, HostKey, Login};
use super::{Ability, Machine, Order, Presence, Provider};
use crate::matrix::HTTPS_ROW;
use crate::row_result::{Outcome, Status};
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
    #[serde(default)]
    tags: Vec<String>,
}

#[derive(Deserialize)]
struct Listing {
    vms: Vec<Vm>,
}

fn login(destination: &str) -> Login {
    Login { destination: destination.into(), host_key: HostKey::FirstSight { alias: None } }
}

fn lobby(line: &str, seconds: u64) -> Result<String> {
    login("exe.dev")
        .ask(line, seconds)
        .and_then(|output| Ok(output.success()?))
        .with_context(|| format!("ssh exe.dev {line}"))
}

pub fn read_list(answer: &str) -> Result<Vec<Vm>> {
    Ok(serde_json::from_str::<Listing>(answer).context("exe.dev's list cannot be read")?.vms)
}

pub fn tagged(vms: &[Vm], order: &Order) -> Vec<Machine> {
    vms.iter().filter(|vm| vm.tags.contains(&order.tag)).map(|vm| Machine::named(&vm.vm_name)).collect()
}

fn vms() -> Result<Vec<Vm>> {
    read_list(&lobby("ls --json", 60)?)
}

fn look_up(id: &str) -> Result<Option<Vm>> {
    Ok(vms()?.into_iter().find(|vm| vm.vm_name == id))
}

fn tell(verb: &str, id: &str, seconds: u64) -> Result<String> {
    lobby(&format!("{verb} {} --json", plain("a machine's name", id)?), seconds)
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

    fn lacks(&self) -> Vec<Ability> {
        vec![Ability::Gate, Ability::KeepAlive, Ability::Size, Ability::Lifetime]
    }

    fn preflight(&self) -> Result<()> {
        // An unknown key is greeted with an invitation to register.
        let identity = serde_json::from_str::<Value>(&lobby("whoami --json", 30)?).unwrap_or_default();
        ensure!(
            identity.is_object() && identity.get("error").is_none(),
            "exe.dev does not know your ssh key; run: ssh exe.dev"
        );
        Ok(())
    }

    fn planned_id(&self, order: &Order) -> Result<Option<String>> {
        Ok(Some(order.name.clone()))
    }

    fn create(&self, order: &Order) -> Result<Machine> {
        let mut line = format!("new --json --name {} --tag {}", order.name, order.tag);
        if let Some(image) = &order.image {
            line = format!("{line} --image {}", plain("an image", image)?);
        }
        lobby(&line, 300)?;
        self.vm(&order.name).map(|vm| Machine::named(&vm.vm_name))
    }

    fn exec(&self, id: &str, script: &str, streams: Streams) -> Result<i32> {
        login(&self.vm(id)?.ssh_dest).run(script, &[], streams)
    }

    /// `rm` can report a failure and exit 0, so the list decides.
    fn destroy(&self, id: &str) -> Result<()> {
        let said = tell("rm", id, 120);
        let is_reported = |output: &String| {
            let mut documents = serde_json::Deserializer::from_str(output).into_iter::<Value>().flatten();
            documents
                .any(|summary| summary["deleted"].as_array().is_some_and(|names| names.iter().any(|name| name == id)))
        };
        if said.as_ref().is_ok_and(is_reported) || look_up(id)?.is_none() {
            return Ok(());
        }
        bail!("exedev still has {id}: {:.300}", said?.trim())
    }

    fn list(&self, order: &Order) -> Result<Vec<Machine>> {
        Ok(tagged(&vms()?, order))
    }

    fn probe(&self, id: &str) -> Result<Presence> {
        Ok(match look_up(id)? {
            None => Presence::Gone,
            Some(vm) if vm.status.as_deref() == Some("paused") => Presence::Paused,
            Some(_) => Presence::Running,
        })
    }

    fn pause(&self, id: &str) -> Result<Presence> {
        match self.probe(id)? {
            Presence::Running => {
                let said = tell("pause", id, 180)?;
                match self.probe(id)? {
                    Presence::Running => bail!("exedev has not paused {id}: {:.300}", said.trim()),
                    presence => Ok(presence),
                }
            }
            presence => Ok(presence),
        }
    }

    fn resume(&self, id: &str, _seconds: Option<u32>) -> Result<()> {
        if self.probe(id)? == Presence::Running { Ok(()) } else { tell("resume", id, 180).map(drop) }
    }

    fn restart(&self, id: &str) -> Result<()> {
        tell("restart", id, 180).map(drop)
    }

    fn largest_file(&self) -> usize {
        openssh::UPLOAD_AT_ONCE
    }

    fn write_file(&self, id: &str, path: &str, content: &[u8]) -> Result<()> {
        login(&self.vm(id)?.ssh_dest).write_file(path, content)
    }

    fn ssh_row(&self, id: &str) -> Result<Outcome> {
        openssh::ssh_row(self, id)
    }

    fn https_row(&self, id: &str) -> Result<Outcome> {
        let request = Request::new("GET", self.vm(id)?.https_url.parse().context("the machine's URL cannot be used")?);
        Ok(match Client::new()?.send_repeating(&request, Repeat::Freely)?.status {
            status @ (300..=399 | 401 | 403) => {
                Outcome::new(HTTPS_ROW, Status::Skipped, format!("HTTP {status}: private until shared"))
            }
            status => Outcome::new(HTTPS_ROW, Status::of(status == 200), format!("HTTP {status}")),
        })
    }
}
