//! Accepts and drops held changes, on the operator's word.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result, bail};
use palisade_secrets::environment_file::is_environment_file;
use palisade_system::beneath::{Beneath, Missing};
use palisade_system::git::Git;
use palisade_system::{disk, display};
use rustix::fs::{AtFlags, unlinkat};
use rustix::io::Errno;

use super::protected::Role;
use super::variables::{self, Merge, PlaceholderTest};
use super::{Body, Change, DROPPED, Held, Kind, git_config};
use crate::roots::Roots;
use crate::store::{LogWriter, Objects, Record, State};

/// A held change as it was at one moment. What the operator is shown is then what is installed.
pub struct Proposal {
    pub change: Change,
    /// What the host has. `None` is nothing, or a folder.
    pub old: Option<Body>,
    pub new: Option<Body>,
    /// For a masked environment file.
    pub merge: Option<Merge>,
}

impl Proposal {
    pub fn read(held: &Held, roots: &Roots, change: Change, has_placeholder: PlaceholderTest) -> Result<Self> {
        let read = || {
            let (root, rest) = roots.split(&change.path).context("the path lies outside the project")?;
            let old = Body::read(root, rest)?;
            let has_variables = change.role == Role::Secret && is_environment_file(&change.path);
            let merge = if has_variables { Merge::of(held, &change, old.as_ref(), has_placeholder)? } else { None };
            let new = match (&change.kind, &old) {
                _ if let Some(merge) = &merge => Some(merge.new.clone()),
                (Kind::Delete, _) => None,
                (Kind::Write | Kind::Draft, _) => Some(held.body(&change.path)?),
                (Kind::Settings(keys), Some(Body::File { bytes, mode })) => {
                    let bytes = git_config::with_keys(bytes, &git_config::with_logins(keys, bytes))
                        .context("git's configuration cannot be read")?;
                    Some(Body::File { bytes, mode: *mode })
                }
                (Kind::Settings(_), _) => bail!("that git configuration is gone"),
            };
            Ok((old, new, merge))
        };
        let (old, new, merge) =
            read().with_context(|| format!("cannot read the change to {}", display::path(&change.path)))?;
        Ok(Self { change, old, new, merge })
    }

    /// What stays held once it is accepted: the edits that are still in effect, and that only the operator can merge.
    pub fn rest(&self) -> Option<Change> {
        let Merge { new, spared, .. } =
            self.merge.as_ref().filter(|_| matches!(self.change.kind, Kind::Settings(_)))?;
        let edits = variables::in_effect(&self.change, spared, new);
        (!edits.is_empty()).then(|| Change { kind: Kind::Settings(edits), ..self.change.clone() })
    }

    /// Why accepting it would lose something of the operator's, if it would.
    pub fn conflict(&self) -> Option<&'static str> {
        let old = self.old.as_ref().map(Body::digest);
        if matches!(self.change.kind, Kind::Settings(_))
            || self.merge.is_some()
            || old.is_none()
            || self.old == self.new
        {
            None
        } else if self.change.role == Role::Secret {
            Some("the sandbox never saw what is in this secret file, so accepting would lose its contents")
        } else {
            (old != self.change.base).then_some("the file has changed on this machine since the change was held")
        }
    }
}

/// Puts `new` at `path` in the project. It saves what that replaces in `log` first, so that it can be undone.
pub fn install(path: &Path, new: Option<&Body>, roots: &Roots, objects: &Objects, log: &LogWriter) -> Result<()> {
    let (root, rest) = roots.split(path).context("the path lies outside the project")?;
    let root = Beneath::open(root)?;
    let (folder, name) = match root.locate(rest, if new.is_some() { Missing::Create } else { Missing::Fail }) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        found => found?,
    };
    let saved = || match State::at(&folder, name.as_ref())? {
        state @ State::File { identity, .. } => {
            io::Result::Ok(state.with_content(objects.add_file(&root.open_file(rest)?, identity.size)?))
        }
        state => Ok(state),
    };
    let before = saved()?;
    let flags = if matches!(before, State::Directory(_)) { AtFlags::REMOVEDIR } else { AtFlags::empty() };
    let remove = || match unlinkat(&folder, name, flags) {
        // A folder that still holds something stays.
        Err(Errno::NOENT | Errno::NOTEMPTY) => Ok(()),
        removed => removed.map_err(io::Error::from),
    };
    log.append([&Record::Before { path: path.into(), state: before }])?;
    let done = match new {
        None => remove(),
        Some(Body::Link(target)) => remove().and_then(|()| root.symlink(rest, target)),
        Some(Body::File { bytes, mode }) => root.write(rest, bytes.as_slice(), *mode),
    };
    log.append([&Record::After { path: path.into(), state: saved()? }])?;
    Ok(done?)
}

impl Held {
    /// Forgets `change`, and remembers that its content was not wanted.
    pub fn discard(&self, change: &Change) -> Result<()> {
        if let Some(body) = self.body(&change.path).ok().filter(|_| change.kind == Kind::Write) {
            File::create(disk::private_directory(self.folder.join(DROPPED))?.join(body.digest().to_string()))?;
        }
        Ok(self.remove(change)?)
    }

    /// Discards the changes that `run` made last, at the paths that `is_chosen` picks. Returns them.
    pub fn discard_from_run(
        &self,
        run: &str,
        is_chosen: impl Fn(&Path) -> bool,
        roots: &Roots,
        git: &Git,
    ) -> Result<Vec<Change>> {
        let changes = Vec::from_iter(self.waiting().into_iter().filter(|it| it.run == run && is_chosen(&it.path)));
        changes.iter().try_for_each(|change| self.discard(change))?;
        self.mark_in_index(roots, git).map(|()| changes)
    }
}
