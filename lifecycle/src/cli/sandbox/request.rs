//! The steps of `sandbox install` that are the same for every runtime.

use std::io::{self, Write};

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use palisade_access::egress::Egress;
use palisade_policies::settings::{ImageSettings, Layer, Settings};
use palisade_system::timezone;

use crate::containers::{EngineKind, image};
use crate::runtimes;
use crate::sandboxes::{Name, Registry, SandboxEntry, SandboxLock, SettingsLayers};

pub(super) struct Request {
    pub(super) name: Option<Name>,
    pub(super) flags: Settings,
    pub(super) version: Option<String>,
    pub(super) force: bool,
}

impl Request {
    /// The entry that was named, if one was.
    pub(super) fn named(&self, registry: &Registry) -> Result<Option<(SandboxEntry, SandboxLock)>> {
        self.name.clone().map(|name| with_turn(registry.entry(name))).transpose()
    }

    /// The change to the entry's own settings. `complete` is given those that hold now, and may add to the flags.
    pub(super) fn into_edit(
        self,
        entry: &SandboxEntry,
        runtime: String,
        complete: impl FnOnce(&Settings, &mut Settings) -> Result<()>,
    ) -> Result<impl Fn(&mut Settings) -> Result<()>> {
        require_same_runtime(entry, &runtime)?;
        let (present, mut flags) = (SettingsLayers::of(entry)?.load_trusted()?, self.flags);
        flags.name = Some(entry.name.to_string());
        if !entry.exists() && present.timezone.is_none() {
            flags.timezone = Some(timezone::own());
        }
        complete(&present, &mut flags)?;
        let mut wanted = present.clone();
        wanted.overlay(flags.clone());
        if let Some(version) = self.version {
            flags.image.reference = Some(at_version(&wanted.image, &version)?);
        }
        runtimes::require_same_home(entry, &present, &wanted, self.force)?;
        Ok(move |settings: &mut Settings| {
            settings.overlay(flags.clone());
            Ok(())
        })
    }
}

pub(super) fn with_turn(entry: SandboxEntry) -> Result<(SandboxEntry, SandboxLock)> {
    runtimes::take_turn(&entry).map(|lock| (entry, lock))
}

/// An entry that has never been started may still change engines, which is for `apply` to judge.
fn require_same_runtime(entry: &SandboxEntry, wanted: &str) -> Result<()> {
    let Some(present) = entry.exists().then(|| runtimes::of(entry.clone())).transpose()? else { return Ok(()) };
    let (present, is_engine) = (present.runtime(), |runtime: &str| EngineKind::from_str(runtime, false).is_ok());
    ensure!(
        present == wanted || (is_engine(&present) && is_engine(wanted)),
        "{} runs on {present}, which also holds its home; choose another name with --name",
        entry.name
    );
    Ok(())
}

pub(super) fn at_version(settings: &ImageSettings, version: &str) -> Result<String> {
    match &settings.reference {
        Some(reference) if !image::is_built(settings) => Ok(image::at_version(reference, version)),
        _ => bail!(
            "this sandbox's image is built here, and has no releases; leave out --version, or install with --image=REF"
        ),
    }
}

/// `egress` is `None` where it is open.
pub(super) fn announce_reach(entry: &SandboxEntry, egress: Option<&Egress>) -> Result<()> {
    let (name, mut output) = (&entry.name, io::stdout().lock());
    let words = |entries: Vec<String>| if entries.is_empty() { "nothing".into() } else { entries.join(" ") };
    match egress {
        None => writeln!(output, "{name} is ready. Its egress is open: it may reach every host, this machine too")?,
        Some(egress) => {
            writeln!(
                output,
                "{name} is ready. It may reach: {}",
                words(egress.reachable().iter().map(ToString::to_string).collect())
            )?;
            if !egress.list.deny.is_empty() {
                writeln!(
                    output,
                    "It is denied: {}",
                    words(egress.list.deny.iter().map(ToString::to_string).collect())
                )?;
            }
        }
    }
    Ok(())
}
