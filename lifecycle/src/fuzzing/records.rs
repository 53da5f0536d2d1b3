//! What a sandbox or another tool may have written.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::{Scratch, assert_printable};
use crate::checkpoint::restore::{Fate, Restorer};
use crate::checkpoint::store;
use crate::egress::log::Record;
use crate::git::Git;
use crate::hook::log::Entry;
use crate::os::lines::Lines;
use crate::records::Records;
use crate::remote::ledger::Ledger;

/// A follower gets each line once wherever a write ends, and a line cannot act on the terminal.
pub(super) fn logs(input: &[u8]) {
    let (scratch, mut follower) = (Scratch::new(), Lines::default());
    let mut followed: Vec<Value> = Vec::new();
    for end in [input.len() / 2, input.len()] {
        scratch.file("log", &input[..end]);
        followed.extend(follower.read(&scratch.path(""), &["log"]));
    }
    assert_eq!(Lines::default().read::<Value>(&scratch.path(""), &["log"]), followed);
    for line in followed {
        if let Ok(entry) = serde_json::from_value::<Entry>(line.clone()) {
            let again: Entry = serde_json::from_value(json!(entry)).expect("an entry reads back");
            assert_eq!(again.digest(), entry.digest());
        }
        assert_printable(Record(line));
    }
}

/// Removing one row keeps every other, understood or not.
pub(super) fn ledger(input: &[u8]) {
    let scratch = Scratch::new();
    let ledger = Ledger::at(scratch.file("ledger.json", input));
    let Ok(before) = ledger.read() else { return };
    let Some(row) = before.rows().pop() else { return };
    assert!(before.find(&row.id).map_or(true, |found| found.is_some_and(|found| found.id == row.id)));
    ledger.change(|book| book.remove(&row.id)).expect("a ledger that can be read can be changed");
    let after = ledger.read().expect("it reads back");
    let others = |rows: &[Value]| rows.iter().filter(|it| it["sandboxId"] != row.id).cloned().collect::<Vec<_>>();
    assert_eq!(after.raw_rows().len() + 1, before.raw_rows().len());
    assert_eq!(others(after.raw_rows()), others(before.raw_rows()));
}

/// The input is an archive's members. Nothing lands outside the project, in git's folder or over a file.
pub(super) fn checkpoint(input: &[u8]) {
    let scratch = Scratch::new();
    let [project, outside] = ["project", "outside"].map(|name| scratch.path(name));
    for folder in ["project/.git", "outside", "guard/host/checkpoints"] {
        fs::create_dir_all(scratch.path(folder)).expect("a scratch folder");
    }
    std::os::unix::fs::symlink(&outside, project.join("link")).expect("a link");
    let kept = scratch.file("project/kept", "newer work");
    scratch.file("guard/host/checkpoints/1.tar", archive(&project, input));
    let checkpoint = store::list(&[Records::of(&scratch.path(""), "host")]).remove(0);
    let restorer = Restorer { project: &project, home: &outside, protected: &[], git: &Git::for_project(&project) };
    for (name, _) in restorer.run(&checkpoint, true).iter().flatten().filter(|(_, fate)| *fate == Fate::Restore) {
        assert!(project.join(name).symlink_metadata().is_ok());
    }
    let count = |folder: &Path| fs::read_dir(folder).expect("it is still there").count();
    assert_eq!([&scratch.path(""), &outside, &project.join(".git")].map(|folder| count(folder)), [3, 0, 0]);
    assert!(fs::read(kept).is_ok_and(|content| content == b"newer work"));
    assert!(project.join("palisade.toml").symlink_metadata().is_err());
}

/// With a description in front, and with checksums that are right, since a fuzzer would never find them.
fn archive(project: &Path, members: &[u8]) -> Vec<u8> {
    let description = json!({"version": 1, "root": project, "call": "", "files": 1, "references": []}).to_string();
    let (mut builder, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(description.len() as u64);
    builder.append_data(&mut header, "checkpoint.json", description.as_bytes()).expect("it is in memory");
    let mut archive = [builder.get_ref(), members].concat();
    for block in archive.as_chunks_mut::<512>().0.iter_mut().filter(|block| block[257..].starts_with(b"ustar")) {
        *header.as_mut_bytes() = *block;
        header.set_cksum();
        *block = *header.as_bytes();
    }
    archive
}
