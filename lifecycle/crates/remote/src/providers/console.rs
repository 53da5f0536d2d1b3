//! agro-console's nodes: made through its API, and used over ssh.

use std::cell::RefCell;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};

use super::openssh::{self, HostKey, SshTarget};
use super::{Capability, Machine, MachineSpec, MachineStatus, Provider};
use crate::console::credentials::Credentials;
use crate::console::nodes::{self, FREE_SPEC, USER};
use crate::console::{ApiError, Console};
use crate::row_result::RowResult;
use crate::streams::Streams;

#[derive(Default)]
pub(super) struct ConsoleNodes {
    last_used: RefCell<Option<(String, Ipv4Addr)>>,
}

fn console() -> Result<Console> {
    Credentials::find()?.console()
}

/// After a 404, the console's list has to agree: a wrong URL gives 404 too.
fn is_not_found(console: &Console, id: &str, error: &anyhow::Error) -> bool {
    ApiError::status_of(error) == Some(404)
        && console.nodes().is_ok_and(|nodes| nodes.iter().all(|node| node.id != id || node.is_gone()))
}

impl ConsoleNodes {
    fn login(&self, id: &str) -> Result<SshTarget> {
        let known = self.last_used.borrow().clone().filter(|(last, _)| last == id);
        let address = match known {
            Some((_, address)) => address,
            None => {
                let node = console()?.node(id)?;
                // The address of a node that has ended may be a stranger's by now.
                ensure!(node.is_running(), "node {id} is {:.40}", node.status);
                node.ipv4.and_then(|address| address.parse().ok()).context("the node has no IPv4 address")?
            }
        };
        self.last_used.replace(Some((id.into(), address)));
        Ok(SshTarget {
            destination: format!("{USER}@{address}"),
            host_key: HostKey::AcceptNew { alias: Some(format!("node-{id}")) },
        })
    }
}

impl Provider for ConsoleNodes {
    fn name(&self) -> &str {
        "agro-console"
    }

    fn missing_capabilities(&self) -> Vec<Capability> {
        use Capability::{Https, Image, KeepAlive, Lifetime, Pause, ProtectedPort, Restart};
        vec![Pause, ProtectedPort, KeepAlive, Restart, Https, Image, Lifetime]
    }

    fn preflight(&self) -> Result<()> {
        let role = console()?.identity()?.role;
        ensure!(
            role.is_none_or(|role| role.eq_ignore_ascii_case("admin")),
            "destroy needs the admin role in agro-console"
        );
        Ok(())
    }

    fn create(&self, spec: &MachineSpec) -> Result<Machine> {
        let node = console()?.create_node(nodes::NodeSpec {
            spec: spec.size.clone().unwrap_or_else(|| FREE_SPEC.into()),
            name: Some(spec.name.clone()),
            free_tier: spec.size.is_none(),
            ssh_keys: Vec::new(),
        })?;
        Ok(Machine { id: node.id, ..Machine::named(&spec.name) })
    }

    fn await_boot(&self, id: &str) -> Result<()> {
        let console = console()?;
        let node = console.await_node(console.node(id)?, |_| {})?;
        ensure!(node.is_running(), "node {id} is {:.40}", node.status);
        Ok(())
    }

    fn exec(&self, id: &str, script: &str, streams: Streams) -> Result<i32> {
        self.login(id)?.run(script, &[], streams)
    }

    fn destroy(&self, id: &str) -> Result<()> {
        let console = console()?;
        console.delete_node(id).or_else(|error| if is_not_found(&console, id, &error) { Ok(()) } else { Err(error) })
    }

    fn list(&self, spec: &MachineSpec) -> Result<Vec<Machine>> {
        let live = console()?.nodes()?.into_iter().filter(|node| !node.is_terminating());
        let named = live.filter_map(|node| Some(Machine { id: node.id, name: node.name?, expires: None }));
        Ok(named.filter(|machine| machine.name.starts_with(spec.prefix)).collect())
    }

    fn probe(&self, id: &str) -> Result<MachineStatus> {
        let console = console()?;
        match console.node(id) {
            Ok(node) => Ok(if node.is_gone() { MachineStatus::Gone } else { MachineStatus::Running }),
            Err(error) if is_not_found(&console, id, &error) => Ok(MachineStatus::Gone),
            Err(error) => Err(error),
        }
    }

    fn largest_file(&self) -> usize {
        openssh::UPLOAD_CHUNK_SIZE
    }

    fn write_file(&self, id: &str, path: &str, content: &[u8]) -> Result<()> {
        self.login(id)?.write_file(path, content)
    }

    fn ssh_row(&self, id: &str) -> Result<RowResult> {
        openssh::ssh_row(self, id)
    }
}
