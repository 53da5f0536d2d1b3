//! Downloaded archives. An input is a tar file's members, which are packed here.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::LazyLock;

use flate2::Compression;
use flate2::write::GzEncoder;
use palisade_agents::catalog::{Catalog, CatalogKind, stage};
use palisade_integrations::self_upgrade;

use super::scratch::Scratch;

const ENTRY: &str = r#"[tool.demo]
download = [
  { url = "https://a.test/copied", format = "tar.gz", programs.demo = "top/demo" },
  { url = "https://a.test/linked", format = "tar.gz", programs.demo = "top/demo", into = "lib/demo" },
]"#;

/// A fuzzer would never find them.
pub(super) fn with_checksums(members: &[u8]) -> Vec<u8> {
    let (mut archive, mut header) = (members.to_vec(), tar::Header::new_gnu());
    for block in archive.as_chunks_mut::<512>().0.iter_mut().filter(|block| block[257..].starts_with(b"ustar")) {
        *header.as_mut_bytes() = *block;
        header.set_cksum();
        *block = *header.as_bytes();
    }
    archive
}

fn packed(archive: &[u8]) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::none());
    packer.write_all(archive).and_then(|()| packer.finish()).expect("it is in memory")
}

fn assert_tame(path: &Path) {
    let Ok(found) = path.symlink_metadata() else { return };
    assert!(!found.is_file() || found.mode() & 0o6022 == 0, "{} has the mode {:o}", path.display(), found.mode());
    if found.is_dir() {
        fs::read_dir(path).into_iter().flatten().flatten().for_each(|entry| assert_tame(&entry.path()));
    }
}

/// Nothing outside the entry's place is written or linked, no file is set-id or writable by others, and the program
/// is a file of the archive.
pub(super) fn tool(input: &[u8]) {
    static CATALOG: LazyLock<Catalog> =
        LazyLock::new(|| Catalog::extended(CatalogKind::Tool, ENTRY.into()).expect("valid"));
    let archive = with_checksums(input);
    // A sparse member of a few bytes may stand for gigabytes, which would be written.
    if archive.chunks(512).any(|block| block.get(156) == Some(&b'S')) {
        return;
    }
    let item = CATALOG.find(&"demo".parse().expect("an id")).expect("the entry");
    for download in &item.download {
        let (scratch, folders) = (Scratch::new(), ["", "work", "work/tree"]);
        fs::create_dir_all(scratch.path("work/tree/bin")).expect("a scratch folder");
        let (kept, tree) = (scratch.file("kept", "not the archive's"), scratch.path("work/tree"));
        let stamp = || kept.metadata().map(|it| (it.mode(), it.nlink(), it.len(), it.mtime_nsec())).ok();
        let before = stamp();
        let outcome = stage::unpack(item, download, &scratch.file("work/download", packed(&archive)), &tree);
        assert_eq!(stamp(), before);
        let names = folders.iter().flat_map(|folder| fs::read_dir(scratch.path(folder))).flatten().flatten();
        let ours = ["kept", "work", "download", "unpacked", "tree", "bin", "lib"];
        names.for_each(|found| assert!(ours.iter().any(|name| found.file_name() == *name), "{found:?}"));
        if outcome.is_ok() {
            ["bin/demo", "lib/demo"].into_iter().for_each(|place| assert_tame(&tree.join(place)));
            let program = tree.join("bin/demo").canonicalize().expect("the program is there");
            assert!(program.starts_with(tree.canonicalize().expect("the tree is there")) && program.is_file());
            assert!(fs::read(program).ok() != fs::read(&kept).ok());
        }
    }
}

/// One file is written, it is a whole member named `palisade`, and an archive that ends inside it is refused.
pub(super) fn release(input: &[u8]) {
    let unpack = |archive: &[u8]| {
        let scratch = Scratch::new();
        let program = scratch.path("program");
        let outcome = self_upgrade::release::unpack(&scratch.file("archive", packed(archive)), &program);
        assert!(fs::read_dir(scratch.path("")).is_ok_and(|all| all.count() <= 2) && !program.is_symlink());
        outcome.ok().map(|()| fs::read(program).expect("the program is there"))
    };
    let archive = with_checksums(input);
    let Some(program) = unpack(&archive) else { return };
    let mut members = tar::Archive::new(&archive[..]);
    let mut members = members.entries().into_iter().flatten().map_while(Result::ok);
    let is_it = |member: &tar::Entry<&[u8]>| {
        member.header().entry_type().is_file() && [&b"palisade"[..], b"./palisade"].contains(&&*member.path_bytes())
    };
    let (mut member, mut content) = (members.find(is_it).expect("such a member"), Vec::new());
    assert!(member.read_to_end(&mut content).is_ok_and(|size| size as u64 == member.size()) && content == program);
    if !program.is_empty() {
        assert_eq!(unpack(&archive[..member.raw_file_position() as usize + program.len() - 1]), None);
    }
}
