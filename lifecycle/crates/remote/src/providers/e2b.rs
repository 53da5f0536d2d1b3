//! E2B's control API. Commands and files go to the daemon in the machine: see [`super::envd`].

use std::cell::RefCell;
use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use palisade_http::{BufferedResponse, Retry, Url};
use palisade_system::crypto::random_id;
use palisade_system::variables;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Api, all_pages};
use super::envd::{self, EnvdClient};
use super::{Capability, Machine, MachineSpec, MachineStatus, ProtectedPort, Provider, UnprotectedPort};
use crate::streams::Streams;

/// The longest lifetime that every E2B plan allows.
const DEFAULT_SECONDS: u32 = 3600;
/// Under these domains, one host name serves the daemons of all machines.
const SHARED_DOMAINS: [&str; 3] = ["e2b.app", "e2b.dev", "e2b.pro"];

#[derive(Default)]
pub(super) struct E2b {
    /// The last answer to a create or a connect. No other answer has the token for ports.
    connected: RefCell<Option<Sandbox>>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sandbox {
    #[serde(rename = "sandboxID")]
    id: String,
    state: Option<String>,
    domain: Option<String>,
    envd_version: String,
    envd_access_token: Option<String>,
    traffic_access_token: Option<String>,
    metadata: Option<HashMap<String, String>>,
    #[serde(default)]
    lifecycle: Value,
}

fn domain() -> String {
    variables::text("E2B_DOMAIN").unwrap_or_else(|| "e2b.app".into())
}

fn api() -> Result<Api> {
    Api::new("e2b", "E2B_API_URL", &format!("https://api.{}", domain()), ("X-API-KEY", ""))
}

/// A wrong base URL gives 404 too, but not one that speaks of a sandbox.
fn is_not_found(reply: &BufferedResponse) -> bool {
    let body: Value = reply.json().unwrap_or_default();
    let message = body["message"].as_str().unwrap_or_default().to_lowercase();
    reply.status == 404 && body["code"] == 404 && message.contains("sandbox") && !message.contains("/sandboxes")
}

pub fn tagged(sandboxes: Vec<Sandbox>, spec: &MachineSpec) -> Vec<Machine> {
    let tagged = sandboxes.into_iter().filter_map(|sandbox| {
        let mut metadata = sandbox.metadata.filter(|metadata| metadata.get("purpose") == Some(&spec.tag))?;
        Some(Machine { id: sandbox.id, name: metadata.remove("name").unwrap_or_default(), expires: None })
    });
    tagged.collect()
}

impl Sandbox {
    /// The URL of a port, and the headers that lead there from it.
    pub fn port(&self, port: u16) -> Result<(Url, Vec<(&'static str, String)>)> {
        // It becomes part of the name of the host that is sent the machine's token.
        let is_label = self.id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        ensure!(is_label, "e2b gave the machine an id that cannot be part of a host's name");
        let domain = self.domain.clone().unwrap_or_else(domain);
        let shared =
            (port == envd::PORT && SHARED_DOMAINS.contains(&&*domain)).then(|| format!("https://sandbox.{domain}"));
        let shared = variables::text("E2B_SANDBOX_URL").or(shared);
        let routing = vec![("E2b-Sandbox-Id", self.id.clone()), ("E2b-Sandbox-Port", port.to_string())];
        let routing = if shared.is_some() || port == envd::PORT { routing } else { Vec::new() };
        let url = shared.unwrap_or_else(|| format!("https://{port}-{}.{domain}", self.id));
        Ok((url.parse().context("the machine's URL cannot be used")?, routing))
    }
}

impl E2b {
    fn look_up(&self, id: &str, retry: Retry) -> Result<Option<Sandbox>> {
        let api = api()?;
        let reply = api.send(&api.request("GET", api.url(&["sandboxes", id])?), retry)?;
        if is_not_found(&reply) { Ok(None) } else { api.accepted(reply)?.json().map(Some) }
    }

    fn last_connected(&self, id: &str) -> Option<Sandbox> {
        self.connected.borrow().clone().filter(|sandbox| sandbox.id == id)
    }

    fn envd_client(&self, id: &str) -> Result<EnvdClient> {
        let sandbox = match self.last_connected(id) {
            Some(sandbox) => sandbox,
            None => self.look_up(id, Retry::Idempotent)?.with_context(|| format!("e2b no longer has {id}"))?,
        };
        let (url, routing) = sandbox.port(envd::PORT)?;
        Ok(EnvdClient { url, routing, token: sandbox.envd_access_token, version: sandbox.envd_version })
    }
}

impl Provider for E2b {
    fn name(&self) -> &str {
        "e2b"
    }

    fn missing_capabilities(&self) -> Vec<Capability> {
        vec![Capability::KeepAlive, Capability::Restart, Capability::Size]
    }

    fn preflight(&self) -> Result<()> {
        let api = api()?;
        let url = api.url(&["v2", "sandboxes"])?.with_parameter("limit", "1");
        api.call(&api.request("GET", url), Retry::Idempotent)?.json::<Vec<Sandbox>>().map(drop)
    }

    fn create(&self, spec: &MachineSpec) -> Result<Machine> {
        let (api, seconds) = (api()?, spec.seconds.unwrap_or(DEFAULT_SECONDS));
        let body = json!({
            "templateID": spec.image.as_deref().unwrap_or("base"),
            "timeout": seconds,
            "autoPause": !spec.is_disposable,
            "metadata": {"purpose": spec.tag, "name": spec.name},
            // A port can be gated only if this is said now.
            "network": {"allowPublicTraffic": false},
        });
        let request = api.request("POST", api.url(&["v2", "sandboxes"])?).header("Idempotency-Key", random_id(32)?);
        let sandbox: Sandbox = api.call(&request.json(&body), Retry::Idempotent)?.json()?;
        ensure!(!sandbox.id.is_empty(), "the answer has no id");
        let expires = Timestamp::now().checked_add(SignedDuration::from_secs(seconds.into())).ok();
        let machine = Machine { id: sandbox.id.clone(), name: spec.name.clone(), expires };
        self.connected.replace(Some(sandbox));
        Ok(machine)
    }

    fn exec(&self, id: &str, script: &str, streams: Streams) -> Result<i32> {
        self.envd_client(id)?.run(script, streams)
    }

    fn destroy(&self, id: &str) -> Result<()> {
        let api = api()?;
        let reply = api.send(&api.request("DELETE", api.url(&["sandboxes", id])?), Retry::Idempotent)?;
        if is_not_found(&reply) { Ok(()) } else { api.accepted(reply).map(drop) }
    }

    fn list(&self, spec: &MachineSpec) -> Result<Vec<Machine>> {
        let api = api()?;
        let sandboxes: Vec<Sandbox> = all_pages(|cursor| {
            let url = api.url(&["v2", "sandboxes"])?.with_parameter("state", "running,paused");
            let url = url.with_parameter("metadata", &format!("purpose={}", spec.tag));
            let url = cursor.into_iter().fold(url, |url, cursor| url.with_parameter("nextToken", cursor));
            let reply = api.call(&api.request("GET", url), Retry::Idempotent)?;
            Ok((reply.json()?, reply.header("x-next-token").map(String::from)))
        })?;
        Ok(tagged(sandboxes, spec))
    }

    fn probe(&self, id: &str) -> Result<MachineStatus> {
        Ok(match self.look_up(id, Retry::IdempotentOnce)? {
            None => MachineStatus::Gone,
            Some(sandbox) if sandbox.state.as_deref() == Some("paused") => MachineStatus::Paused,
            Some(_) => MachineStatus::Running,
        })
    }

    fn pause(&self, id: &str) -> Result<MachineStatus> {
        let api = api()?;
        let request = api.request("POST", api.url(&["sandboxes", id, "pause"])?).json(&json!({}));
        let reply = api.send(&request, Retry::Idempotent)?;
        if is_not_found(&reply) {
            return Ok(MachineStatus::Gone);
        }
        if reply.status != 409 || self.probe(id)? != MachineStatus::Paused {
            api.accepted(reply)?;
        }
        Ok(MachineStatus::Paused)
    }

    fn resume(&self, id: &str, seconds: Option<u32>) -> Result<()> {
        let api = api()?;
        let request = api.request("POST", api.url(&["v2", "sandboxes", id, "connect"])?);
        let reply =
            api.send(&request.json(&json!({"timeout": seconds.unwrap_or(DEFAULT_SECONDS)})), Retry::Idempotent)?;
        if is_not_found(&reply) {
            bail!("e2b no longer has {id}");
        }
        self.connected.replace(Some(api.accepted(reply)?.json()?));
        Ok(())
    }

    fn is_destroyed_on_timeout(&self, id: &str) -> Result<bool> {
        Ok(self.look_up(id, Retry::Idempotent)?.is_some_and(|sandbox| sandbox.lifecycle["onTimeout"] != "pause"))
    }

    fn protected_port(&self, id: &str, port: u16) -> Result<ProtectedPort> {
        let sandbox = self.last_connected(id).context("the machine has to be resumed first")?;
        let token = sandbox.traffic_access_token.clone().filter(|token| !token.is_empty()).ok_or_else(|| {
            UnprotectedPort("this machine was created with public ports, and e2b cannot change that afterwards".into())
        })?;
        let (url, routing) = sandbox.port(port)?;
        Ok(ProtectedPort { url, credential: ("e2b-traffic-access-token", token.clone()), token, routing })
    }

    fn largest_file(&self) -> usize {
        8 * 1024 * 1024
    }

    fn write_file(&self, id: &str, path: &str, content: &[u8]) -> Result<()> {
        self.envd_client(id)?.write_file(path, content)
    }
}
