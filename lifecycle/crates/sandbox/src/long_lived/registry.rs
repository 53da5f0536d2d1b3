//! The long-lived sandboxes: one folder each under `sandboxes/` in the state home.

use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use palisade_access::egress::proxy_dirs::ProxyDirs;
use palisade_access::settings;
use palisade_journal::records::GuardRecords;
use palisade_policies::paths::absolute_from;
use palisade_policies::settings::{FILE_NAME, Settings, Sources};
use palisade_system::operator::Operator;
use palisade_system::state::StateHome;
use palisade_system::{disk, display, git, paths};

/// How the name of an entry's folder starts while its files are being deleted.
const REMOVED: &str = ".removed-";

/// Safe as a folder, a Compose project and part of an image's tag.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Name(String);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        if (1..=48).contains(&text.len()) && text.bytes().all(allowed) && !text.starts_with('-') {
            Ok(Self(text.to_owned()))
        } else {
            Err("a name has up to 48 lower-case letters, digits and dashes, and does not start with a dash")
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

pub struct Registry(PathBuf);

#[derive(Clone)]
pub struct SandboxEntry {
    pub name: Name,
    pub folder: PathBuf,
}

/// Proof that no other command is changing an entry. The kernel ends it when its holders die.
pub struct SandboxLock(pub File);

impl Registry {
    pub fn open(state: &StateHome) -> Result<Self> {
        disk::private_directory(state.sandboxes()).map(Self)
    }

    /// The entry need not exist.
    pub fn entry(&self, name: Name) -> SandboxEntry {
        SandboxEntry { folder: self.0.join(&name.0), name }
    }

    /// By name, and with those whose first install has not ended.
    pub fn folders(&self) -> Result<Vec<SandboxEntry>> {
        let folders = fs_err::read_dir(&self.0)?;
        let mut names: Vec<Name> =
            folders.flatten().filter_map(|folder| folder.file_name().to_str()?.parse().ok()).collect();
        names.sort();
        Ok(names.into_iter().map(|name| self.entry(name)).collect())
    }

    /// Deletes what a removal that was cut short has left, which may hold secrets.
    pub(crate) fn finish_removals(&self) {
        let folders = fs::read_dir(&self.0).into_iter().flatten().flatten();
        for folder in folders.filter(|folder| folder.file_name().to_string_lossy().starts_with(REMOVED)) {
            let _ = fs::remove_dir_all(folder.path());
        }
    }

    pub fn entries(&self) -> Result<Vec<SandboxEntry>> {
        Ok(self.folders()?.into_iter().filter(SandboxEntry::exists).collect())
    }

    /// The entries whose checkout is the nearest one round `directory`.
    pub fn around(&self, directory: &Path) -> Result<Vec<SandboxEntry>> {
        let depth = |entry: &SandboxEntry| {
            let checkout = entry.checkout().ok()?.filter(|checkout| directory.starts_with(checkout))?;
            Some(checkout.components().count())
        };
        let found: Vec<_> = self.entries()?.into_iter().filter_map(|entry| Some((depth(&entry)?, entry))).collect();
        let nearest = found.iter().map(|(depth, _)| *depth).max();
        Ok(found.into_iter().filter(|(depth, _)| Some(*depth) == nearest).map(|(_, entry)| entry).collect())
    }

    /// The named entry, or else the only one, or else the one whose checkout holds the current directory.
    pub fn find(&self, wanted: Option<Name>) -> Result<SandboxEntry> {
        if let Some(entry) = wanted.clone().map(|name| self.entry(name)).filter(SandboxEntry::exists) {
            return Ok(entry);
        }
        let (entries, here) = (self.entries()?, std::env::current_dir().unwrap_or_default());
        let known = display::short_list(&Vec::from_iter(entries.iter().map(|entry| entry.name.to_string())), 50);
        match (wanted, entries.as_slice()) {
            (_, []) => bail!("there is no sandbox yet; make one: palisade sandbox install docker"),
            (Some(name), _) => bail!("there is no sandbox named {name}; there are: {known}"),
            (None, [only]) if only.is_for_another_project(&here) => {
                bail!("the only sandbox, {known}, works on another project; give its name to use it anyway")
            }
            (None, [only]) => Ok(only.clone()),
            (None, _) => match self.around(&here)?.as_slice() {
                [only] => Ok(only.clone()),
                _ => bail!("name one of the sandboxes: {known}"),
            },
        }
    }

    /// The first `sbx-N` that is no entry's, that no other command is installing, and that `is_taken` does not object to.
    pub fn unused(&self, is_taken: impl Fn(&Name) -> bool) -> Result<(SandboxEntry, SandboxLock)> {
        for entry in (1..10_000).map(|number| self.entry(Name(format!("sbx-{number}")))) {
            if !entry.folder.exists()
                && !is_taken(&entry.name)
                && let Some(lock) = entry.try_lock()?.filter(|_| !entry.folder.exists())
            {
                return Ok((entry, lock));
            }
        }
        bail!("choose a name with --name")
    }
}

impl SandboxEntry {
    pub fn settings_file(&self) -> PathBuf {
        self.folder.join(FILE_NAME)
    }

    pub fn exists(&self) -> bool {
        self.settings_file().is_file()
    }

    /// What its own file says, without the other layers.
    pub fn own_settings(&self) -> Result<Settings> {
        settings::load_trusted(&Sources::only(&self.settings_file()), Settings::default())
    }

    /// Free of links.
    pub fn checkout(&self) -> Result<Option<PathBuf>> {
        Ok(self.own_settings()?.checkout.and_then(|checkout| self.locate(&checkout)))
    }

    /// Whether `directory` is in a git work tree that has nothing to do with its checkout.
    pub fn is_for_another_project(&self, directory: &Path) -> bool {
        let places = self.checkout().ok().flatten().zip(git::work_tree_around(directory));
        places.is_some_and(|(checkout, tree)| {
            !directory.starts_with(&checkout) && !operators_checkout(&checkout).starts_with(tree)
        })
    }

    /// A path of its settings: `~` is the home, a relative one starts at the entry, and an empty one is none.
    pub fn locate(&self, path: &Path) -> Option<PathBuf> {
        (!path.as_os_str().is_empty()).then(|| paths::resolve(&absolute_from(path, &self.folder)))
    }

    /// Everything there is made from the settings.
    pub fn generated(&self) -> PathBuf {
        self.folder.join("generated")
    }

    pub fn proxy_dirs(&self) -> ProxyDirs {
        ProxyDirs { lists: self.generated().join("lists"), log: self.folder.join("egress") }
    }

    /// It lies beside the folder, which `destroy` removes.
    fn lock_file(&self) -> Result<File> {
        disk::lock_file(&self.folder.with_file_name(format!(".{}.lock", self.name)))
    }

    pub fn try_lock(&self) -> Result<Option<SandboxLock>> {
        let file = self.lock_file()?;
        Ok(file.try_lock().is_ok().then_some(SandboxLock(file)))
    }

    /// Waits for the lock. A verb calls `Runtimes::lock_sandbox`, which also undoes a change that was cut short.
    pub fn lock(&self, operator: Operator) -> Result<SandboxLock> {
        if let Some(lock) = self.try_lock()? {
            return Ok(lock);
        }
        operator.notify(format_args!("waiting for another command on {}", self.name));
        let file = self.lock_file()?;
        file.lock().with_context(|| format!("cannot lock {}", self.name))?;
        Ok(SandboxLock(file))
    }
}

pub fn guard_records(entry: &SandboxEntry) -> GuardRecords {
    GuardRecords::of(&entry.folder, "sandbox")
}

/// The entry is gone in one step, whatever becomes of its files. That takes no room on the disk.
pub fn remove_folder(entry: &SandboxEntry, operator: Operator) -> Result<()> {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let aside = entry.folder.with_file_name(format!("{REMOVED}{}-{now}", entry.name));
    fs::rename(&entry.folder, &aside).with_context(|| format!("cannot remove {}", entry.folder.display()))?;
    if let Some(error) = fs::remove_dir_all(&aside).err().filter(|_| aside.exists()) {
        operator.notify(format_args!("cannot remove {}: {error}", aside.display()));
    }
    Ok(())
}

/// Every entry. It makes no folder.
pub fn entries() -> Result<Vec<SandboxEntry>> {
    let folder = StateHome::existing().map(|state| state.sandboxes()).filter(|folder| folder.exists());
    folder.map_or(Ok(Vec::new()), |folder| Registry(folder).entries())
}

/// `root`, unless that is a task's.
pub(super) fn operators_checkout(root: &Path) -> PathBuf {
    StateHome::existing().map_or(root.into(), |state| state.checkout_of(root))
}
