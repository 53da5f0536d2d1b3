//! What the tests of `diff` and `undo` share.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::support::fixture::{Done, Fixture};

/// Runs `script` in a sandbox, where it has to succeed.
#[track_caller]
pub(super) fn run(it: &Fixture, script: &str) {
    it.run(&[], script).ok();
}

/// The command with which a script begins a step, as the hook does for a tool call.
pub(super) fn step(call: &str) -> String {
    format!("ln -sT {call} /run/palisade/journal/step")
}

#[track_caller]
pub(super) fn undo(it: &Fixture, words: &str) -> Done {
    let done = it.host(&format!("palisade undo --yes {words}"));
    done.ok();
    done
}

/// Takes back the undo that printed `done`.
#[track_caller]
pub(super) fn redo(it: &Fixture, done: &Done) -> Done {
    let id = done.stderr.split_once("to redo: palisade undo ").unwrap_or_else(|| panic!("{done:#?}")).1;
    undo(it, id.lines().next().unwrap())
}

pub(super) fn latest_id(it: &Fixture) -> String {
    it.host("palisade undo --list --json").json()[0]["id"].as_str().unwrap().to_owned()
}

/// Whether the preview has that line, whatever its spacing.
#[track_caller]
pub(super) fn previews(done: &Done, line: &str) {
    let has = done.stdout.lines().any(|it| Vec::from_iter(it.split_whitespace()).join(" ").starts_with(line));
    assert!(has, "no {line:?} in {done:#?}");
}

/// Everything in the work tree that undo promises to restore. A file names the first of its hard links.
pub(super) fn tree(it: &Fixture) -> BTreeMap<PathBuf, String> {
    fn add(path: &Path, top: &Path, all: &mut BTreeMap<PathBuf, String>, first: &mut HashMap<u64, PathBuf>) {
        let (status, name) = (path.symlink_metadata().unwrap(), path.strip_prefix(top).unwrap().to_owned());
        let mut line = format!("{:o} {}:{}", status.mode(), status.uid(), status.gid());
        let needed = if status.is_dir() { 0o500 } else { 0o400 };
        let set_mode = |mode| fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
        let is_shut = status.mode() & needed != needed;
        is_shut.then(|| set_mode(status.mode() | needed));
        if status.is_symlink() {
            line += &format!(" -> {:?}", path.read_link().unwrap());
        } else if status.is_file() {
            let (content, first) = (fs::read(path).unwrap(), first.entry(status.ino()).or_insert(name.clone()));
            line += &format!(" {}.{} {first:?} {}", status.mtime(), status.mtime_nsec(), content.escape_ascii());
        } else if status.is_dir() {
            let mut entries = Vec::from_iter(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            entries.sort();
            entries.iter().filter(|entry| **entry != top.join(".git")).for_each(|entry| add(entry, top, all, first));
        }
        let mut note = [0; 64];
        if let Ok(length) = rustix::fs::lgetxattr(path, "user.note", &mut note[..]) {
            line += &format!(" note={}", note[..length].escape_ascii());
        }
        is_shut.then(|| set_mode(status.mode()));
        all.insert(name, line);
    }
    let mut all = BTreeMap::new();
    add(&it.project, &it.project, &mut all, &mut HashMap::new());
    all
}

#[track_caller]
pub(super) fn assert_tree(it: &Fixture, expected: &BTreeMap<PathBuf, String>, context: &str) {
    let found = tree(it);
    let names = std::collections::BTreeSet::from_iter(found.keys().chain(expected.keys()));
    let differing = names.into_iter().filter(|name| found.get(*name) != expected.get(*name));
    let lines = differing.map(|name| format!("{name:?}\n  is {:?}\n  not {:?}\n", found.get(name), expected.get(name)));
    let lines: String = lines.take(20).collect();
    assert!(lines.is_empty(), "{lines}after: {context}");
}

/// Runs `script`, and checks that undo, redo and another undo each give the very tree that there was.
#[track_caller]
pub(super) fn round_trip(it: &Fixture, script: &str) {
    let before = tree(it);
    run(it, script);
    let after = tree(it);
    assert_ne!(before, after, "{script}");
    let undone = undo(it, "");
    assert_tree(it, &before, &format!("undo of {script}\n{undone:#?}"));
    let redone = redo(it, &undone);
    assert_tree(it, &after, &format!("redo of {script}\n{redone:#?}"));
    let again = undo(it, "");
    assert_tree(it, &before, &format!("second undo of {script}\n{again:#?}"));
}
