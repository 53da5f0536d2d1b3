//! What the providers with an HTTP API have in common: a key, a base URL, JSON errors and pages.

use std::collections::HashSet;
use std::io::ErrorKind;

use anyhow::{Context, Result, anyhow, bail, ensure};
use palisade_http::{BufferedResponse, Client, Request, Retry, Url};
use palisade_policies::text;
use palisade_system::{display, variables};
use serde_json::Value;

const MAX_PAGES: usize = 1000;

pub(super) struct Api {
    provider: &'static str,
    base: Url,
    key: String,
    /// The header for the key, and what comes before the key in it.
    scheme: (&'static str, &'static str),
    client: Client,
}

impl Api {
    /// `url_variable` overrides `default_url`.
    pub(super) fn new(
        provider: &'static str,
        url_variable: &str,
        default_url: &str,
        scheme: (&'static str, &'static str),
    ) -> Result<Self> {
        let base = variables::text(url_variable).as_deref().unwrap_or(default_url).parse();
        let base = base.with_context(|| format!("{url_variable} cannot be used"))?;
        Ok(Self { provider, base, key: key(provider)?, scheme, client: Client::new()? })
    }

    pub(super) fn url(&self, path: &[&str]) -> Result<Url> {
        self.base.join(path)
    }

    pub(super) fn request(&self, method: &'static str, url: Url) -> Request {
        let (header, before) = self.scheme;
        Request::new(method, url)
            .header("Accept", "application/json")
            .credential(header, format!("{before}{}", self.key))
    }

    pub(super) fn send(&self, request: &Request, retry: Retry) -> Result<BufferedResponse> {
        Ok(self.client.send_with_retry(request, retry)?)
    }

    pub(super) fn accepted(&self, reply: BufferedResponse) -> Result<BufferedResponse> {
        if reply.is_success() {
            return Ok(reply);
        }
        let body: Value = reply.json().unwrap_or_default();
        let details: Vec<&str> = [&body["code"], &body["message"]].into_iter().filter_map(Value::as_str).collect();
        let details =
            details.iter().map(|part| format!(": {:.300}", part.replace(&self.key, "[key]"))).collect::<String>();
        let hint = if reply.status == 401 { format!("; check {}", key_variable(self.provider)) } else { String::new() };
        bail!("{} answered HTTP {}{details}{hint}", self.provider, reply.status)
    }

    pub(super) fn call(&self, request: &Request, retry: Retry) -> Result<BufferedResponse> {
        self.accepted(self.send(request, retry)?)
    }
}

fn key_variable(provider: &str) -> String {
    format!("{}_API_KEY", provider.to_uppercase())
}

/// From the environment, else from the file that agentproto keeps.
fn key(provider: &str) -> Result<String> {
    let variable = key_variable(provider);
    if let Some(key) = variables::text(&variable) {
        return Ok(key);
    }
    let file = crate::agentproto_home()?.join(format!("sandbox-creds/{provider}.json"));
    let shown = display::path(&file);
    let content = match text::read(&file, 64 * 1024) {
        Err(error) if error.kind() == ErrorKind::NotFound => bail!("{provider} needs a key; set {variable}"),
        read => read.with_context(|| format!("cannot read {shown}"))?,
    };
    let stored: Value = serde_json::from_str(&content).map_err(|_| anyhow!("{shown} is not JSON"))?;
    let key = stored["apiKey"].as_str().map(str::trim).filter(|key| !key.is_empty());
    key.map(String::from).with_context(|| format!("{shown} has no apiKey; add one, or set {variable}"))
}

/// All of a list. `page` takes a cursor, and gives its items and the next cursor.
pub(super) fn all_pages<T>(mut page: impl FnMut(Option<&str>) -> Result<(Vec<T>, Option<String>)>) -> Result<Vec<T>> {
    let (mut all, mut cursor, mut seen) = (Vec::new(), None::<String>, HashSet::new());
    loop {
        let (items, next) = page(cursor.as_deref())?;
        all.extend(items);
        let Some(next) = next else { return Ok(all) };
        ensure!(seen.insert(next.clone()) && seen.len() < MAX_PAGES, "the list's pages never end");
        cursor = Some(next);
    }
}
