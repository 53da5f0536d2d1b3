//! A client for agro-console, the hosted service behind `auth` and `node`.

pub mod credentials;
pub mod login;
pub mod nodes;

use anyhow::{Context, Result, ensure};
use palisade_http::{BufferedResponse, Client, Request, Retry, Url};
use serde_json::Value;

const DEFAULT_URL: &str = "https://console.mifune.dev";

/// A console, and the token that belongs with it. Neither can be changed without the other.
pub struct Console {
    url: Url,
    token: Option<String>,
    client: Client,
}

/// The console's answer to a request that it did not carry out.
#[derive(Debug, thiserror::Error)]
#[error("HTTP {status} {}{}", code.as_deref().unwrap_or("no code"), message.as_ref().map(|text| format!(": {text:.300}")).unwrap_or_default())]
pub struct ApiError {
    pub status: u16,
    pub code: Option<String>,
    message: Option<String>,
}

impl ApiError {
    fn read(reply: &BufferedResponse, token: Option<&str>) -> Self {
        let body: Value = reply.json().unwrap_or_default();
        let message = [&body["error"], &body["error"]["message"], &body["message"]].into_iter().find_map(text);
        Self {
            status: reply.status,
            code: text(&body["code"]).or_else(|| text(&body["error"]["code"])),
            message: message
                .map(|message| token.iter().fold(message, |message, token| message.replace(token, "[token]"))),
        }
    }

    pub fn status_of(error: &anyhow::Error) -> Option<u16> {
        error.downcast_ref::<Self>().map(|api_error| api_error.status)
    }

    /// An answer to a request about a token could quote that token.
    fn without_message(error: anyhow::Error) -> anyhow::Error {
        error.downcast::<Self>().map_or_else(|other| other, |api_error| Self { message: None, ..api_error }.into())
    }
}

pub struct Identity {
    pub login: Option<String>,
    pub role: Option<String>,
    pub org: Option<String>,
    pub token_prefix: Option<String>,
}

pub enum Revoked {
    Now,
    Already,
}

impl Console {
    fn new(url: Option<&str>, token: Option<String>) -> Result<Self> {
        let url: Url = url.unwrap_or(DEFAULT_URL).parse().context("the console's URL cannot be used")?;
        ensure!(url.is_confidential(), "the console at {url} would get its token in the clear; use https");
        Ok(Self { url: url.without_query(), token, client: Client::new()? })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub fn identity(&self) -> Result<Identity> {
        let me: Value = self.call("GET", &["me"], None).map_err(ApiError::without_message)?.json()?;
        ensure!(me.is_object(), "the console's answer does not have the expected form");
        let is_whole_token = |prefix: &String| self.token.as_ref().is_some_and(|token| prefix.contains(token));
        Ok(Identity {
            login: text(&me["login"]),
            role: text(&me["role"]),
            org: text(&me["orgId"]),
            token_prefix: text(&me["tokenPrefix"]).filter(|prefix| !is_whole_token(prefix)),
        })
    }

    pub fn revoke_token(&self) -> Result<Revoked> {
        match self.call("DELETE", &["me", "token"], None) {
            Ok(_) => Ok(Revoked::Now),
            Err(error) if ApiError::status_of(&error) == Some(401) => Ok(Revoked::Already),
            Err(error) => Err(ApiError::without_message(error)),
        }
    }

    fn call(&self, method: &'static str, route: &[&str], body: Option<&Value>) -> Result<BufferedResponse> {
        let url = self.url.join(&["api"])?.join(route)?;
        let mut request = Request::new(method, url).header("Accept", "application/json");
        if let Some(token) = &self.token {
            request = request.credential("Authorization", format!("Bearer {token}"));
        }
        if let Some(body) = body {
            request = request.json(body);
        }
        let retry = if method == "POST" { Retry::IfNotProcessed } else { Retry::Idempotent };
        let reply = self.client.send_with_retry(&request, retry)?;
        // A maintenance or sign-in page says 200 to anything.
        let is_a_page = reply.is_success() && reply.body.trim_ascii_start().starts_with(b"<");
        ensure!(!is_a_page, "the answer from {} is not JSON, but a web page", self.url);
        if reply.is_success() { Ok(reply) } else { Err(ApiError::read(&reply, self.token.as_deref()).into()) }
    }
}

/// The console sends a number in some places where it means text.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

fn host_name() -> String {
    nix::unistd::gethostname().map_or_else(|_| "unknown".into(), |name| name.to_string_lossy().into_owned())
}
