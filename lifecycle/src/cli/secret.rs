//! `palisade secret`

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use palisade_access::credentials::Bindings;
use palisade_access::secrets::{self, Store};
use palisade_access::secrets::{Key, Secret};
use palisade_policies::hosts::Binding;
use palisade_sandbox::long_lived::{Name, Registry, SandboxEntry};
use palisade_system::display;
use palisade_system::host::{Host, refuse_inside_sandbox};
use palisade_system::state::StateHome;
use serde_json::json;

use super::output;
use crate::allowlist::everywhere;
use crate::runtimes::RUNTIMES;
use crate::terminal::{OPERATOR, print_notice};

const MASKED: &str = "****";

// Names are parsed here and not by clap, whose errors would repeat a value that was typed by mistake.
#[derive(Subcommand)]
pub(super) enum Command {
    /// Store a secret, read from a hidden prompt or from standard input
    Set {
        /// The secret's name, such as GH_TOKEN
        key: String,
        #[arg(hide = true)]
        value: Vec<String>,
        /// Make it a credential for this host: sandboxes get a placeholder, and the proxy adds the real value to
        /// requests. Repeatable; replaces any earlier hosts
        #[arg(long, value_name = "HOST")]
        host: Vec<String>,
        /// Give sandboxes the real value as an environment variable, by adding its name to access.env
        #[arg(long, conflicts_with = "host")]
        env: bool,
        #[command(flatten)]
        place: StoreOwner,
    },
    /// Delete a secret and its host bindings, and withdraw it from running sandboxes
    #[command(visible_alias = "rm")]
    Unset {
        /// The secret's name
        key: String,
        #[command(flatten)]
        place: StoreOwner,
    },
    /// List the secrets, with their values masked
    List {
        #[command(flatten)]
        place: StoreOwner,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a secret's value
    Get {
        /// The secret's name
        key: String,
        #[command(flatten)]
        place: StoreOwner,
    },
}

#[derive(Args)]
pub(super) struct StoreOwner {
    /// Use this sandbox's secrets [default: your own, in ~/.palisade]
    #[arg(long, value_name = "NAME")]
    sandbox: Option<Name>,
}

impl StoreOwner {
    fn entry(&self, state: &StateHome) -> Result<Option<SandboxEntry>> {
        self.sandbox.clone().map(|name| Registry::open(state)?.find(Some(name))).transpose()
    }

    fn store(&self) -> Result<Store> {
        let state = StateHome::open()?;
        Ok(Store::at(self.entry(&state)?.as_ref().map_or(state.path(), |entry| &entry.folder), OPERATOR))
    }

    /// Makes a change to the store, and has the proxies in containers take it on.
    fn rotating(&self, change: impl FnOnce() -> Result<()>) -> Result<()> {
        let state = StateHome::open()?;
        let Some(entry) = self.entry(&state)? else {
            return change().and_then(|()| RUNTIMES.rotate_everywhere(&state));
        };
        let lock = RUNTIMES.lock_sandbox(&entry)?;
        change().and_then(|()| RUNTIMES.rotate(&entry, &state, &lock))
    }

    /// Has the long-lived sandboxes that run take on their bindings.
    fn rebind(&self) -> Result<()> {
        let only = self.entry(&StateHome::open()?)?;
        let host = &Host::current(OPERATOR)?;
        let said = match only {
            Some(entry) => Vec::from_iter(everywhere::apply_live_in(host, &entry, "access.credentials")),
            None => everywhere::apply_live(host, "access.credentials")?,
        };
        said.iter().for_each(print_notice);
        Ok(())
    }

    fn flag(&self) -> String {
        self.sandbox.as_ref().map(|name| format!(" --sandbox {name}")).unwrap_or_default()
    }
}

pub(super) fn run(command: Command) -> Result<ExitCode> {
    refuse_inside_sandbox()?;
    match command {
        Command::Set { key, value, host, env, place } => {
            ensure!(
                value.is_empty(),
                "other users can read a program's arguments; give the name alone, then type the value or pipe it in"
            );
            set(key.parse()?, &host, env, &place)?;
        }
        Command::Unset { key, place } => unset(&key.parse()?, &place)?,
        Command::List { place, json } => list(&place, json)?,
        Command::Get { key, place } => {
            let key: Key = key.parse()?;
            let missing = || format!("{key} is not set; set it: palisade secret set {key}{}", place.flag());
            writeln!(io::stdout(), "{}", place.store()?.get(&key)?.with_context(missing)?.expose())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn set(key: Key, hosts: &[String], is_passed: bool, place: &StoreOwner) -> Result<()> {
    let breaks_shells = (is_passed || place.sandbox.is_some()) && secrets::is_reserved(key.as_str());
    ensure!(!breaks_shells, "a sandbox's shells need the real value of {key}; choose another name");
    let store = place.store()?;
    let binding = (!hosts.is_empty()).then(|| format!("{key}={}", hosts.join(",")).parse::<Binding>()).transpose();
    let binding =
        binding.context("--host takes a host's name, such as api.example.com, and makes a credential of it")?;
    // Settings that cannot be read are in the way only if they have to be changed.
    let mut bindings = match Bindings::for_store(&store) {
        Err(error) if binding.is_some() || is_passed => return Err(error),
        read => read.ok(),
    };
    let check = |value: &Secret| bindings.iter().try_for_each(|bindings| bindings.check(&key, value, binding.as_ref()));
    let value = super::secret_input::read_value(&key)
        .and_then(|value| check(&value).map(|()| value))
        .with_context(|| format!("{key} was not changed"))?;
    if env::var_os(key.as_str()).is_some_and(|exported| !exported.is_empty() && exported != value.expose()) {
        print_notice(format_args!(
            "your environment has another {key}, which `palisade run` takes first; to use this one: unset {key}"
        ));
    }
    place.rotating(|| {
        // The binding comes first, or a name that is in access.env would be passed in meanwhile.
        if let Some(bindings) = bindings.as_mut().filter(|_| binding.is_some()) {
            bindings.replace(&key, binding.as_ref())?;
        }
        bindings.iter_mut().filter(|_| is_passed).try_for_each(|bindings| bindings.pass(&key, true))?;
        store.set(&[(key.clone(), value)])?;
        Ok(writeln!(io::stdout(), "{key} is stored in {}", display::path(&store.path()))?)
    })?;
    if let Some(name) = place.sandbox.as_ref().filter(|_| bindings.as_ref().is_some_and(|it| !it.uses(&key))) {
        print_notice(format_args!(
            "{name} is not given it yet. Set it again with --host HOST to keep it outside, or with --env to pass it in"
        ));
    } else if bindings.as_ref().is_some_and(|it| !it.uses(&key)) {
        print_notice(format_args!(
            "a sandbox gets the secret only if you pass: --credential {key}=HOST, or --env {key}"
        ));
    }
    if let Some(bindings) = bindings.filter(|_| binding.is_some()) {
        let owner = if place.sandbox.is_some() { "that sandbox" } else { "every sandbox" };
        let (hosts, file) = (hosts_of(&bindings, &key), display::path(&bindings.file));
        writeln!(io::stdout(), "{key}={hosts} is bound in {file}, for {owner}")?;
        place.rebind()?;
    }
    Ok(())
}

fn unset(key: &Key, place: &StoreOwner) -> Result<()> {
    let store = place.store()?;
    let mut was_stored = false;
    // The value goes first, and whatever state the settings are in: it may have leaked.
    place.rotating(|| store.unset(key).map(|had| was_stored = had))?;
    if was_stored {
        writeln!(io::stdout(), "{key} is removed from {}", display::path(&store.path()))?;
    }
    let mut bindings = Bindings::for_store(&store)?;
    let file = display::path(&bindings.file).to_string();
    if was_stored {
        bindings.pass(key, false)?;
    }
    if bindings.name(key) {
        bindings.replace(key, None)?;
        writeln!(io::stdout(), "the secret's binding is removed from {file}")?;
        place.rebind()?;
    } else {
        ensure!(was_stored, "{key} is not set; see: palisade secret list{}", place.flag());
    }
    if !bindings.hosts(key).is_empty() {
        print_notice(format_args!("a built-in binding in {file} still wants {key}, for {}", hosts_of(&bindings, key)));
    }
    Ok(())
}

fn hosts_of(bindings: &Bindings, key: &Key) -> String {
    Vec::from_iter(bindings.hosts(key).iter().map(ToString::to_string)).join(",")
}

fn list(place: &StoreOwner, json: bool) -> Result<()> {
    let store = place.store()?;
    let parsed = store.read()?;
    let bindings = Bindings::for_store(&store).ok();
    if json {
        let hosts = |key| Vec::from_iter(bindings.iter().flat_map(|it| it.hosts(key)).map(|host| host.to_string()));
        let rows =
            parsed.secrets.iter().map(|(key, _)| json!({"name": key.as_str(), "masked": MASKED, "hosts": hosts(key)}));
        return Ok(writeln!(io::stdout(), "{}", output::json_line(&rows.collect()))?);
    }
    if parsed.secrets.is_empty() {
        print_notice(format_args!("there are no secrets; add one: palisade secret set KEY{}", place.flag()));
    }
    let width = parsed.secrets.iter().map(|(key, _)| key.as_str().len()).max().unwrap_or_default();
    for (key, _) in &parsed.secrets {
        let hosts = bindings.as_ref().map(|bindings| hosts_of(bindings, key)).filter(|hosts| !hosts.is_empty());
        let hosts = hosts.map(|hosts| format!("  for {hosts}")).unwrap_or_default();
        writeln!(io::stdout(), "{key:width$}  {MASKED}{hosts}")?;
    }
    Ok(())
}
