//! Boat, and Box, its former name. The two APIs differ only in their nouns.

use std::collections::HashMap;
use std::sync::Once;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use palisade_http::{BufferedResponse, Request, Retry, Url};
use palisade_process::interrupt;
use palisade_system::crypto::random_id;
use palisade_system::operator::Operator;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Api, all_pages};
use super::provider::EXEC_LIMIT;
use super::{Capability, Machine, MachineSpec, MachineStatus, ProtectedPort, Provider, UnprotectedPort};
use crate::streams::Streams;

const BOOT_LIMIT: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(500);
const LONGEST_COMMAND: u64 = 600;

pub struct ApiFlavor {
    name: &'static str,
    url_variable: &'static str,
    default_url: &'static str,
    singular: &'static str,
    plural: &'static str,
    /// Whether a create takes a name, labels and a visibility.
    has_labels: bool,
}

pub const BOAT: ApiFlavor = ApiFlavor {
    name: "boat",
    url_variable: "BOAT_API_BASE_URL",
    default_url: "https://boat.dev/api/v1",
    singular: "sandbox",
    plural: "sandboxes",
    has_labels: true,
};

pub const BOX: ApiFlavor = ApiFlavor {
    name: "box",
    url_variable: "BOX_API_BASE_URL",
    default_url: "https://ascii.dev/api/box/v1",
    singular: "box",
    plural: "boxes",
    has_labels: false,
};

pub(super) struct Boat {
    pub(super) flavor: &'static ApiFlavor,
    pub(super) operator: Operator,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sandbox {
    id: String,
    state: String,
    name: Option<String>,
    labels: Option<HashMap<String, String>>,
    archive_after: Option<String>,
    /// In an organisation, anything but `owner` is a teammate's.
    access: Option<String>,
    stop: Option<Stop>,
}

#[derive(Deserialize)]
struct Stop {
    status: String,
    error: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CommandResult {
    exit_code: Option<i32>,
    stdout: String,
    stderr: String,
    timed_out: bool,
    stdout_truncated: Option<bool>,
    stderr_truncated: Option<bool>,
}

impl Sandbox {
    fn status(&self) -> MachineStatus {
        match self.state.as_str() {
            "archiving" | "archived" => MachineStatus::Paused,
            "cancelled" => MachineStatus::Gone,
            _ => MachineStatus::Running,
        }
    }

    fn into_machine(self) -> Machine {
        let expires = self.archive_after.and_then(|time| time.parse().ok());
        Machine { id: self.id, name: self.name.unwrap_or_default(), expires }
    }
}

impl ApiFlavor {
    /// Its machines, and the cursor of the next page.
    pub fn read_page(&self, body: &Value) -> Result<(Vec<Sandbox>, Option<String>)> {
        let items = Vec::deserialize(&body[self.plural])
            .ok()
            .with_context(|| format!("the answer lists no {}", self.plural))?;
        if body["pageInfo"]["hasMore"] != true {
            return Ok((items, None));
        }
        let next = body["pageInfo"]["nextCursor"].as_str().context("the answer has more pages, and no cursor")?;
        Ok((items, Some(next.into())))
    }

    pub fn tagged(&self, all: Vec<Sandbox>, spec: &MachineSpec) -> Vec<Machine> {
        let is_tagged = |sandbox: &Sandbox| match &sandbox.labels {
            Some(labels) if self.has_labels => labels.get("purpose") == Some(&spec.tag),
            _ => sandbox.name.as_ref().is_some_and(|name| name.starts_with(spec.prefix)),
        };
        let is_own = |sandbox: &Sandbox| sandbox.access.as_deref().is_none_or(|access| access == "owner");
        all.into_iter().filter(is_own).filter(is_tagged).map(Sandbox::into_machine).collect()
    }
}

fn error_code(reply: &BufferedResponse) -> String {
    reply.json::<Value>().ok().and_then(|body| body["code"].as_str().map(str::to_lowercase)).unwrap_or_default()
}

impl Boat {
    fn api(&self) -> Result<Api> {
        Api::new(self.flavor.name, self.flavor.url_variable, self.flavor.default_url, ("Authorization", "Bearer "))
    }

    /// Sends a request to `path` below the collection, whatever the answer.
    fn send(
        &self,
        method: &'static str,
        path: &[&str],
        retry: Retry,
        finish: impl Fn(Request) -> Request,
    ) -> Result<BufferedResponse> {
        static WARNED: Once = Once::new();
        let api = self.api()?;
        let reply = api.send(&finish(api.request(method, api.url(&[self.flavor.plural])?.join(path)?)), retry)?;
        if let Some(date) = reply.header("Sunset") {
            WARNED
                .call_once(|| self.operator.notify(format_args!("the API of {} ends on {date:.40}", self.flavor.name)));
        }
        Ok(reply)
    }

    fn call(&self, method: &'static str, path: &[&str], body: &Value) -> Result<BufferedResponse> {
        self.api()?.accepted(self.send(method, path, Retry::Idempotent, |request| request.json(body))?)
    }

    fn sandbox_in(&self, reply: BufferedResponse) -> Result<Sandbox> {
        let body: Value = self.api()?.accepted(reply)?.json()?;
        let sandbox = Sandbox::deserialize(&body[self.flavor.singular]).ok().filter(|sandbox| !sandbox.id.is_empty());
        sandbox.with_context(|| format!("the answer describes no {}", self.flavor.singular))
    }

    /// A wrong base URL gives 404 too, and may do so in the API's general words. Then its list does not work either.
    fn is_not_found(&self, reply: &BufferedResponse) -> bool {
        reply.status == 404
            && match &*error_code(reply) {
                "not_found" => self.page("1", None).is_ok(),
                code => matches!(code, "box_not_found" | "sandbox_not_found" | "boat_not_found"),
            }
    }

    /// A deletion is only accepted at first. One that is still pending counts as done. A blocked one counts if the
    /// machine is gone, since then only the erasing of its data waits.
    fn require_unblocked(&self, id: &str, accepted: &Value) -> Result<()> {
        let (api, operation) = (self.api()?, &accepted["operation"]);
        let ask = |id| {
            api.call(&api.request("GET", api.url(&["deletion-operations", id]).ok()?), Retry::IdempotentOnce)
                .ok()?
                .json()
                .ok()
        };
        let now: Option<Value> = operation["id"].as_str().and_then(ask);
        let is_blocked = [operation]
            .into_iter()
            .chain(now.iter().flat_map(|now| [now, &now["operation"]]))
            .any(|it| it["status"] == "blocked");
        ensure!(
            !is_blocked || self.probe(id)? == MachineStatus::Gone,
            "{} has blocked the deletion; see its dashboard",
            self.flavor.name
        );
        Ok(())
    }

    fn look_up(&self, id: &str, retry: Retry) -> Result<Option<Sandbox>> {
        let reply = self.send("GET", &[id], retry, |request| request)?;
        if self.is_not_found(&reply) { Ok(None) } else { self.sandbox_in(reply).map(Some) }
    }

    /// Waits for any of `states`, and gives the one that came.
    fn await_state(&self, id: &str, states: &[&str]) -> Result<String> {
        let deadline = Instant::now() + BOOT_LIMIT;
        loop {
            let sandbox = self.look_up(id, Retry::Idempotent)?;
            let Sandbox { state, stop, .. } =
                sandbox.with_context(|| format!("{} no longer has {id}", self.flavor.name))?;
            if states.contains(&state.as_str()) {
                return Ok(state);
            }
            if let Some(stop) = stop.filter(|stop| stop.status == "failing") {
                let why = stop.error.unwrap_or_default();
                bail!(
                    "{id} still runs, since {} could not stop it yet, and will try again: {why:.200}",
                    self.flavor.name
                );
            }
            ensure!(
                state != "error" && state != "cancelled" && Instant::now() < deadline,
                "{id} is in the state {state:.40}"
            );
            interrupt::sleep(POLL)?;
        }
    }

    fn page(&self, limit: &str, cursor: Option<&str>) -> Result<(Vec<Sandbox>, Option<String>)> {
        let api = self.api()?;
        let url = api.url(&[self.flavor.plural])?.with_parameter("limit", limit);
        let url = cursor.into_iter().fold(url, |url, cursor| url.with_parameter("cursor", cursor));
        let body: Value = api.call(&api.request("GET", url), Retry::Idempotent)?.json()?;
        self.flavor.read_page(&body)
    }
}

impl Provider for Boat {
    fn name(&self) -> &str {
        self.flavor.name
    }

    fn missing_capabilities(&self) -> Vec<Capability> {
        vec![Capability::Restart, Capability::Image]
    }

    fn preflight(&self) -> Result<()> {
        self.page("1", None).map(drop)
    }

    fn create(&self, spec: &MachineSpec) -> Result<Machine> {
        // Without `noEnv`, a new machine gets the secrets that the account has stored.
        let mut body = json!({"noEnv": true, "ttlSeconds": spec.seconds.unwrap_or(3600)});
        if let Some(size) = &spec.size {
            body["type"] = json!(size);
        }
        if self.flavor.has_labels {
            body["name"] = json!(spec.name);
            body["labels"] = json!({"purpose": spec.tag});
            // In an organisation, every member could otherwise use a machine that has `noEnv`.
            body["visibility"] = json!("private");
        }
        let key = random_id(32)?;
        let reply =
            self.send("POST", &[], Retry::Idempotent, |request| request.header("Idempotency-Key", &key).json(&body));
        let was_refused =
            reply.as_ref().is_ok_and(|reply| (400..500).contains(&reply.status) && ![409, 429].contains(&reply.status));
        let machine = match reply.and_then(|reply| self.sandbox_in(reply)) {
            Err(error) if !self.flavor.has_labels && !was_refused => {
                bail!("{error:#}\nA machine without a name may exist anyway, until its time limit stops it")
            }
            created => created?.into_machine(),
        };
        if !self.flavor.has_labels
            && let Err(error) = self.call("PATCH", &[&machine.id], &json!({"name": spec.name}))
        {
            self.operator.notify(format_args!("{} has no name, so no count will include it: {error:#}", machine.id));
        }
        Ok(machine)
    }

    fn await_boot(&self, id: &str) -> Result<()> {
        self.await_state(id, &["ready", "idle", "running"]).map(drop)
    }

    fn exec(&self, id: &str, script: &str, streams: Streams) -> Result<i32> {
        let seconds = streams.limit.as_secs();
        ensure!(seconds <= LONGEST_COMMAND, "{} ends a command after {LONGEST_COMMAND} s at most", self.flavor.name);
        let (body, deadline) = (json!({"command": script, "timeoutSeconds": seconds}), Instant::now() + BOOT_LIMIT);
        let reply = loop {
            // The service holds a command for up to a minute while the machine starts.
            let time = streams.limit + Duration::from_secs(60);
            let reply = self.send("POST", &[id, "commands"], Retry::IfNotProcessed, |request| {
                request.json(&body).with_extra_time(time)
            })?;
            if reply.status != 409 || !error_code(&reply).ends_with("_starting") || Instant::now() > deadline {
                break reply;
            }
            interrupt::sleep(POLL)?;
        };
        let finished: CommandResult = self.api()?.accepted(reply)?.json()?;
        streams.stdout.write_all(finished.stdout.as_bytes())?;
        streams.stderr.write_all(finished.stderr.as_bytes())?;
        ensure!(!finished.timed_out, "the command did not finish within {seconds} s");
        if finished.stdout_truncated == Some(true) || finished.stderr_truncated == Some(true) {
            bail!("{} cut the command's output short; send it to a file, and read that in parts", self.flavor.name);
        }
        Ok(finished.exit_code.unwrap_or(255))
    }

    fn destroy(&self, id: &str) -> Result<()> {
        let reply =
            self.send("DELETE", &[id], Retry::Idempotent, |request| request.header("X-Ascii-Confirm-Delete", id))?;
        if self.is_not_found(&reply) {
            return Ok(());
        }
        self.require_unblocked(id, &self.api()?.accepted(reply)?.json().unwrap_or_default())
    }

    fn list(&self, spec: &MachineSpec) -> Result<Vec<Machine>> {
        Ok(self.flavor.tagged(all_pages(|cursor| self.page("200", cursor))?, spec))
    }

    fn probe(&self, id: &str) -> Result<MachineStatus> {
        Ok(self.look_up(id, Retry::IdempotentOnce)?.map_or(MachineStatus::Gone, |sandbox| sandbox.status()))
    }

    fn pause(&self, id: &str) -> Result<MachineStatus> {
        let status = self.look_up(id, Retry::Idempotent)?.map_or(MachineStatus::Gone, |sandbox| sandbox.status());
        match status {
            MachineStatus::Running => drop(self.call("POST", &[id, "stop"], &json!({}))?),
            MachineStatus::Paused => {}
            _ => return Ok(status),
        }
        // It runs on until its disk is saved, and that can fail.
        self.await_state(id, &["archived"]).map(|_| MachineStatus::Paused)
    }

    fn resume(&self, id: &str, seconds: Option<u32>) -> Result<()> {
        if self.await_state(id, &["ready", "idle", "running", "archived"])? == "archived" {
            let reply = self.send("POST", &[id, "resume"], Retry::Idempotent, |request| request.json(&json!({})))?;
            // A repeated request finds the machine resuming already.
            if reply.status != 409 || self.probe(id)? != MachineStatus::Running {
                self.api()?.accepted(reply)?;
            }
            self.await_boot(id)?;
        }
        seconds.map_or(Ok(()), |seconds| self.call("PATCH", &[id], &json!({"ttlSeconds": seconds})).map(drop))
    }

    fn keep_alive(&self, id: &str) -> Result<()> {
        self.call("PATCH", &[id], &json!({"ttlSeconds": null})).map(drop)
    }

    fn protected_port(&self, id: &str, port: u16) -> Result<ProtectedPort> {
        let hosted: Value = self.call("POST", &[id, "host"], &json!({"port": port, "public": false}))?.json()?;
        let url = hosted["url"].as_str().context("the answer has no URL")?;
        let url: Url = url.parse().context("the port's URL cannot be used")?;
        let token = url.parameter("_token").filter(|token| !token.is_empty() && hosted["isProtected"] != false);
        let token = token.ok_or_else(|| UnprotectedPort(format!("{} gave it no token", self.flavor.name)))?;
        Ok(ProtectedPort {
            url: url.without_query(),
            credential: ("Cookie", format!("_port_auth={token}")),
            token,
            routing: Vec::new(),
        })
    }

    fn largest_file(&self) -> usize {
        4 * 1024 * 1024
    }

    fn write_file(&self, id: &str, path: &str, content: &[u8]) -> Result<()> {
        let body = json!({"path": path, "content": BASE64_STANDARD.encode(content), "encoding": "base64"});
        let reply = self.send("PUT", &[id, "files"], Retry::Idempotent, |request| {
            request.json(&body).with_extra_time(EXEC_LIMIT)
        })?;
        self.api()?.accepted(reply).map(drop)
    }
}
