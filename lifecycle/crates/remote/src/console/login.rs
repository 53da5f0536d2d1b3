//! The device flow: the operator approves a code in a browser while we poll for the token.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use palisade_system::variables;
use serde_json::{Value, json};

use super::credentials::{self, StoredLogin, URL_VARIABLE};
use super::{ApiError, Console, host_name, text};

const SLOW_DOWN: Duration = Duration::from_secs(5);
const EXPIRED: &str = "the code expired before it was approved; run palisade auth login again";

pub struct DeviceLogin {
    pub console: Console,
    pub verification_uri: String,
    pub user_code: String,
    device_code: String,
    interval: Duration,
    expiry: Instant,
}

impl DeviceLogin {
    pub fn start(url: Option<String>) -> Result<Self> {
        let url = url.filter(|url| !url.trim().is_empty()).or_else(|| variables::text(URL_VARIABLE));
        let console = Console::new(url.as_deref(), None)?;
        credentials::require_writable_folder()?;
        let reply = console.call("POST", &["cli", "device"], Some(&json!({"clientName": host_name()})));
        let grant: Value = reply.map_err(ApiError::without_message)?.json()?;
        let seconds = |name: &str, default: f64| {
            let given = grant[name].as_f64().filter(|seconds| *seconds > 0.0);
            Duration::from_secs_f64(given.unwrap_or(default).clamp(0.1, 86_400.0))
        };
        Ok(Self {
            verification_uri: required(&grant, "verification_uri")?,
            user_code: required(&grant, "user_code")?,
            device_code: required(&grant, "device_code")?,
            interval: seconds("interval", 5.0),
            expiry: Instant::now() + seconds("expires_in", 900.0),
            console,
        })
    }

    /// Waits for the approval, stores the token, and gives the name that it logs in as.
    pub fn finish(&mut self) -> Result<String> {
        let issued = self.await_approval()?;
        let stored = StoredLogin {
            url: self.console.url.to_string(),
            token: required(&issued, "token")?,
            token_id: required(&issued, "tokenId")?,
            token_prefix: required(&issued, "tokenPrefix")?,
            login: required(&issued, "login")?,
        };
        credentials::save(&stored)?;
        Ok(stored.login)
    }

    fn await_approval(&mut self) -> Result<Value> {
        let body = json!({"device_code": self.device_code});
        while Instant::now() + self.interval <= self.expiry {
            thread::sleep(self.interval);
            let error = match self.console.call("POST", &["cli", "device", "token"], Some(&body)) {
                Ok(reply) => return reply.json(),
                Err(error) => ApiError::without_message(error),
            };
            let code = error.downcast_ref::<ApiError>().and_then(|api_error| api_error.code.as_deref());
            match code.map(str::to_ascii_lowercase).as_deref() {
                Some("authorization_pending") => {}
                Some("slow_down") => self.interval += SLOW_DOWN,
                Some("access_denied") => return Err(error.context("the login was denied")),
                Some("expired_token") => return Err(error.context(EXPIRED)),
                _ => return Err(error),
            }
        }
        bail!(EXPIRED)
    }
}

fn required(answer: &Value, name: &str) -> Result<String> {
    text(&answer[name]).with_context(|| format!("the console's answer has no {name}"))
}
