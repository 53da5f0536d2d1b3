//! Puts a checkpoint's files back: beneath the project only, through no link, and never over newer work.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use nix::fcntl::AtFlags;
use nix::sys::stat::{Mode, SFlag, fstatat, mkdirat};
use palisade_policies::paths::PathPattern;
use palisade_system::beneath::{Beneath, Missing};
use palisade_system::file_type::file_type;
use palisade_system::git::Git;
use serde::Serialize;
use tar::EntryType;

use super::description::FILES;
use super::store::Checkpoint;
use crate::protection::Protection;

/// Of a file that is compared with what is there. A larger one counts as different.
const COMPARED_BYTES: u64 = 512 << 20;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RestoreAction {
    Restore,
    /// Something else is there now, and is left alone.
    Newer,
    /// The host takes commands from it, or the operator has protected it.
    Protected,
    /// It would not land in the project as a plain file, link or folder.
    Refused,
}

pub struct Restorer<'a> {
    pub project: &'a Path,
    pub home: &'a Path,
    pub protected: &'a [PathPattern],
    pub git: &'a Git,
}

impl Restorer<'_> {
    /// What happens to each file that is not there as it was saved. Without `apply`, nothing does.
    pub fn run(&self, checkpoint: &Checkpoint, apply: bool) -> Result<Vec<(PathBuf, RestoreAction)>> {
        let description = checkpoint.description()?;
        let base =
            description.root.strip_prefix(self.project).ok().context("the checkpoint was made in another folder")?;
        let (top, protection) = (Beneath::open(self.project)?, self.protection());
        let mut fates = Vec::new();
        for entry in checkpoint.open()?.entries()?.skip(1) {
            let mut entry = entry?;
            let stored = entry.path()?.into_owned();
            let name: PathBuf = base.join(stored.strip_prefix(FILES).unwrap_or(Path::new("/"))).components().collect();
            let fate =
                if name.as_os_str().is_empty() || !name.components().all(|step| matches!(step, Component::Normal(_))) {
                    fates.push((stored, RestoreAction::Refused));
                    continue;
                } else {
                    self.place(&top, &protection, &name, &mut entry, description.head.as_deref(), apply)
                };
            fates.extend(fate.with_context(|| format!("cannot restore {}", name.display()))?.map(|fate| (name, fate)));
        }
        Ok(fates)
    }

    fn place(
        &self,
        top: &Beneath,
        protection: &Protection,
        name: &Path,
        entry: &mut tar::Entry<impl Read>,
        head: Option<&str>,
        apply: bool,
    ) -> io::Result<Option<RestoreAction>> {
        let (kind, mode) = (entry.header().entry_type(), entry.header().mode()? & 0o777);
        let present = top
            .locate(name, Missing::Fail)
            .and_then(|(folder, last)| Ok(fstatat(folder, last, AtFlags::AT_SYMLINK_NOFOLLOW)?));
        let present = match present {
            Ok(status) => Some(file_type(&status)),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            // A link or a file stands where a folder was.
            Err(_) => return Ok(Some(RestoreAction::Refused)),
        };
        let link = entry.link_name()?.unwrap_or_default().into_owned();
        let mut content = Vec::new();
        let may_write = match (kind, present) {
            (EntryType::Regular | EntryType::Symlink | EntryType::Directory, None) => true,
            (EntryType::Directory, Some(SFlag::S_IFDIR)) => return Ok(None),
            (EntryType::Symlink, Some(SFlag::S_IFLNK))
                if self.project.join(name).read_link().is_ok_and(|now| now == link) =>
            {
                return Ok(None);
            }
            (EntryType::Regular, Some(SFlag::S_IFREG)) => {
                entry.take(COMPARED_BYTES).read_to_end(&mut content)?;
                match top.read(name, COMPARED_BYTES) {
                    Ok(now) if now == content => return Ok(None),
                    now => now.is_ok_and(|now| self.was_put_back_by_git(name, &now, head)),
                }
            }
            (EntryType::Regular | EntryType::Symlink | EntryType::Directory, Some(_)) => false,
            _ => return Ok(Some(RestoreAction::Refused)),
        };
        if protection.covers(name, kind == EntryType::Symlink) {
            return Ok((kind != EntryType::Directory).then_some(RestoreAction::Protected));
        }
        match kind {
            _ if !may_write => return Ok(Some(RestoreAction::Newer)),
            _ if !apply => {}
            EntryType::Directory => {
                let (folder, last) = top.locate(name, Missing::Create)?;
                mkdirat(folder, last, Mode::from_bits_truncate((mode | 0o700) as _))?;
            }
            EntryType::Symlink => top.symlink(name, &link)?,
            _ => {
                // An archive that was cut short must not leave half a file.
                entry.take(COMPARED_BYTES).read_to_end(&mut content)?;
                if content.len() as u64 != entry.size() {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
                top.write(name, content.as_slice(), mode)?;
            }
        }
        Ok((kind != EntryType::Directory).then_some(RestoreAction::Restore))
    }

    pub fn protection(&self) -> Protection<'_> {
        Protection::new(self.project, self.home, self.protected, self.git)
    }

    /// Whether `now` is only what git has, and had before the checkpoint: a discard's result, not newer work.
    fn was_put_back_by_git(&self, name: &Path, now: &[u8], head: Option<&str>) -> bool {
        let Some(head) = head.filter(|head| head.bytes().all(|byte| byte.is_ascii_hexdigit())) else { return false };
        let ids = self.git.blob_ids(self.project, now);
        let has_it = |commit: &str| {
            let object: OsString = [commit.as_ref(), ":./".as_ref(), name.as_os_str()].into_iter().collect();
            self.git
                .output(self.project, &[OsStr::new("rev-parse"), "--verify".as_ref(), &object])
                .is_ok_and(|committed| ids.iter().any(|id| id.as_bytes() == committed.trim_ascii()))
        };
        has_it("HEAD")
            && self
                .git
                .output(self.project, &["merge-base", "HEAD", head])
                .is_ok_and(|base| has_it(String::from_utf8_lossy(&base).trim()))
    }
}
