//! Tracing to Langfuse: from the operator's settings and keys to the files that agents' plugins read.

pub mod files;
pub(crate) mod plugins;
mod protocol;
pub mod tracing_settings;

use std::path::PathBuf;

use anyhow::{Context, Result};
use palisade_access::secrets::Key;
use palisade_access::secrets::Store;
use palisade_access::settings;
use palisade_policies::settings::{FILE_NAME, LangfuseSettings, Settings, Sources};
use palisade_sandbox::long_lived::{SandboxEntry, SettingsLayers, credentials};
use palisade_sandbox::runtime::Sandbox;
use palisade_sandbox::runtimes::Runtimes;
use palisade_system::host::Host;

pub use self::protocol::{INSIDE_VERB, ItemState, ItemStatus, Report, Task, TracingRequest};
use self::tracing_settings::{KEYS, TracingSettings, require_plain};

impl TracingRequest {
    /// Inspects or writes the files and plugins in this process's home.
    pub fn run(&self, host: &Host) -> Report {
        let asks_agents = self.tracing.enabled && self.task != Task::Write;
        let plugins = asks_agents.then(|| plugins::sync(host, self.task == Task::WriteWithPlugins));
        // After the plugins, whose installers edit the same settings.
        Report { files: files::sync(host, self), plugins: plugins.unwrap_or_default() }
    }
}

/// Where tracing is set up: in a sandbox, or else on the host.
pub struct TracingTarget {
    pub host: Host,
    pub runtimes: Runtimes,
    pub sandbox: Option<Box<dyn Sandbox>>,
}

impl TracingTarget {
    fn entry(&self) -> Option<&SandboxEntry> {
        self.sandbox.as_ref().map(|sandbox| sandbox.entry())
    }

    fn folder(&self) -> PathBuf {
        self.entry().map_or(self.host.state.path(), |entry| &entry.folder).to_owned()
    }

    pub fn store(&self) -> Store {
        Store::at(&self.folder(), self.host.operator)
    }

    /// The flag that points `config set` and `secret set` at this target.
    pub fn flag(&self) -> String {
        self.entry().map(|entry| format!(" --sandbox {}", entry.name)).unwrap_or_default()
    }

    pub fn settings(&self) -> Result<LangfuseSettings> {
        if let Some(entry) = self.entry() {
            return Ok(SettingsLayers::of(entry)?.load_trusted()?.langfuse);
        }
        let mut sources = Sources::discover(&self.host.directory);
        sources.project = None;
        Ok(settings::load_trusted(&sources, Settings::default())?.langfuse)
    }

    pub fn tracing(&self, settings: &LangfuseSettings) -> Result<TracingSettings> {
        TracingSettings::of(settings, self.entry().map_or("host", |entry| entry.name.as_str()))
    }

    pub fn change(&self, edit: impl FnOnce(&mut LangfuseSettings)) -> Result<()> {
        let _lock = self.entry().map(|entry| self.runtimes.lock_sandbox(entry)).transpose()?;
        settings::change(&self.folder().join(FILE_NAME), |settings| {
            edit(&mut settings.langfuse);
            Ok(())
        })
    }

    /// The keys that go into a file. One that is bound to a host stays outside the sandbox.
    pub fn unbound_keys(&self) -> Result<Vec<Key>> {
        let bound = self.entry().map(credentials::withheld).transpose()?.unwrap_or_default();
        KEYS.into_iter().filter(|name| !bound.iter().any(|key| key.as_str() == *name)).map(str::parse).collect()
    }

    pub fn run(&self, task: Task, tracing: TracingSettings) -> Result<Report> {
        let value = |key: Key| {
            let advice = || format!("{key} is not set; to set it: palisade secret set {key}{}", self.flag());
            let secret = self.store().get(&key)?.with_context(advice)?;
            require_plain(key.as_str(), secret.expose()).map(|()| (key.to_string(), secret.expose().to_owned()))
        };
        let keys = self.unbound_keys()?.into_iter().filter(|_| tracing.enabled).map(value).collect::<Result<_>>()?;
        let request = TracingRequest { task, tracing, keys };
        let Some(sandbox) = &self.sandbox else { return Ok(request.run(&self.host)) };
        let words = ["langfuse", INSIDE_VERB].map(String::from);
        let (status, answer) = sandbox.inside()?.run_inside(&self.host, &words, &serde_json::to_string(&request)?)?;
        let name = &sandbox.entry().name;
        let report = serde_json::from_str(&answer).ok().filter(|_| status.success());
        report.with_context(|| {
            format!("{name} gave no report; if its Palisade is older: palisade sandbox upgrade {name}")
        })
    }
}
