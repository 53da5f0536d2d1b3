//! Copies of what a delete would lose. Each is one tar file: a description, then the files under `files/`.

pub(crate) mod description;
pub mod gather;
pub mod restore;
pub mod store;

use std::fs::{self, Metadata};
use std::io::{self, BufWriter, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;
use palisade_system::draft::Draft;
use palisade_system::git::Git;
use palisade_system::{crypto, disk};
use tar::{Builder, Header, HeaderMode};

use self::description::{DESCRIPTION, Description, FILES};
use self::gather::DeleteTarget;
use crate::records::GuardRecords;

/// Saves what git could not restore of `targets`. Gives the checkpoint's id, or `None` if there was nothing to save.
pub fn take(
    root: &Path,
    targets: &[DeleteTarget],
    call: impl FnOnce() -> String,
    references: Vec<(String, String)>,
) -> Result<Option<String>> {
    let git = Git::for_project(root);
    let entries = gather::unrestorable(root, targets, &git)?;
    let files = entries.iter().filter(|(_, metadata)| !metadata.is_dir()).count();
    if files == 0 && references.is_empty() {
        return Ok(None);
    }
    let stamps = entries.iter().filter(|(_, metadata)| !metadata.is_dir());
    let stamps: Vec<_> = stamps.map(|(name, it)| (name, it.ino(), it.len(), it.ctime(), it.ctime_nsec())).collect();
    let state = crypto::digest(format!("{root:?}{stamps:?}{references:?}").as_bytes());
    let records = GuardRecords::for_hook(root, false)?;
    if let Some(id) = store::renew(&records, &state) {
        return Ok(Some(id));
    }
    let head = git.commit(root, "HEAD");
    let description = Description { version: 1, root: root.to_owned(), call: call(), files, state, head, references };
    let folder = disk::private_directory(records.folder.join(store::FOLDER))?;
    let id = format!("{:x}{:03x}", Timestamp::now().as_millisecond(), std::process::id() % 0x1000);
    let write = || {
        let draft = Draft::in_folder(&folder)?;
        let mut archive = Builder::new(BufWriter::with_capacity(1 << 18, &draft.file));
        let text = serde_json::to_vec(&description)?;
        let mut header = Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        archive.append_data(&mut header, DESCRIPTION, text.as_slice())?;
        for (name, metadata) in &entries {
            add(&mut archive, root, name, metadata).with_context(|| format!("cannot save {}", name.display()))?;
        }
        archive.into_inner()?.into_inner().map_err(io::IntoInnerError::into_error)?;
        draft.publish(format!("{id}.{}", store::EXTENSION).as_ref(), 0o600)?;
        anyhow::Ok(())
    };
    write()?;
    store::expire(&[records]);
    Ok(Some(id))
}

fn add(archive: &mut Builder<impl io::Write>, root: &Path, name: &Path, metadata: &Metadata) -> io::Result<()> {
    let (source, stored) = (root.join(name), Path::new(FILES).join(name));
    let mut header = Header::new_gnu();
    header.set_metadata_in_mode(metadata, HeaderMode::Complete);
    let added = if metadata.is_symlink() {
        fs::read_link(source).and_then(|target| archive.append_link(&mut header, stored, target))
    } else if metadata.is_dir() {
        archive.append_data(&mut header, stored, io::empty())
    } else {
        // Exactly the size in the header, even if the file is changing.
        fs::File::open(source)
            .and_then(|file| archive.append_data(&mut header, stored, file.chain(io::repeat(0)).take(metadata.size())))
    };
    added.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
