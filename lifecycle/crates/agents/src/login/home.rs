//! The login files in a sandbox's home: finding real ones, and putting stand-ins in their place.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use palisade_access::credentials::Placeholders;
use palisade_system::beneath::Beneath;
use palisade_system::host::Host;
use palisade_system::sandbox_paths::HOME;
use palisade_system::{crypto, disk, display, paths};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::tokens::only;
use super::{Agent, REFRESH_PLACEHOLDER, Source, claude};
use crate::launch::profile::SETTINGS_LIMIT;

pub const HOME_VERB: &str = "__home-logins";
const LOGIN_LIMIT: u64 = 256 * 1024;

/// An agent's login as a sandbox's home has it, or is to have it.
#[derive(Deserialize, Serialize)]
pub struct StandIn {
    pub agent: Agent,
    /// `None` where it is logged out.
    pub(super) login: Option<Value>,
    /// The part that is in Claude Code's state file.
    pub(super) account: Map<String, Value>,
}

/// What a home holds. It comes out of a sandbox, so it may be anything.
#[derive(Deserialize, Serialize)]
pub struct Found(StandIn);

#[derive(Clone, Copy)]
pub enum Home<'a> {
    /// The home itself. No link in it is followed.
    FromOutside(&'a Beneath),
    /// The sandbox's root. Here a link, as to a folder of dotfiles, leads nowhere that the sandbox could not go.
    FromInside(&'a Beneath),
}

impl<'a> Home<'a> {
    fn locate(self, file: &Path) -> (&'a Beneath, PathBuf) {
        match self {
            Self::FromOutside(home) => (home, file.to_owned()),
            Self::FromInside(root) => (root, paths::resolve(&Path::new(HOME).join(file)).iter().skip(1).collect()),
        }
    }
}

fn file_of(agent: Agent) -> PathBuf {
    Path::new(&format!(".{}", agent.program())).join(agent.format().file)
}

fn read_object(home: Home, file: &Path, limit: u64) -> Map<String, Value> {
    let (top, file) = home.locate(file);
    let text = top.read(&file, limit).ok().and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
    serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default()
}

pub fn find(home: Home) -> Vec<Found> {
    let of = |agent| {
        let (mut login, mut account) = (Value::from(read_object(home, &file_of(agent), LOGIN_LIMIT)), Map::new());
        if agent == Agent::Claude {
            login = only(&login, &[claude::KEY]);
            account = read_object(home, Path::new(claude::STATE_FILE), SETTINGS_LIMIT);
            account.retain(|key, _| ["oauthAccount", "primaryApiKey"].contains(&key.as_str()));
        }
        Found(StandIn { agent, login: Some(login), account })
    };
    Agent::ALL.map(of).into()
}

impl StandIn {
    pub fn logged_out(agent: Agent) -> Self {
        Self { agent, login: None, account: Map::new() }
    }

    fn secrets(&self) -> Vec<&str> {
        let in_login = self.login.iter().flat_map(self.agent.format().secrets);
        in_login.chain(self.account.get("primaryApiKey").and_then(Value::as_str)).collect()
    }

    /// The secrets of MCP servers and plugins that were set up inside stay.
    pub fn write(&self, home: Home) -> Result<()> {
        let (file, mut login) = (file_of(self.agent), Map::new());
        let put = |file: &Path, object: Map<String, Value>| {
            let (top, path) = home.locate(file);
            let written = if object.is_empty() {
                top.remove_file(&path)
                    .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
            } else {
                top.write(&path, Value::from(object).to_string().as_bytes(), 0o600)
            };
            written.with_context(|| {
                format!(
                    "cannot write {} in the sandbox's home; remove the file or folder that is in its way",
                    file.display()
                )
            })
        };
        if self.agent == Agent::Claude {
            login = read_object(home, &file, LOGIN_LIMIT);
            login.remove(claude::KEY);
            let before = read_object(home, Path::new(claude::STATE_FILE), SETTINGS_LIMIT);
            let mut state = before.clone();
            state.retain(|key, _| !["oauthAccount", "primaryApiKey"].contains(&key.as_str()));
            state.extend(self.account.clone());
            if !self.secrets().is_empty() {
                state.insert("hasCompletedOnboarding".into(), true.into());
            }
            if state != before {
                put(Path::new(claude::STATE_FILE), state)?;
            }
        }
        login.extend(self.login.iter().filter_map(Value::as_object).flat_map(Map::clone));
        put(&file, login)
    }
}

impl Found {
    pub fn agent(&self) -> Agent {
        self.0.agent
    }

    /// Whether it holds more than the placeholders that are remembered in `records`.
    pub fn is_real(&self, records: &Path) -> Result<bool> {
        Ok(!self.real_secrets(records)?.is_empty())
    }

    fn real_secrets(&self, records: &Path) -> Result<Vec<&str>> {
        let (mut secrets, placeholders) = (self.0.secrets(), Placeholders::open(records)?);
        secrets.retain(|secret| *secret != REFRESH_PLACEHOLDER && !placeholders.has(secret));
        Ok(secrets)
    }

    /// Whether it has a real secret that the host's login lacks.
    pub fn is_unique(&self, records: &Path, host: &Host) -> Result<bool> {
        let (agent, source) = (self.agent(), Source::of_host(self.agent(), host));
        let on_host = StandIn { agent, login: source.read().unwrap_or_default(), account: source.account(host) };
        Ok(self.real_secrets(records)?.iter().any(|secret| !on_host.secrets().contains(secret)))
    }

    /// Keeps a real login in `records`, unless the host has the same. It may be the only one that still works.
    pub fn set_aside(&self, records: &Path, host: &Host) -> Result<()> {
        if !self.is_unique(records, host)? {
            return Ok(());
        }
        let (agent, source, secrets) = (self.agent(), Source::of_host(self.agent(), host), self.real_secrets(records)?);
        let name = format!("{}-{}", agent.program(), &crypto::digest(secrets.concat().as_bytes())[..8]);
        let aside = Source { agent, folder: records.join("removed-logins").join(name) };
        self.store_in(&aside)?;
        host.operator.notify(format_args!(
            "a real login of {}'s was in the sandbox's home, and is now in {}; if the host is logged out, run: {}",
            agent.program(),
            display::path(&aside.folder),
            source.log_in_command()
        ));
        Ok(())
    }

    pub fn store_in(&self, source: &Source) -> Result<()> {
        let folder = disk::private_directory(source.folder.clone())?;
        if !self.0.account.is_empty() {
            disk::write_json(&folder.join(claude::STATE_FILE), &self.0.account)?;
        }
        disk::write_json(&source.file(), &self.0.login)
    }
}

/// Inside a long-lived sandbox: writes the stand-ins that are on standard input, and prints what the home then holds.
pub fn serve() -> Result<()> {
    let stand_ins: Vec<StandIn> = serde_json::from_reader(io::stdin().lock())?;
    let root = Beneath::open(Path::new("/"))?;
    let home = Home::FromInside(&root);
    stand_ins.iter().try_for_each(|stand_in| stand_in.write(home))?;
    Ok(serde_json::to_writer(io::stdout(), &find(home))?)
}
