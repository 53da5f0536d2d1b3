//! Adopts an `agro.json`, or a whole entry of AGRO's registry, as a long-lived sandbox. AGRO's files are only read.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use palisade_access::egress::list_file::read_list;
use palisade_access::presets::preset;
use palisade_access::secrets::Store;
use palisade_access::secrets::{Key, Secret};
use palisade_access::settings;
use palisade_containers::{Engine, EngineKind};
use palisade_policies::hosts::Entry;
use palisade_policies::settings::{EgressMode, ImageMode, Runtime, Settings};
use palisade_policies::spelling::{is_near, lookalike};
use palisade_sandbox::long_lived::{Name, SandboxEntry};
use palisade_sandbox::runtimes::Runtimes;
use palisade_system::host::Host;
use palisade_system::{disk, display, paths};
use serde_json::Value;

use super::json::{self, Document};

/// `oh.json` is the file's former name.
const FILE_NAMES: [&str; 2] = ["agro.json", "oh.json"];
const HOST_LIST: &str = "egress-allow.txt";
const SIZE_LIMIT: u64 = 1024 * 1024;
/// The fields that mean the same in our settings.
const COPIED_FIELDS: &str = "checkout timezone git.userName git.userEmail storage.homePath access.ssh access.sshPort \
    access.sshPasswordAuth access.sshAuthorizedKeys access.dockerSocket access.egress access.egressAllow image.ref \
    image.pullPolicy langfuse.enabled langfuse.baseUrl langfuse.environment langfuse.userId composeOverrides";
const CONVERTED_FIELDS: &str = "version name runtime repo image.mode";

pub struct ImportedSandbox {
    pub name: Name,
    pub settings: Settings,
    pub secrets: Vec<(Key, Secret)>,
    /// What the operator should know, a line each.
    pub notes: Vec<String>,
    /// False for a project's file, which may have come with a clone and is not trusted.
    pub is_from_registry: bool,
    /// Copies for what has no counterpart here: each file's name and text.
    originals: Vec<(&'static str, String)>,
}

/// AGRO's settings file at `path`, which names that file or its folder.
pub fn file_at(path: &Path) -> Option<PathBuf> {
    let is_named = FILE_NAMES.iter().any(|name| path.ends_with(name));
    if is_named { Some(path.into()) } else { FILE_NAMES.iter().map(|name| path.join(name)).find(|file| file.is_file()) }
}

pub fn read(host: &Host, file: &Path, new_name: Option<Name>) -> Result<ImportedSandbox> {
    read_with(host, file, new_name, ImportedSandbox::import_from_engine)
}

/// `ask_engine` adds what only the engine knows of the sandbox with the old name.
pub fn read_with(
    host: &Host,
    file: &Path,
    new_name: Option<Name>,
    ask_engine: fn(&mut ImportedSandbox, &str),
) -> Result<ImportedSandbox> {
    let (document, folder) = (Document::read(file, SIZE_LIMIT)?, file.parent().unwrap_or(file));
    let unconverted = unconverted(&document.value, "");
    validate(&document, &unconverted)?;
    let old_name = document.get("name").and_then(Value::as_str).filter(|name| !name.is_empty()).map(String::from);
    let old_name = old_name.unwrap_or_else(|| folder.file_name().unwrap_or_default().to_string_lossy().into());
    let name = match new_name.map_or_else(|| old_name.parse(), Ok) {
        Ok(name) => name,
        Err(problem) => bail!(
            "{}: {old_name:?} cannot be a sandbox's name: {problem}; give one with --name",
            document.location("name")
        ),
    };

    let settings = convert_settings(&document, &name, host, folder)?;
    let mut imported = ImportedSandbox {
        name,
        settings,
        secrets: Vec::new(),
        notes: Vec::new(),
        is_from_registry: is_in_registry(host, folder),
        originals: vec![(FILE_NAMES[0], document.source)],
    };
    imported.import_hosts(folder)?;
    imported.import_secrets(folder, host)?;
    ask_engine(&mut imported, &old_name);
    if !imported.settings.compose_overrides.is_empty() {
        imported.notes.push(
            "the sandbox's Compose overrides are audited at each start; relative paths in them start at its new \
             folder, and secrets are not filled in"
                .into(),
        );
    }
    if !unconverted.is_empty() {
        imported.notes.push(format!(
            "Palisade has no counterpart for these, so they are kept in the sandbox's imported/ folder: {}",
            unconverted.join(", ")
        ));
    }
    Ok(imported)
}

fn validate(document: &Document, unconverted: &[String]) -> Result<()> {
    ensure!(
        document.get("version").is_none_or(|version| *version == 1),
        "{} must be the whole number 1",
        document.describe("version")
    );
    ensure!(
        document.get("runtime").is_none_or(|runtime| runtime == "docker"),
        "{}: only a sandbox on docker can be adopted",
        document.describe("runtime")
    );

    if let Some((field, meant)) = unconverted.iter().find_map(|field| Some((field, misspelt_access_key(field)?))) {
        bail!("{} is not read; write \"{meant}\" inside \"access\", or take it out", document.describe(field));
    }
    Ok(())
}

fn is_in_registry(host: &Host, folder: &Path) -> bool {
    [("AGRO_HOME", ".agro"), ("OH_HOME", ".oh")].into_iter().any(|(variable, default)| {
        let home = host.variable(variable).map_or_else(|| host.home.join(default), PathBuf::from);
        folder.parent() == Some(&paths::resolve(&host.directory.join(home).join("sandboxes")))
    })
}

fn convert_settings(document: &Document, name: &Name, host: &Host, folder: &Path) -> Result<Settings> {
    let mut settings = Settings::default();
    for field in COPIED_FIELDS.split_whitespace() {
        let written = if field == "checkout" && document.get(field).is_none() { "repo" } else { field };
        let Some(value) = document.get(written).filter(|value| *value != "") else { continue };
        let value = toml::Value::try_from(value)
            .ok()
            .with_context(|| format!("{} cannot be null", document.describe(written)))?;
        settings = settings::with_field(&settings, field, Some(value)).with_context(|| document.describe(written))?;
    }
    (settings.name, settings.runtime) = (Some(name.to_string()), Some(Runtime::Docker));
    // AGRO's container has the plain name, and stays.
    settings.container_name = Some(format!("palisade-{name}"));
    let paths =
        settings.compose_overrides.iter_mut().chain(&mut settings.checkout).chain(&mut settings.storage.home_path);
    paths.for_each(|path| *path = paths::resolve(&host.absolute(path, folder)));
    settings.timezone.get_or_insert("America/Los_Angeles".into());

    Ok(settings)
}

fn unconverted(table: &Value, prefix: &str) -> Vec<String> {
    let is_known = |field: &str| {
        COPIED_FIELDS.split_whitespace().chain(CONVERTED_FIELDS.split_whitespace()).any(|known| known == field)
    };
    let fields = table
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (format!("{prefix}{}", json::dotted_segment(key)), value));
    let of = |(field, value): (String, &Value)| {
        if value.is_object() { unconverted(value, &format!("{field}.")) } else { vec![field] }
    };
    fields.filter(|(field, _)| !is_known(field)).flat_map(of).collect()
}

/// The key of `access` that an unknown field may be a misspelling of. Ignoring that would change what it may reach.
fn misspelt_access_key(field: &str) -> Option<&'static str> {
    let last = field.rsplit('.').next().unwrap_or(field);
    let is_meant =
        |key: &&str| is_near(field, &format!("access.{key}")) || key.starts_with("egress") && is_near(last, key);
    COPIED_FIELDS.split_whitespace().filter_map(|known| known.strip_prefix("access.")).find(is_meant)
}

impl ImportedSandbox {
    /// Exactly what AGRO allowed: our own default hosts are left out.
    fn import_hosts(&mut self, folder: &Path) -> Result<()> {
        let access = &mut self.settings.access;
        let name = &self.name;
        if access.egress.is_none() {
            self.notes.push(format!(
                "AGRO gave this sandbox the whole network, and here it gets an allowlist; to open it: palisade config \
                 set access.egress open --sandbox {name}"
            ));
            if !folder.join(HOST_LIST).exists() {
                return Ok(());
            }
        } else if access.egress == Some(EgressMode::Open) {
            self.notes.push(format!(
                "the sandbox's egress is open, as in AGRO; to close it: palisade config set access.egress allowlist \
                 --sandbox {name}"
            ));
            return Ok(());
        }
        let listed: Vec<Entry> = if folder.join(HOST_LIST).exists() {
            let list = read_list(&folder.join(HOST_LIST))?;
            access.egress_deny = list.deny;
            list.allow
        } else if let Some(other) = lookalike(&folder.join(HOST_LIST)) {
            bail!(
                "{}: only {HOST_LIST} is read; rename this file to that, or to something clearly different",
                display::path(&other)
            );
        } else {
            ["github", "npm", "anthropic"].into_iter().filter_map(preset).collect()
        };
        let new: Vec<_> = listed.into_iter().filter(|entry| !access.egress_allow.contains(entry)).collect();
        access.egress_allow.extend(new);
        access.egress_defaults = Some(false);
        Ok(())
    }

    /// A project's `.env` holds the project's own secrets too, which are not taken.
    fn import_secrets(&mut self, folder: &Path, host: &Host) -> Result<()> {
        let folder = paths::resolve(folder);
        let stores = [&folder, &folder.join(".devcontainer")].map(|folder| Store::at(folder, host.operator));
        for store in stores.iter().filter(|store| store.path().exists()) {
            // A clone's link could lead to the operator's own secrets. One from either file to the other is harmless.
            let real = paths::resolve(&store.path());
            if real == store.path() || self.is_from_registry {
                self.import_secrets_from(store)?;
            } else if !stores.iter().any(|other| other.path() == real) {
                bail!(
                    "{} is reached through a symlink, which may have come with a clone; replace it with a regular \
                     file, or remove it",
                    display::path(&store.path())
                );
            }
        }
        Ok(())
    }

    fn import_secrets_from(&mut self, store: &Store) -> Result<()> {
        const AGRO_SECRETS: &str = "GH_TOKEN XAI_API_KEY META_API_KEY SANDBOX_PASSWORD PI_SLACK_APP_TOKEN PI_SLACK_BOT_TOKEN \
            LANGFUSE_PUBLIC_KEY LANGFUSE_SECRET_KEY TYPESAFE_API_KEY";
        let (parsed, shown) = (store.read()?, display::path(&store.path()));
        let is_taken = |(key, _): &(Key, Secret)| {
            self.is_from_registry || AGRO_SECRETS.split_whitespace().any(|known| known == key.as_str())
        };
        let (taken, left): (Vec<_>, Vec<_>) = parsed.secrets.into_iter().partition(is_taken);
        if !left.is_empty() {
            let names = Vec::from_iter(left.iter().map(|(key, _)| key.to_string()));
            self.notes.push(format!("left in {shown}, since they are not AGRO's: {}", display::short_list(&names, 8)));
        }
        let (repeated, new): (Vec<_>, Vec<_>) =
            taken.into_iter().partition(|(key, _)| self.secrets.iter().any(|(had, _)| had == key));
        for (what, secrets) in [("secrets taken from", &new), ("taken already, and so not from", &repeated)] {
            let names = Vec::from_iter(secrets.iter().map(|(key, _)| key.as_str()));
            self.notes.extend((!names.is_empty()).then(|| format!("{what} {shown}: {}", names.join(", "))));
        }
        self.secrets.extend(new);
        Ok(())
    }

    /// The home volume, and the image where the file names none.
    fn import_from_engine(&mut self, old_name: &str) {
        let (engine, volume) = (Engine { kind: EngineKind::Docker }, format!("{old_name}_workspace"));
        // If the engine cannot say, a start fails rather than hide the old home behind an empty one.
        let may_exist = engine.inspect("volume", &volume).map_or(self.is_from_registry, |found| found.is_some());
        if self.settings.storage.home_path.is_none() && may_exist {
            self.notes.push(format!(
                "the sandbox's home stays in the volume {volume}, whose files become your user's; stop AGRO's \
                     sandbox before you start this one"
            ));
            self.settings.storage.home_volume = Some(volume);
        }
        let image = &mut self.settings.image;
        let running_on = || Some(engine.inspect("container", old_name).ok()??["Config"]["Image"].as_str()?.to_owned());
        image.reference = image.reference.take().or_else(running_on);
        image.mode = image.reference.as_ref().map(|_| ImageMode::Image);
        if image.reference.is_none() {
            self.notes.push(
                "the sandbox names no image, and has no container to take one from, so it gets Palisade's default"
                    .into(),
            );
        }
    }

    /// The settings come last: until they are there, there is no entry.
    pub fn store(&self, entry: &SandboxEntry, runtimes: Runtimes) -> Result<()> {
        let _lock = runtimes.lock_sandbox(entry)?;
        ensure!(
            !entry.exists(),
            "there is a sandbox named {} already; give this one another name with --name",
            entry.name
        );
        let imported = disk::private_directory(entry.folder.join("imported"))?;
        self.originals.iter().try_for_each(|(name, text)| disk::write(&imported.join(name), text.as_bytes(), 0o600))?;
        if !self.secrets.is_empty() {
            Store::at(&entry.folder, runtimes.operator).set(&self.secrets)?;
        }
        settings::add(&entry.settings_file(), self.settings.clone())
    }
}
