//! Keeps what the journal saves within its bound, over the whole state home, and tells what Palisade keeps.
//!
//! A sweep reads every log, so no command waits for one. [`tidy`] looks at two small files, and starts a sweep in the
//! background when one is due.

mod inventory;
mod marks;
pub mod prune;
mod stamp;
pub mod sweep;
pub mod unpushed;
pub mod usage;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use palisade_policies::settings::{Settings, Sources};
use palisade_process::Process;
use palisade_system::sandbox_paths::{GUARD_RECORDS, in_sandbox};
use palisade_system::state::StateHome;

pub(crate) use self::inventory::is_in_use;
pub use self::inventory::{Item, Kind};
use crate::store::{Objects, Store};

/// The hidden verb that runs [`sweep::run`].
pub const SWEEP_VERB: &str = "sweep-storage";
/// For the store that the hook keeps in a sandbox without a broker. It also counts toward the host's bound.
const SANDBOX_BOUND: u64 = 2 << 30;

/// What one sweep looks after.
pub enum Storage {
    /// The whole state home.
    Host(StateHome),
    /// In a sandbox, the hook's own store.
    Sandbox,
}

impl Storage {
    pub fn here() -> anyhow::Result<Self> {
        Ok(if in_sandbox() { Self::Sandbox } else { Self::Host(StateHome::open()?) })
    }

    /// In bytes. There is none while the operator's file cannot be read, since that may raise it.
    pub fn bound(&self) -> Option<u64> {
        let Self::Host(state) = self else { return Some(SANDBOX_BOUND) };
        let mut sources = Sources::with_state_home(Path::new("/"), Some(state.path().to_owned()));
        sources.project = None;
        let loaded = sources.load(Settings::default());
        loaded.settings.journal.bound().filter(|_| loaded.problems.is_empty())
    }

    /// Says so if the store is over its bound. It looks at every file, but reads no log.
    pub fn excess(&self) -> Option<String> {
        let (bound, items) = (self.bound()?, inventory::history(self));
        let total = marks::Marks::list(&self.objects()).bytes() + items.iter().map(|item| item.bytes).sum::<u64>();
        (total > bound).then(|| excess(total, bound))
    }

    fn objects(&self) -> PathBuf {
        match self {
            Self::Host(state) => Store::of(state, Path::new("")).objects,
            Self::Sandbox => Store::in_guard_folder(GUARD_RECORDS.as_ref()).objects,
        }
    }

    /// Holds the sweep's own files.
    fn folder(&self) -> PathBuf {
        self.objects().with_file_name("")
    }
}

/// Call it after saving something. It returns what the last sweep has to tell the operator, once.
pub fn tidy(storage: &Storage) -> Vec<String> {
    let notices = stamp::take_notices(storage);
    if stamp::is_sweep_due(storage)
        && let Ok(program) = std::env::current_exe()
    {
        let mut command = Command::new(program);
        command.arg0("palisade").arg(SWEEP_VERB).current_dir("/");
        if let Storage::Host(state) = storage {
            command.env("PALISADE_HOME", state.path());
        }
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // If it cannot start, the sweep stays due.
        let _ = Process::new(command).own_group().spawn();
    }
    notices
}

/// [`tidy`], for the end of a run whose hook had `guard_folder`.
pub fn tidy_after_run(state: &StateHome, guard_folder: &Path) -> Vec<String> {
    let storage = Storage::Host(state.clone());
    if std::fs::remove_dir(guard_folder).is_ok() {
        // If it stays, a sweep takes it.
        let _ = std::fs::remove_file(crate::records::marker_of(guard_folder));
    } else if let Ok(objects) = Objects::open(&storage.objects()) {
        objects.count_as_added(inventory::measure(guard_folder).bytes);
    }
    tidy(&storage)
}

fn excess(total: u64, bound: u64) -> String {
    format!("the undo history takes {}, which is over its bound of {}", size(total), size(bound))
}

/// As people read it, such as `1.5 GiB`.
pub fn size(bytes: u64) -> String {
    let units = [("TiB", 1u64 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    match units.into_iter().find(|(_, unit)| bytes >= *unit) {
        Some((name, unit)) => format!("{:.1} {name}", bytes as f64 / unit as f64).replace(".0 ", " "),
        None => format!("{bytes} B"),
    }
}
