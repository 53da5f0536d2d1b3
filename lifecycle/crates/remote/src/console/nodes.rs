//! The console's virtual machines.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use palisade_process::interrupt;
use palisade_system::variables;
use serde::Serialize;
use serde_json::{Value, json};

use super::{ApiError, Console, host_name, text};

pub const FREE_SPEC: &str = "n4";
pub(crate) const USER: &str = "sandbox";
const BOOT_LIMIT: Duration = Duration::from_secs(15 * 60);
const NO_KEY: &str = "no --ssh-key given and ~/.ssh/id_ed25519.pub not found";

#[derive(Serialize)]
pub struct Node {
    pub id: String,
    pub name: Option<String>,
    pub profile: Option<String>,
    pub status: String,
    pub ipv4: Option<String>,
    #[serde(skip)]
    ssh: Option<String>,
}

pub struct NodeSpec {
    pub spec: String,
    pub name: Option<String>,
    pub free_tier: bool,
    /// If there is none, the operator's own key is used.
    pub ssh_keys: Vec<String>,
}

impl Node {
    fn read(value: &Value) -> Option<Self> {
        let node = value.get("node").filter(|node| node.is_object()).unwrap_or(value);
        Some(Self {
            id: text(&node["id"])?,
            name: text(&node["name"]),
            profile: text(&node["profile"]),
            status: text(&node["status"]).unwrap_or_else(|| "unknown".into()),
            ipv4: text(&node["ipv4"]),
            ssh: text(&node["ssh"]),
        })
    }

    pub fn is_running(&self) -> bool {
        self.status == "running"
    }

    pub(crate) fn is_gone(&self) -> bool {
        matches!(self.status.as_str(), "destroyed" | "retired")
    }

    pub fn is_terminating(&self) -> bool {
        self.is_gone() || matches!(self.status.as_str(), "destroy_requested" | "destroying")
    }

    /// For the operator to read. It is the console's text, and we never run it.
    pub fn ssh_command(&self) -> Option<String> {
        let default = || Some(format!("ssh {USER}@{}", self.ipv4.as_ref()?));
        self.ssh.clone().or_else(default).filter(|_| self.is_running())
    }
}

impl Console {
    pub fn create_node(&self, request: NodeSpec) -> Result<Node> {
        let keys = if request.ssh_keys.is_empty() { vec![self.own_key()?] } else { request.ssh_keys };
        let mut body = json!({"profile": "sandbox", "spec": request.spec, "sshKeyIds": keys});
        if let Some(name) = request.name {
            body["name"] = name.into();
        }
        if request.free_tier {
            body["freeTier"] = true.into();
        }
        let created = self.call("POST", &["nodes"], Some(&body)).and_then(|reply| node_in(&reply.json()?));
        created.map_err(|error| match (ApiError::status_of(&error), error.downcast_ref()) {
            (Some(..500), _) | (_, Some(palisade_http::Error::Unsent(_))) => error,
            _ => anyhow::anyhow!("{error:#}\nThe node may have been created anyway; see: palisade node list"),
        })
    }

    pub(crate) fn node(&self, id: &str) -> Result<Node> {
        node_in(&self.call("GET", &["nodes", id], None)?.json()?)
    }

    /// The node as it was last seen: running, never going to, or still starting after 15 minutes.
    pub fn await_node(&self, mut node: Node, on_change: impl Fn(&Node)) -> Result<Node> {
        let start = Instant::now();
        on_change(&node);
        while !(node.is_running() || node.is_terminating() || node.status == "failed" || start.elapsed() > BOOT_LIMIT) {
            interrupt::sleep(Duration::from_secs(if start.elapsed().as_secs() < 30 { 1 } else { 5 }))?;
            let polled = self.node(&node.id).with_context(|| format!("node {} is left in place", node.id))?;
            if polled.status != node.status {
                on_change(&polled);
            }
            node = polled;
        }
        Ok(node)
    }

    pub fn nodes(&self) -> Result<Vec<Node>> {
        nodes_in(&self.call("GET", &["nodes"], None)?.json()?)
    }

    pub fn delete_node(&self, id: &str) -> Result<()> {
        // A node that is busy with another change answers 409 for a while.
        let mut retries_left = 12;
        loop {
            let Err(error) = self.call("DELETE", &["nodes", id], None) else { return Ok(()) };
            match ApiError::status_of(&error) {
                Some(403) => bail!("destroy needs the admin role in agro-console"),
                Some(409) if retries_left > 0 => retries_left -= 1,
                _ => return Err(error),
            }
            interrupt::sleep(Duration::from_secs(if retries_left > 10 { 1 } else { 5 }))?;
        }
    }

    /// The console's id for the operator's public key, which is registered if it has none.
    fn own_key(&self) -> Result<String> {
        let content = match palisade_policies::text::read(&variables::home()?.join(".ssh/id_ed25519.pub"), 16 * 1024) {
            Err(error) if error.kind() == ErrorKind::NotFound => bail!(NO_KEY),
            read => read.context("cannot read ~/.ssh/id_ed25519.pub")?,
        };
        let key = content.trim();
        ensure!(!key.is_empty(), NO_KEY);
        ensure!(
            key.lines().count() == 1 && !key.contains("PRIVATE KEY") && without_comment(key).len() == 2,
            "~/.ssh/id_ed25519.pub is not a public key, so it was not sent"
        );
        let answer = self.call("GET", &["ssh-keys"], None)?.json()?;
        let is_ours = |known: &&Value| known["publicKey"].as_str().map(without_comment) == Some(without_comment(key));
        if let Some(id) = list_in(&answer, &["sshKeys"])?.iter().filter(is_ours).find_map(|known| text(&known["id"])) {
            return Ok(id);
        }
        let body = json!({"name": format!("agro-cli@{}", host_name()), "publicKey": key});
        let added: Value = self.call("POST", &["ssh-keys"], Some(&body))?.json()?;
        text(&added["id"]).or_else(|| text(&added["sshKey"]["id"])).context("the console gave the key no id")
    }
}

fn without_comment(key: &str) -> Vec<&str> {
    key.split_whitespace().take(2).collect()
}

fn node_in(answer: &Value) -> Result<Node> {
    Node::read(answer).context("the console's answer names no node")
}

pub fn nodes_in(answer: &Value) -> Result<Vec<Node>> {
    Ok(list_in(answer, &["nodes", "data", "items"])?.iter().filter_map(Node::read).collect())
}

fn list_in<'a>(answer: &'a Value, keys: &[&str]) -> Result<&'a Vec<Value>> {
    let list = answer.as_array().or_else(|| keys.iter().find_map(|key| answer[key].as_array()));
    list.context("the console's answer holds no list")
}
