//! The state home: `$PALISADE_HOME`, else `~/.palisade`.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use palisade_policies::settings;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::os::draft::Draft;

#[derive(Clone)]
pub(crate) struct StateHome(PathBuf);

impl StateHome {
    pub(crate) fn open() -> Result<Self> {
        Self::at(&settings::state_home().context("neither PALISADE_HOME nor HOME is set; set one")?)
    }

    pub(crate) fn at(path: &Path) -> Result<Self> {
        Ok(Self(private_directory(path.to_owned())?.canonicalize()?))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// Where one project's homes, records and quarantine are kept.
    pub(crate) fn project(&self, root: &Path) -> Result<PathBuf> {
        private_directory(self.project_path(root))
    }

    /// The same, which need not exist.
    pub(crate) fn project_path(&self, root: &Path) -> PathBuf {
        let name = root.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let name: String = name.chars().take(40).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
        self.0.join("projects").join(format!("{name}-{}", &digest(root.as_os_str().as_bytes())[..12]))
    }

    pub(crate) fn workspaces(&self) -> PathBuf {
        self.0.join("workspaces")
    }

    /// Whether `path` lies in the state home, and not in a workspace, which is a project like any other.
    pub(crate) fn keeps_private(&self, path: &Path) -> bool {
        path.starts_with(&self.0) && !path.parent().is_some_and(|parent| parent.starts_with(self.workspaces()))
    }

    pub(crate) fn binary_path(&self) -> PathBuf {
        self.0.join("bin/palisade")
    }

    /// A copy of this program that neither `cargo clean` nor an agent working on the checkout can take away.
    pub(crate) fn stable_binary(&self) -> Result<PathBuf> {
        private_directory(self.0.join("bin"))?;
        let copy = self.binary_path();
        copy_program(&std::env::current_exe().context("cannot find this program's file")?, &copy)?;
        Ok(copy)
    }
}

/// Copies unless `target` has the size and modification time of `source`, which a copy is given.
pub(crate) fn copy_program(source: &Path, target: &Path) -> Result<()> {
    let stamp = |path: &Path| path.metadata().and_then(|metadata| Ok((metadata.len(), metadata.modified()?)));
    let wanted = stamp(source).with_context(|| format!("cannot read {}", source.display()))?;
    if stamp(target).is_ok_and(|present| present == wanted) {
        return Ok(());
    }
    replace(target, File::open(source)?, 0o755, |file| file.set_modified(wanted.1))
}

pub(crate) fn private_directory(path: PathBuf) -> Result<PathBuf> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
    made.with_context(|| format!("cannot create {}", path.display()))?;
    Ok(path)
}

/// Makes what is missing of `path` readable by everyone, whatever the umask.
pub(crate) fn shared_directory(path: &Path) -> Result<()> {
    let missing: Vec<&Path> = path.ancestors().take_while(|folder| !folder.exists()).collect();
    let made = fs::create_dir_all(path).and_then(|()| {
        missing.iter().try_for_each(|folder| fs::set_permissions(folder, PermissionsExt::from_mode(0o755)))
    });
    made.with_context(|| format!("cannot create {}", path.display()))
}

pub(crate) fn random_key() -> Result<[u8; 32]> {
    let mut key = [0; 32];
    File::open("/dev/urandom")
        .and_then(|mut source| source.read_exact(&mut key))
        .context("cannot read /dev/urandom")?;
    Ok(key)
}

/// Replaces `path` in one step, so a crash or a full disk leaves the old content.
pub(crate) fn write(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    replace(path, content, mode, |_| Ok(()))
}

fn replace(path: &Path, mut content: impl Read, mode: u32, finish: impl Fn(&File) -> io::Result<()>) -> Result<()> {
    let mut attempt = || -> io::Result<()> {
        let mut draft = Draft::in_folder(path.parent().unwrap_or(path))?;
        io::copy(&mut content, &mut draft.file)?;
        finish(&draft.file)?;
        draft.file.sync_all()?;
        draft.publish(path.file_name().unwrap_or_default(), mode)
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write(path, &serde_json::to_vec(value)?, 0o600)
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => serde_json::from_slice(&read.with_context(|| format!("cannot read {}", path.display()))?)
            .with_context(|| format!("{} is damaged; move it away and try again", path.display())),
    }
}

/// A file to take advisory locks on. The kernel releases them when the holder dies.
pub(crate) fn lock_file(path: &Path) -> Result<File> {
    let opened = File::options().create(true).append(true).read(true).open(path);
    opened.with_context(|| format!("cannot open {}", path.display()))
}

/// Waits for the exclusive lock on `path`, which lasts as long as the returned file.
pub(crate) fn lock(path: &Path) -> Result<File> {
    let file = lock_file(path)?;
    file.lock().with_context(|| format!("cannot lock {}", path.display()))?;
    Ok(file)
}

pub(crate) fn digest(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
