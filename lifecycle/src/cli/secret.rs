//! `palisade secret`

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use palisade_policies::hosts::Binding;
use palisade_policies::settings::{FILE_NAME, Settings};
use serde_json::json;

use crate::host::refuse_inside_sandbox;
use crate::report::{self, say};
use crate::sandboxes::credentials::{Holder, rotate_everywhere};
use crate::sandboxes::{Entry, Name, Registry, take_turn};
use crate::secrets::{self, Key, Store};
use crate::state::StateHome;
use crate::{credentials, settings};

// Names are parsed here and not by clap, whose errors would repeat a value that was typed by mistake.
#[derive(Subcommand)]
pub(super) enum Command {
    /// Store a secret, typed unseen or read from standard input
    Set {
        /// The secret's name, such as GH_TOKEN
        key: String,
        #[arg(hide = true)]
        value: Vec<String>,
        /// Also bind it: sandboxes get a placeholder, and the proxy adds the value toward this host; repeatable
        #[arg(long, value_name = "HOST")]
        host: Vec<String>,
        #[command(flatten)]
        place: Place,
    },
    /// List the secrets, with their values masked
    List {
        #[command(flatten)]
        place: Place,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a secret's value
    Get {
        /// The secret's name
        key: String,
        #[command(flatten)]
        place: Place,
    },
}

#[derive(Args)]
pub(super) struct Place {
    /// Use this sandbox's secrets [default: your own, in the state home]
    #[arg(long, value_name = "NAME")]
    sandbox: Option<Name>,
}

impl Place {
    fn entry(&self, state: &StateHome) -> Result<Option<Entry>> {
        self.sandbox.clone().map(|name| Registry::open(state)?.find(Some(name))).transpose()
    }

    fn store(&self) -> Result<Store> {
        let state = StateHome::open()?;
        Ok(Store::at(self.entry(&state)?.as_ref().map_or(state.path(), |entry| &entry.folder)))
    }

    fn flag(&self) -> String {
        self.sandbox.as_ref().map(|name| format!(" --sandbox {name}")).unwrap_or_default()
    }
}

pub(super) fn run(command: Command) -> Result<ExitCode> {
    refuse_inside_sandbox()?;
    match command {
        Command::Set { key, value, host, place } => {
            anyhow::ensure!(
                value.is_empty(),
                "other users can read a program's arguments; give the name alone, then type the value or pipe it in"
            );
            set(key.parse()?, &host, &place)?;
        }
        Command::List { place, json } => list(&place, json)?,
        Command::Get { key, place } => {
            let key: Key = key.parse()?;
            let missing = || format!("{key} is not set; set it: palisade secret set {key}{}", place.flag());
            writeln!(io::stdout(), "{}", place.store()?.get(&key)?.with_context(missing)?.expose())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn set(key: Key, hosts: &[String], place: &Place) -> Result<()> {
    let store = place.store()?;
    let binding = (!hosts.is_empty()).then(|| format!("{key}={}", hosts.join(",")).parse::<Binding>()).transpose();
    let binding = binding.context("--host")?;
    let file = store.path().with_file_name(FILE_NAME);
    let mut additions = Settings::default();
    additions.access.credentials.extend(binding.clone());
    let value = secrets::read_value(&key)
        .and_then(|value| credentials::check_new_value(&key, &value, &additions, &file).map(|()| value))
        .with_context(|| format!("{key} was not changed"))?;
    let state = StateHome::open()?;
    let entry = place.entry(&state)?;
    let turn = entry.as_ref().map(take_turn).transpose()?;
    // The binding comes first, since a sandbox's shell is given any secret of its own that has none.
    binding.as_ref().map(|_| settings::add(&file, additions)).transpose()?;
    store.set(&[(key.clone(), value)])?;
    let rotated = match entry.as_ref().zip(turn.as_ref()) {
        Some((entry, turn)) => Holder::sandbox(entry, &state, turn).rotate(),
        None => rotate_everywhere(&state),
    };
    writeln!(io::stdout(), "{key} is stored in {}", report::path(&store.path()))?;
    if let Some(binding) = binding {
        let whose = if place.sandbox.is_some() { "that sandbox" } else { "every sandbox" };
        writeln!(io::stdout(), "{binding} is bound in {}, for {whose} from its next start", report::path(&file))?;
    }
    rotated
}

fn list(place: &Place, json: bool) -> Result<()> {
    let store = place.store()?;
    let parsed = store.read()?;
    for line in &parsed.unreadable_lines {
        say(format_args!("{}:{line} is not KEY=value, and is ignored", report::path(&store.path())));
    }
    if json {
        let rows = parsed.secrets.iter().map(|(key, value)| json!({"name": key.as_str(), "masked": value.masked()}));
        return Ok(writeln!(io::stdout(), "{}", report::json_line(&rows.collect()))?);
    }
    if parsed.secrets.is_empty() {
        say(format_args!("there are no secrets; add one: palisade secret set KEY{}", place.flag()));
    }
    let width = parsed.secrets.iter().map(|(key, _)| key.as_str().len()).max().unwrap_or_default();
    for (key, value) in &parsed.secrets {
        writeln!(io::stdout(), "{key:width$}  {}", value.masked())?;
    }
    Ok(())
}
