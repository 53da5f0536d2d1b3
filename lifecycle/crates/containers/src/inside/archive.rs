//! Carries files into and out of a sandbox as a tar stream, since its image may have no `tar`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use palisade_system::beneath::Beneath;
use palisade_system::sandbox_paths::{CHECKOUT, HOME, PINNED};
use palisade_system::{display, paths};
use tar::{Archive, Builder, EntryType};

pub const PACK_VERB: &str = "__pack";
pub const UNPACK_VERB: &str = "__unpack";
/// How the notice starts that names what a backup lacks.
pub const UNREADABLE: &str = "cannot read ";
const BLOCK: usize = 512;

/// The file or folder at `path`, which has no link in it, as `name`. Returns what it has left out of a folder.
pub fn pack(path: &Path, name: &Path, is_left_out: &dyn Fn(&Path) -> bool, to: impl Write) -> Result<Vec<PathBuf>> {
    fs_err::symlink_metadata(path)?;
    let Omitted { left_out, unreadable } = Packer::pack(path, name, is_left_out, to)?;
    ensure!(unreadable.is_empty(), "{UNREADABLE}{}", display::short_list(&unreadable, 5));
    Ok(left_out)
}

/// The home, without what is mounted in it from the host. Returns a notice if it could not read all of it.
pub fn pack_home(to: impl Write) -> Result<Option<String>> {
    let home = Path::new(HOME);
    let left_out = Vec::from_iter(PINNED.map(|file| home.join(file)).into_iter().chain(mounted_checkout()?));
    let unreadable = Packer::pack(home, ".".as_ref(), &|path| left_out.iter().any(|it| it == path), to)?.unreadable;
    Ok((!unreadable.is_empty()).then(|| format!("{UNREADABLE}{}", display::short_list(&unreadable, 20))))
}

fn mounted_checkout() -> Result<Option<PathBuf>> {
    Ok(fs_err::read_to_string("/proc/self/mounts")?.split(' ').any(|word| word == CHECKOUT).then(|| CHECKOUT.into()))
}

#[derive(Default)]
struct Omitted {
    left_out: Vec<PathBuf>,
    /// Each with its reason.
    unreadable: Vec<String>,
}

struct Packer<'a, W: Write> {
    archive: Builder<W>,
    /// A sandbox may put a link in the place of a file or folder at any moment.
    root: Beneath,
    is_left_out: &'a dyn Fn(&Path) -> bool,
    omitted: Omitted,
}

enum Content {
    Link(PathBuf),
    File(File),
    Folder(Vec<OsString>),
    Other,
}

impl<'a, W: Write> Packer<'a, W> {
    fn pack(path: &Path, name: &Path, is_left_out: &'a dyn Fn(&Path) -> bool, to: W) -> Result<Omitted> {
        let root = Beneath::open("/".as_ref())?;
        let mut packer = Self { archive: Builder::new(to), root, is_left_out, omitted: Omitted::default() };
        packer.add(path, name)?;
        packer.archive.into_inner()?.flush()?;
        Ok(packer.omitted)
    }

    fn open(&self, path: &Path) -> io::Result<(Metadata, Content)> {
        let found = path.symlink_metadata()?;
        if found.is_file() {
            let file = self.root.open_file(path)?;
            return Ok((file.metadata()?, Content::File(file)));
        }
        let content = match found.file_type() {
            kind if kind.is_symlink() => Content::Link(path.read_link()?),
            kind if kind.is_dir() => {
                Content::Folder(path.read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?)
            }
            _ => Content::Other,
        };
        Ok((found, content))
    }

    fn add(&mut self, path: &Path, name: &Path) -> Result<()> {
        let (found, content) = match self.open(path) {
            Ok(opened) => opened,
            // Programs go on working meanwhile.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            Err(error) => {
                self.omitted.unreadable.push(format!("{} ({})", display::path(path), error.kind()));
                return Ok(());
            }
        };
        let mut header = tar::Header::new_gnu();
        header.set_metadata(&found);
        match content {
            Content::Link(target) => self.archive.append_link(&mut header, name, target)?,
            // The header has its length, so one that grows or shrinks meanwhile must not shift all that follows.
            Content::File(file) => {
                self.archive.append_data(&mut header, name, file.chain(io::repeat(0)).take(found.size()))?;
            }
            Content::Folder(entries) => {
                self.archive.append_data(&mut header, name, io::empty())?;
                for entry in entries {
                    match path.join(&entry) {
                        path if (self.is_left_out)(&path) => self.omitted.left_out.push(path),
                        path => self.add(&path, &name.join(entry))?,
                    }
                }
            }
            Content::Other => {}
        }
        Ok(())
    }
}

/// Puts what [`pack`] gave at `target`, or in it if that is a folder. It replaces nothing, and trusts no name.
pub fn unpack(from: impl Read, target: &Path, name: &Path, is_whole: impl FnOnce() -> Result<()>) -> Result<()> {
    let target = std::path::absolute(if target.is_dir() { target.join(name) } else { target.to_owned() })?;
    let is_free = || target.symlink_metadata().is_err();
    ensure!(is_free(), "{} exists; remove it, or name another place", display::path(&target));
    let folder = target.parent().unwrap_or(&target);
    let draft = tempfile::Builder::new().prefix(".palisade-").tempdir_in(folder);
    let draft = draft.with_context(|| format!("cannot write in {}", display::path(folder)))?;
    extract(from, draft.path(), None)?;
    is_whole()?;
    let arrived = draft.path().join(name);
    ensure!(arrived.symlink_metadata().is_ok_and(|it| !it.is_symlink()) && is_free(), "nothing was copied");
    Ok(fs_err::rename(arrived, &target)?)
}

/// Where in `folder` an entry is put, links aside.
fn place(folder: &Path, name: &Path) -> Result<PathBuf> {
    ensure!(name.components().all(|step| step != Component::ParentDir), "{} leads upward", display::path(name));
    Ok(folder.components().chain(name.components().filter(|step| matches!(step, Component::Normal(_)))).collect())
}

/// Whether a backup has files where a checkout would be. It reads all of it, so one that is cut short is an error.
pub fn has_checkouts_place(backup: impl Read) -> Result<bool> {
    let (mut backup, mut links, mut found) = (io::BufReader::new(backup), BTreeSet::new(), false);
    for entry in Archive::new(&mut backup).entries()? {
        let entry = entry?;
        let (kind, path) = (entry.header().entry_type(), place(HOME.as_ref(), &entry.path()?)?);
        ensure!(
            path.ancestors().all(|step| !links.contains(step)),
            "the path {} goes through a symlink",
            display::path(&path)
        );
        found |= path.starts_with(CHECKOUT) && !(kind.is_dir() && path == Path::new(CHECKOUT));
        // A hard link may be another name for a symbolic one.
        links.extend((kind.is_symlink() || kind.is_hard_link()).then_some(path));
    }
    // Two empty blocks end an archive, and the reader has taken the first.
    let mut last = [1; BLOCK];
    ensure!(backup.read_exact(&mut last).is_ok() && last == [0; BLOCK], "the archive is truncated");
    Ok(found)
}

/// Replaces what has the same name in the home, and nothing in the checkout.
pub fn restore_home(from: impl Read) -> Result<()> {
    extract(from, HOME.as_ref(), mounted_checkout()?.as_deref())
}

/// A link that is in `folder` already may lead into the `closed` part of it.
fn extract(mut from: impl Read, folder: &Path, closed: Option<&Path>) -> Result<()> {
    for entry in Archive::new(&mut from).entries()? {
        let mut entry = entry.context("the data is not a complete tar archive")?;
        let (kind, name) = (entry.header().entry_type(), entry.path()?.into_owned());
        let path = place(folder, &name)?;
        if let Some(closed) = closed {
            if kind.is_dir() && path == closed {
                continue;
            }
            // A file takes the place of a link, and a folder follows it.
            let way = path.parent().filter(|_| !kind.is_dir()).unwrap_or(&path);
            let is_closed = path == closed || paths::resolve(way).starts_with(closed);
            ensure!(!is_closed, "{} leads into the checkout, so the rest was not restored", display::path(&path));
        }
        if kind == EntryType::Directory {
            entry.unpack_in(folder)?;
            if path.canonicalize().is_ok_and(|real| real.starts_with(folder)) {
                // One that is read-only, as Go makes them, could not be filled.
                let mode = path.metadata()?.mode() & 0o777 | 0o700;
                fs_err::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(mode))?;
            }
        } else if [EntryType::Regular, EntryType::Symlink, EntryType::Link].contains(&kind) {
            entry.unpack_in(folder).with_context(|| format!("cannot write {}", display::path(&name)))?;
        }
    }
    Ok(io::copy(&mut from, &mut io::sink()).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `NAME>TARGET` is a link. Names are written as they are, as another program may.
    fn archive_of(entries: &[&str]) -> Vec<u8> {
        let mut archive = Builder::new(Vec::new());
        for entry in entries {
            let (mut header, (name, target)) = (tar::Header::new_gnu(), entry.split_once('>').unwrap_or((entry, "")));
            let size = if target.is_empty() { 1024 } else { 0 };
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
            header.set_entry_type(if target.is_empty() { EntryType::Regular } else { EntryType::Symlink });
            header.set_size(size);
            header.set_mode(0o644);
            header.set_cksum();
            archive.append(&header, io::repeat(1).take(size)).unwrap();
        }
        archive.into_inner().unwrap()
    }

    #[test]
    fn a_backup_is_read_whole_before_it_is_used() {
        let check = |entries: &[&str]| has_checkouts_place(&archive_of(entries)[..]).ok();
        assert_eq!(check(&["./harness/file"]), Some(true));
        assert_eq!(check(&["/harness/file"]), Some(true));
        assert_eq!(check(&["harness.old/file", "a>harness"]), Some(false));
        assert_eq!(check(&["a>harness", "./a/file"]), None);
        assert_eq!(check(&["a/../harness/file"]), None);
        for length in [0, 1000, 3 * BLOCK, 6 * BLOCK, 7 * BLOCK] {
            assert!(has_checkouts_place(&archive_of(&["a", "b"])[..length]).is_err(), "{length}");
        }
    }

    #[test]
    fn a_link_in_the_home_does_not_lead_a_backup_into_the_checkout() {
        let top = tempfile::tempdir().unwrap();
        let home = top.path().canonicalize().unwrap();
        let checkout = home.join("harness");
        fs_err::create_dir(&checkout).unwrap();
        std::os::unix::fs::symlink("harness", home.join("a")).unwrap();
        let restore = |name| extract(&archive_of(&[name])[..], &home, Some(&checkout));
        assert!(restore("a/file").is_err() && restore("a/deep/file").is_err() && restore("b/file").is_ok());
        assert_eq!(checkout.read_dir().unwrap().count(), 0);
    }

    #[test]
    fn what_vanishes_is_skipped_and_what_cannot_be_read_is_named() {
        let top = tempfile::tempdir().unwrap();
        let home = top.path().canonicalize().unwrap();
        fs_err::create_dir(home.join("swapped")).unwrap();
        ["kept", "gone", "swapped/file"].iter().for_each(|name| File::create(home.join(name)).map(drop).unwrap());
        let meddle = |path: &Path| {
            if path.ends_with("gone") {
                fs_err::remove_file(path).unwrap();
            } else if path.ends_with("swapped/file") {
                fs_err::rename(home.join("swapped"), home.join("elsewhere")).unwrap();
                std::os::unix::fs::symlink("elsewhere", home.join("swapped")).unwrap();
            }
            false
        };
        let mut bytes = Vec::new();
        let unreadable = Packer::pack(&home, "home".as_ref(), &meddle, &mut bytes).unwrap().unreadable;
        assert!(unreadable.len() == 1 && unreadable[0].contains("swapped/file"), "{unreadable:?}");
        let mut archive = Archive::new(&bytes[..]);
        let names = BTreeSet::from_iter(archive.entries().unwrap().map(|it| it.unwrap().path().unwrap().into_owned()));
        assert_eq!(names, ["home", "home/kept", "home/swapped"].map(PathBuf::from).into());
    }

    #[test]
    fn an_archive_writes_nowhere_but_at_its_target() {
        let top = tempfile::tempdir().unwrap();
        let (outside, mut archive, mut header) =
            (top.path().join("outside"), Builder::new(Vec::new()), tar::Header::new_gnu());
        fs_err::create_dir(&outside).unwrap();
        header.set_size(0);
        header.set_entry_type(EntryType::Symlink);
        archive.append_link(&mut header.clone(), "a/link", &outside).unwrap();
        header.set_entry_type(EntryType::Regular);
        archive.append_data(&mut header, "a/link/planted", io::empty()).unwrap();
        let bytes = archive.into_inner().unwrap();
        assert!(unpack(bytes.as_slice(), top.path(), "a".as_ref(), || Ok(())).is_err());
        assert_eq!((outside.read_dir().unwrap().count(), top.path().read_dir().unwrap().count()), (0, 1));
    }
}
