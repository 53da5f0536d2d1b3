//! Replaces this program with a newer one, through whatever installed it.
//!
//! The new program is tried before it takes the old one's place, and takes it in one rename. So wherever an upgrade
//! is killed, the path holds a program that works.

pub mod cargo;
mod publisher;
pub mod release;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::unistd::{AccessFlags, access};
use palisade_hook::install::installer::MANAGED_PROGRAM;
use palisade_process::Process;
use palisade_system::host::{self, Host};
use palisade_system::operator::Operator;
use palisade_system::{display, paths};
use semver::Version;

/// This program's file, checked to be upgradable. Its folder is locked against other upgrades.
pub struct InstalledProgram {
    pub path: PathBuf,
    pub version: Version,
    operator: Operator,
    _lock: File,
}

/// What `program --version` says.
pub fn version_of(program: &Path) -> Result<Version> {
    let output =
        Process::new(Command::new(program).arg("--version").current_dir("/")).timeout_secs(15).capture()?.success()?;
    let version = output.trim().strip_prefix("palisade ").and_then(|version| version.parse().ok());
    version.with_context(|| format!("its --version prints `{:.80}`", output.trim()))
}

pub fn refuse_in_sandbox() -> Result<()> {
    ensure!(
        !host::looks_like_sandbox(),
        "a sandbox gets this program from its host; on the host, run `palisade self-upgrade`, then `palisade sandbox \
         upgrade`"
    );
    Ok(())
}

impl InstalledProgram {
    pub fn find(host: &Host) -> Result<Self> {
        let path = std::env::current_exe().and_then(fs::canonicalize);
        let path = path.context("cannot find this program's file; install it again")?;
        let (folder, shown) =
            (path.parent().context("cannot find the folder of the running palisade executable")?, display::path(&path));
        ensure!(
            path != host.state.binary_path()
                && !path.starts_with(host.state.sandboxes())
                && path != Path::new(MANAGED_PROGRAM),
            "{shown} is a copy for hooks and sandboxes; upgrade the palisade that you installed"
        );
        ensure!(
            !folder.join(".fingerprint").is_dir() && !folder.join(".cargo-lock").exists(),
            "{shown} was built in a source checkout; in that checkout, run `git pull` and build it again"
        );
        ensure!(
            access(folder, AccessFlags::W_OK).is_ok(),
            "you cannot write to {}; upgrade it as whoever installed it, or install your own with install.sh",
            display::path(folder)
        );
        let first = host.search_path().find("palisade").filter(|first| paths::resolve(first) != path);
        if let Some(first) = first.as_deref().map(display::path) {
            anyhow::bail!("your PATH leads to {first}, and not to {shown}; upgrade that one, or take it off the PATH");
        }
        let lock = File::open(folder).with_context(|| format!("cannot open {}", display::path(folder)))?;
        lock.try_lock().ok().context("another upgrade is running; wait for it")?;
        let version = Version::parse(env!("CARGO_PKG_VERSION"))?;
        ensure!(
            version_of(&path).is_ok_and(|reported| reported == version),
            "{shown} does not report {version}, the version that is running; run the command again"
        );
        Ok(Self { path, version, operator: host.operator, _lock: lock })
    }

    fn sibling_with_extension(&self, archive_suffix: &str) -> PathBuf {
        self.path.with_added_extension(archive_suffix)
    }

    /// An empty folder on the same file system. It takes the place of one that a killed upgrade left.
    fn staging_folder(&self) -> Result<tempfile::TempDir> {
        const NAME: &str = ".palisade-upgrade";
        let _ = fs::remove_dir_all(self.path.with_file_name(NAME));
        let made = tempfile::Builder::new().prefix(NAME).rand_bytes(0).tempdir_in(self.path.with_file_name(""));
        made.with_context(|| format!("cannot write in the folder of {}", display::path(&self.path)))
    }

    fn refuse_downgrade(&self, offered: &Version) -> Result<()> {
        ensure!(
            offered.cmp_precedence(&self.version).is_ge(),
            "{offered} is older than this {}; to go back, install it as you installed this one",
            self.version
        );
        Ok(())
    }

    /// Keeps the present program until the one that `put_in_place` leaves reports `expected`.
    fn replace(&self, expected: &Version, put_in_place: impl FnOnce() -> Result<()>) -> Result<()> {
        let previous = self.sibling_with_extension("prev");
        let _ = fs::remove_file(&previous);
        let kept = fs::hard_link(&self.path, &previous).or_else(|_| fs::copy(&self.path, &previous).map(drop));
        kept.with_context(|| format!("cannot keep this version as {}", display::path(&previous)))?;
        let outcome = put_in_place().and_then(|()| require_version(&self.path, expected));
        if outcome.is_err() {
            let restored = fs::rename(&previous, &self.path);
            restored.with_context(|| format!("the upgrade failed; move {} back yourself", display::path(&previous)))?;
        }
        // A rename between two names of one file leaves both.
        let _ = fs::remove_file(&previous);
        outcome.with_context(|| format!("the upgrade failed, and {} is back in place", self.version))
    }
}

fn require_version(program: &Path, expected: &Version) -> Result<()> {
    let reported = version_of(program).context("the new program does not work here")?;
    ensure!(reported == *expected, "the new program reports {reported}, and should be {expected}");
    Ok(())
}
