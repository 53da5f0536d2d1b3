//! agro-console's nodes: made through its API, and used over ssh.

use std::cell::RefCell;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};

use super::openssh::{self, HostKey, Login};
use super::{Ability, Machine, Order, Presence, Provider};
use crate::console::credentials::Credentials;
use crate::console::nodes::{self, FREE_SPEC, USER};
use crate::console::{Console, Refusal};
use crate::row_result::Outcome;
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
    Refusal::status_of(error) == Some(404)
        && console.nodes().is_ok_and(|nodes| nodes.iter().all(|node| node.id != id || node.is_gone()))
}

impl ConsoleNodes {
    fn login(&self, id: &str) -> Result<Login> {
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
        Ok(Login {
            destination: format!("{USER}@{address}"),
            host_key: HostKey::FirstSight { alias: Some(format!("node-{id}")) },
        })
    }
}

impl Provider for ConsoleNodes {
    fn name(&self) -> &str {
        "agro-console"
    }

    fn lacks(&self) -> Vec<Ability> {
        use Ability::{Gate, Https, Image, KeepAlive, Lifetime, Pause, Restart};
        vec![Pause, Gate, KeepAlive, Restart, Https, Image, Lifetime]
    }

    fn preflight(&self) -> Result<()> {
        let role = console()?.identity()?.role;
        ensure!(
            role.is_none_or(|role| role.eq_ignore_ascii_case("admin")),
            "destroy needs the admin role in agro-console"
        );
        Ok(())
    }

    fn create(&self, order: &Order) -> Result<Machine> {
        let node = console()?.create_node(nodes::Order {
            spec: order.size.clone().unwrap_or_else(|| FREE_SPEC.into()),
            name: Some(order.name.clone()),
            free_tier: order.size.is_none(),
            ssh_keys: Vec::new(),
        })?;
        Ok(Machine { id: node.id, ..Machine::named(&order.name) })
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

    fn list(&self, order: &Order) -> Result<Vec<Machine>> {
        let standing = console()?.nodes()?.into_iter().filter(|node| !node.is_going());
        let named = standing.filter_map(|node| Some(Machine { id: node.id, name: node.name?, expires: None }));
        Ok(named.filter(|machine| machine.name.starts_with(order.prefix)).collect())
    }

    fn probe(&self, id: &str) -> Result<Presence> {
        let console = console()?;
        match console.node(id) {
            Ok(node) => Ok(if node.is_gone() { Presence::Gone } else { Presence::Running }),
            Err(error) if is_not_found(&console, id, &error) => Ok(Presence::Gone),
            Err(error) => Err(error),
        }
    }

    fn largest_file(&self) -> usize {
        openssh::UPLOAD_AT_ONCE
    }

    fn write_file(&self, id: &str, path: &str, content: &[u8]) -> Result<()> {
        self.login(id)?.write_file(path, content)
    }

    fn ssh_row(&self, id: &str) -> Result<Outcome> {
        openssh::ssh_row(self, id)
    }
}
