//! Asks agentproto's daemons how their sessions ended.

use std::collections::HashMap;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use palisade_http::{Client, Request, Retry, Url};
use palisade_policies::text;
use palisade_system::variables;
use serde::Deserialize;
use serde::de::DeserializeOwned;

const URL_VARIABLE: &str = "AGENTPROTO_DAEMON_URL";

#[derive(Deserialize)]
struct Daemon {
    port: u16,
    pid: i32,
    bind: Option<String>,
}

#[derive(Deserialize)]
struct Sessions {
    sessions: Vec<Session>,
}

#[derive(Deserialize)]
struct Session {
    id: String,
    status: String,
}

#[derive(Deserialize)]
struct Workspaces {
    workspaces: Vec<Workspace>,
}

#[derive(Deserialize)]
struct Workspace {
    path: PathBuf,
}

pub(super) fn has_ended(status: &str) -> bool {
    matches!(status, "error" | "killed" | "exited")
}

/// The status of each session. Where two daemons know one, it has ended only if both say so.
pub(super) fn session_statuses() -> Result<HashMap<String, String>> {
    let daemons = daemons()?;
    ensure!(!daemons.is_empty(), "no agentproto daemon is running; start one, or set {URL_VARIABLE}");
    let (client, mut statuses) = (Client::new()?, HashMap::<String, String>::new());
    for daemon in daemons {
        let ask = || -> Result<Sessions> {
            let reply =
                client.send_with_retry(&Request::new("GET", daemon.join(&["sessions"])?), Retry::IdempotentOnce)?;
            ensure!(reply.is_success(), "the daemon answered HTTP {}", reply.status);
            reply.json()
        };
        for session in ask().with_context(|| format!("cannot ask agentproto's daemon at {daemon}"))?.sessions {
            if statuses.get(&session.id).is_none_or(|known| has_ended(known)) {
                statuses.insert(session.id, session.status);
            }
        }
    }
    Ok(statuses)
}

fn daemons() -> Result<Vec<Url>> {
    if let Some(url) = variables::text(URL_VARIABLE) {
        return Ok(vec![url.parse().with_context(|| format!("{URL_VARIABLE} cannot be used"))?]);
    }
    let home = super::agentproto_home()?;
    let files = fs::read_dir(home.join("daemons")).into_iter().flatten().flatten();
    let registered: Vec<Url> = files.filter_map(|file| running_daemon(&file.path())).collect();
    if !registered.is_empty() {
        return Ok(registered);
    }
    let workspaces = read::<Workspaces>(&home.join("workspaces.json")).into_iter().flat_map(|all| all.workspaces);
    let found = workspaces.filter_map(|workspace| running_daemon(&workspace.path.join(".agentproto/runtime.json")));
    // An agent can write to a workspace, so its file may not send us to another host.
    Ok(found.filter(Url::is_loopback).collect())
}

fn running_daemon(file: &Path) -> Option<Url> {
    let daemon: Daemon = read(file)?;
    if daemon.pid <= 0 || kill(Pid::from_raw(daemon.pid), None) == Err(nix::Error::ESRCH) {
        return None;
    }
    let bound = daemon.bind.and_then(|bind| bind.parse::<IpAddr>().ok()).filter(|address| !address.is_unspecified());
    format!("http://{}", SocketAddr::new(bound.unwrap_or(Ipv4Addr::LOCALHOST.into()), daemon.port)).parse().ok()
}

fn read<T: DeserializeOwned>(file: &Path) -> Option<T> {
    serde_json::from_str(&text::read(file, 1024 * 1024).ok()?).ok()
}
