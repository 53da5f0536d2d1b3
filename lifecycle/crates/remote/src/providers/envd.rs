//! A client for envd, the daemon in an E2B machine. It speaks the Connect protocol, with JSON.

use std::io::{ErrorKind, Read};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use palisade_http::{Client, Request, Retry, Url};
use palisade_system::crypto::random_id;
use serde_json::{Value, json};

use super::provider::EXEC_LIMIT;
use crate::streams::Streams;

pub(super) const PORT: u16 = 49983;
const LAST_FRAME: u8 = 2;
const MAX_FRAME: u32 = 16 * 1024 * 1024;

pub(super) struct EnvdClient {
    pub(super) url: Url,
    pub(super) routing: Vec<(&'static str, String)>,
    pub(super) token: Option<String>,
    pub(super) version: String,
}

impl EnvdClient {
    /// Before 0.4 envd has no default user.
    fn user(&self) -> Option<&'static str> {
        ["0.0.", "0.1.", "0.2.", "0.3."].iter().any(|old| self.version.starts_with(old)).then_some("user")
    }

    fn request(&self, url: Url) -> Request {
        let request = Request::new("POST", url);
        let request = self.routing.iter().fold(request, |request, (name, value)| request.header(name, value));
        self.token.iter().fold(request, |request, token| request.credential("X-Access-Token", token))
    }

    pub(super) fn run(&self, script: &str, streams: Streams) -> Result<i32> {
        let message =
            json!({"process": {"cmd": "/bin/bash", "args": ["-l", "-c", script]}, "stdin": false}).to_string();
        let frame = [&[0][..], &u32::try_from(message.len())?.to_be_bytes(), message.as_bytes()].concat();
        let mut request = self
            .request(self.url.join(&["process.Process", "Start"])?)
            .header("Connect-Protocol-Version", "1")
            .header("Connect-Timeout-Ms", streams.limit.as_millis().to_string())
            .header("Keepalive-Ping-Interval", "50")
            .body("application/connect+json", frame)
            .with_extra_time(streams.limit);
        if let Some(user) = self.user() {
            request = request.header("Authorization", format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:"))));
        }
        let response = Client::new()?.open(&request)?;
        ensure!(response.status() == 200, "the machine answered HTTP {}", response.status());
        relay(response, streams)
    }

    pub(super) fn write_file(&self, path: &str, content: &[u8]) -> Result<()> {
        let url = self.url.join(&["files"])?.with_parameter("path", path);
        let url = self.user().into_iter().fold(url, |url, user| url.with_parameter("username", user));
        let boundary = random_id(48)?;
        let head = format!("--{boundary}\r\nContent-Disposition: form-data; name=\"file\"; filename=\"file\"\r\n\r\n");
        let body = [head.as_bytes(), content, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
        let request = self.request(url).body(&format!("multipart/form-data; boundary={boundary}"), body);
        let reply = Client::new()?.send_with_retry(&request.with_extra_time(EXEC_LIMIT), Retry::Idempotent)?;
        ensure!(reply.is_success(), "the machine answered HTTP {}", reply.status);
        Ok(())
    }
}

/// Only an `end` event is a status: a stream that just stops is not a success.
pub fn relay(mut frames: impl Read, streams: Streams) -> Result<i32> {
    const BROKEN: &str = "the command's output ended before its status; it may still be running";
    loop {
        let mut head = [0; 5];
        match frames.read_exact(&mut head) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => bail!(BROKEN),
            read => read.context(BROKEN)?,
        }
        let [flags, length @ ..] = head;
        let length = u32::from_be_bytes(length);
        ensure!(length <= MAX_FRAME, "the machine's answer is not a Connect stream");
        let mut payload = vec![0; length as usize];
        frames.read_exact(&mut payload).context(BROKEN)?;
        let message: Value = serde_json::from_slice(&payload).context("the machine's answer is not JSON")?;
        if flags & LAST_FRAME != 0 {
            match (message["error"]["code"].as_str(), message["error"]["message"].as_str().unwrap_or_default()) {
                (Some("deadline_exceeded"), _) => {
                    bail!("the command did not finish within {} s", streams.limit.as_secs())
                }
                (Some(code), why) => bail!("the machine did not run the command: {code:.50}: {why:.300}"),
                (None, _) => bail!(BROKEN),
            }
        }
        let event = &message["event"];
        if event["end"].is_object() {
            // Protobuf leaves a zero out, and a command that a signal ended has -1.
            let code = event["end"]
                .get("exitCode")
                .map_or(Some(0), Value::as_i64)
                .context("the command's status is not a number")?;
            return Ok(u8::try_from(code).map_or(255, i32::from));
        }
        let decoded = |name: &str| BASE64_STANDARD.decode(event["data"][name].as_str().unwrap_or_default());
        streams.stdout.write_all(&decoded("stdout")?).and_then(|()| streams.stdout.flush())?;
        streams.stderr.write_all(&decoded("stderr")?)?;
    }
}
