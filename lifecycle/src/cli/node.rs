//! `palisade node`

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::{Args, Subcommand};
use palisade_remote::console::Console;
use palisade_remote::console::credentials::Credentials;
use palisade_remote::console::nodes::{FREE_SPEC, Node, NodeSpec};
use palisade_system::display;
use serde_json::json;

use super::output::{self, Format, or_dash, print_line, print_table};
use crate::terminal::print_notice;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Create a node, and wait until it is running
    Create(Create),
    /// List the nodes
    List(Format),
    /// Destroy a node and all its data
    Delete {
        /// The node's ID
        id: String,
        /// Do not ask for confirmation
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(Args)]
pub(super) struct Create {
    /// The node's size, such as n4
    #[arg(long, required_unless_present = "free_tier")]
    spec: Option<String>,
    /// The ID of an SSH key in the console; repeatable [default: ~/.ssh/id_ed25519.pub, which is registered if needed]
    #[arg(long, value_name = "ID")]
    ssh_key: Vec<String>,
    /// The node's name
    #[arg(long)]
    name: Option<String>,
    /// Use the free tier, whose size is n4
    #[arg(long)]
    free_tier: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(command: Command) -> Result<ExitCode> {
    let console = Credentials::find()?.console()?;
    match command {
        Command::Create(arguments) => create(&console, arguments)?,
        Command::List(format) => list(console.nodes()?, &format)?,
        Command::Delete { id, yes } => {
            let typed = format!("palisade node delete {} --yes", display::quoted(&id));
            super::remote::consent::consent(yes, &format!("Destroy node {id} and all that is on it?"), &typed)?;
            console.delete_node(&id)?;
            print_line(format!("destroy requested for node {id}"))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn create(console: &Console, arguments: Create) -> Result<()> {
    let Create { spec, ssh_key, name, free_tier, format } = arguments;
    let node = console.create_node(NodeSpec {
        spec: spec.unwrap_or_else(|| FREE_SPEC.into()),
        name,
        free_tier,
        ssh_keys: ssh_key,
    })?;
    let node = console.await_node(node, |node| print_notice(format_args!("node {} is {}", node.id, node.status)))?;
    if format.json {
        print_line(output::json_line(&json!({"id": node.id, "status": node.status, "ssh": node.ssh_command()})))?;
    } else {
        let lines = [format!("id: {}", node.id), format!("status: {}", node.status)];
        lines.into_iter().chain(node.ssh_command()).try_for_each(print_line)?;
    }
    ensure!(!node.is_terminating(), "node {} ended before it ran", node.id);
    if !node.is_running() {
        bail!("node {} is not running; to remove it: palisade node delete {}", node.id, display::quoted(&node.id));
    }
    Ok(())
}

fn list(nodes: Vec<Node>, format: &Format) -> Result<()> {
    if format.json {
        print_line(output::json_line(&json!(nodes)))?;
    } else if nodes.is_empty() {
        print_line("no nodes")?;
    } else {
        let row = |node: Node| [node.id, or_dash(node.name), or_dash(node.profile), node.status, or_dash(node.ipv4)];
        print_table(["ID", "NAME", "PROFILE", "STATUS", "IPV4"], nodes.into_iter().map(row))?;
    }
    Ok(())
}
