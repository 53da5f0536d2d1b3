//! Scans what git holds, or is about to.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::thread;

use palisade_policies::paths::is_build_output_name;
use palisade_policies::secrets::is_secret_file_name;
use palisade_policies::text::printable;

use super::{Scanner, is_false_alarm, position};
use crate::disk::git::command;

/// A larger file is data, and is not scanned.
const FILE_BYTES: u64 = 16 << 20;
/// In one commit that the hook judges.
const PENDING_FILES: usize = 50_000;
/// Of one file. The first few say all there is to say.
const LEAKS_PER_FILE: usize = 20;

/// Where a credential is, and of what kind. It never holds the value.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Leak {
    /// Relative to the top of the work tree.
    pub file: PathBuf,
    /// From 1.
    pub line: usize,
    /// Such as `a GitHub token`.
    pub what: String,
}

impl std::fmt::Display for Leak {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}: {}", printable(&self.file.to_string_lossy()), self.line, self.what)
    }
}

/// What to scan.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Scope {
    /// What the index adds to `HEAD`.
    Staged,
    /// Every file in the index.
    Tracked,
    /// Every version of a file that these commits bring, such as `main..HEAD`.
    Commits(String),
    /// These files and folders, as they are on disk.
    Paths(Vec<PathBuf>),
}

/// A commit that a call is going to make.
pub(crate) struct Pending<'a> {
    /// Every change to a tracked file goes in.
    pub(crate) all: bool,
    /// What is under these goes in as the work tree has it.
    pub(crate) paths: Vec<&'a Path>,
    /// What the call itself writes first.
    pub(crate) written: BTreeMap<&'a Path, &'a str>,
}

/// An object's id, and a name that it has.
type Blob = (String, PathBuf);

impl Scanner {
    /// Scans the repository whose work tree starts at `top`.
    pub fn scan(&self, top: &Path, scope: &Scope) -> io::Result<Vec<Leak>> {
        let blob =
            |(id, name): (&[u8], &[u8])| (String::from_utf8_lossy(id).into_owned(), OsStr::from_bytes(name).into());
        let blobs: Vec<Blob> = match scope {
            Scope::Staged => return self.scan_blobs(top, &staged(top)?, true),
            Scope::Paths(paths) => {
                let files = paths.iter().map(|path| files_under(path)).collect::<io::Result<Vec<_>>>()?.concat();
                return self.scan_files(top, &files, false);
            }
            Scope::Tracked => records(&git(top, &["ls-files", "-z", "--stage"])?)
                .filter_map(|record| {
                    Some((record.split(|&byte| byte == b' ').nth(1)?, &record[position(record, b"\t")? + 1..]))
                })
                .map(blob)
                .collect(),
            Scope::Commits(range) => (git(top, &["rev-list", "--objects", "--end-of-options", range, "--"])?
                .split(|&byte| byte == b'\n'))
            .filter_map(|line| position(line, b" ").map(|at| (&line[..at], &line[at + 1..])))
            .map(blob)
            .collect(),
        };
        self.scan_blobs(top, &blobs, false)
    }

    pub(crate) fn scan_pending(&self, top: &Path, pending: &Pending) -> io::Result<Vec<Leak>> {
        let is_named = |file: &Path| pending.paths.iter().any(|path| file.starts_with(path));
        let mut files = BTreeSet::new();
        let mut leaks = Vec::new();
        if top.join(".git").exists() {
            let listed = |arguments: &[&str]| -> io::Result<Vec<PathBuf>> {
                Ok(records(&git(top, arguments)?).map(|name| top.join(OsStr::from_bytes(name))).collect())
            };
            if pending.all || !pending.paths.is_empty() {
                files.extend(
                    listed(&["diff-files", "-z", "--name-only", "--ignore-submodules"])?
                        .into_iter()
                        .filter(|file| pending.all || is_named(file)),
                );
            }
            if !pending.paths.is_empty() {
                files.extend(
                    listed(&["ls-files", "-z", "--others", "--exclude-standard"])?
                        .into_iter()
                        .filter(|file| is_named(file)),
                );
            }
            let mut blobs = staged(top)?;
            blobs.retain(|(_, name)| {
                !files.contains(&top.join(name))
                    && !(is_named(&top.join(name)) && pending.written.contains_key(&*top.join(name)))
            });
            leaks = self.scan_blobs(top, &blobs, true)?;
        } else {
            // The call makes the repository. Files with a secret's name have a rule of their own.
            files.extend(pending.paths.iter().flat_map(|path| files_under(path).unwrap_or_default()));
            files.retain(|file| !file.file_name().and_then(OsStr::to_str).is_some_and(is_secret_file_name));
        }
        for (&file, text) in
            pending.written.iter().filter(|(file, _)| file.starts_with(top) && (pending.all || is_named(file)))
        {
            let found = self.leaks_in(top, file, text.as_bytes(), true);
            if !found.is_empty()
                && git(top, &["check-ignore".as_ref(), "--quiet".as_ref(), "--".as_ref(), file.as_os_str()]).is_err()
            {
                leaks.extend(found);
            }
        }
        if files.len() > PENDING_FILES {
            return Err(io::Error::other(format!("it has more than {PENDING_FILES} files")));
        }
        leaks.extend(self.scan_files(top, &Vec::from_iter(files), true)?);
        Ok(leaks)
    }

    fn scan_files(&self, top: &Path, files: &[PathBuf], only_new: bool) -> io::Result<Vec<Leak>> {
        let mut leaks = Vec::new();
        for file in
            files.iter().filter(|file| file.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() <= FILE_BYTES))
        {
            let mut content = Vec::new();
            File::open(file)?.take(FILE_BYTES).read_to_end(&mut content)?;
            leaks.extend(self.leaks_in(top, file, &content, only_new));
        }
        Ok(leaks)
    }

    fn scan_blobs(&self, top: &Path, blobs: &[Blob], only_new: bool) -> io::Result<Vec<Leak>> {
        let mut leaks = Vec::new();
        if blobs.is_empty() {
            return Ok(leaks);
        }
        let mut git =
            command(top).args(["cat-file", "--batch"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (Some(mut input), Some(output)) = (git.stdin.take(), git.stdout.take()) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let ids: String = blobs.iter().flat_map(|(id, _)| [id, "\n"]).collect();
        let asking = thread::Builder::new().spawn(move || input.write_all(ids.as_bytes()))?;
        let mut output = BufReader::new(output);
        for (_, name) in blobs {
            let (mut heading, mut content) = (String::new(), Vec::new());
            if output.read_line(&mut heading)? == 0 {
                return Err(io::Error::other("git stopped before it had given every file"));
            }
            // A submodule's commit is missing, and has no size.
            let Some(size) = heading.split_whitespace().nth(2).and_then(|size| size.parse::<u64>().ok()) else {
                continue;
            };
            let mut object = output.by_ref().take(size + 1);
            if size <= FILE_BYTES && heading.contains(" blob ") {
                object.read_to_end(&mut content)?;
                leaks.extend(self.leaks_in(top, &top.join(name), &content, only_new));
            }
            io::copy(&mut object, &mut io::sink())?;
        }
        _ = asking.join();
        git.wait()?;
        Ok(leaks)
    }

    /// With `only_new`, what `HEAD` already has in that file is no news: refusing would not take it back.
    fn leaks_in(&self, top: &Path, file: &Path, content: &[u8], only_new: bool) -> Vec<Leak> {
        let is_binary = content.iter().take(8000).any(|&byte| byte == 0);
        let found = if is_binary { Vec::new() } else { self.find(content) };
        let name = file.strip_prefix(top).unwrap_or(file);
        let before = (only_new && !found.is_empty()).then(|| committed(top, name)).flatten().unwrap_or_default();
        let old: BTreeSet<&[u8]> = self.find(&before).into_iter().map(|found| &before[found.span]).collect();
        let new = found
            .into_iter()
            .filter(|found| !old.contains(&content[found.span.clone()]) && !is_false_alarm(content, found.span.start))
            .take(LEAKS_PER_FILE);
        let line = |at: usize| content[..at].iter().filter(|&&byte| byte == b'\n').count() + 1;
        new.map(|found| Leak { file: name.into(), line: line(found.span.start), what: found.what.into() }).collect()
    }
}

/// The file `name` of `folder`, as `HEAD` has it.
pub(super) fn committed(folder: &Path, name: &Path) -> Option<Vec<u8>> {
    let object: OsString = ["HEAD:./".as_ref(), name.as_os_str()].into_iter().collect();
    git(folder, &["cat-file".as_ref(), "blob".as_ref(), object.as_os_str()]).ok()
}

fn staged(top: &Path) -> io::Result<Vec<Blob>> {
    let listed = git(
        top,
        &[
            "diff",
            "--cached",
            "--raw",
            "-z",
            "--no-abbrev",
            "--diff-filter=ACMRT",
            "--no-relative",
            "--find-renames=100%",
        ],
    )?;
    let (mut records, mut blobs) = (records(&listed), Vec::new());
    while let (Some(change), Some(name)) = (records.next(), records.next()) {
        let change = String::from_utf8_lossy(change);
        match change.split(' ').collect::<Vec<_>>()[..] {
            // Moved as it was, with its new name to follow.
            [.., status] if status.starts_with(['R', 'C']) => drop(records.next()),
            [_, _, _, id, _] => blobs.push((id.to_owned(), OsStr::from_bytes(name).into())),
            _ => return Err(io::Error::other("git listed the index in an unknown form")),
        }
    }
    Ok(blobs)
}

fn files_under(path: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut files, mut pending) = (Vec::new(), vec![path.to_owned()]);
    while let Some(path) = pending.pop() {
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
        if !path.symlink_metadata().map_err(named)?.is_dir() {
            files.push(path);
            continue;
        }
        let entries = fs::read_dir(&path).map_err(named)?.flatten();
        let is_own = |name: &str| name != ".git" && !is_build_output_name(name);
        pending.extend(entries.filter(|entry| is_own(&entry.file_name().to_string_lossy())).map(|entry| entry.path()));
    }
    files.sort();
    Ok(files)
}

fn git<A: AsRef<OsStr>>(directory: &Path, arguments: &[A]) -> io::Result<Vec<u8>> {
    let done = command(directory).args(arguments).stderr(Stdio::piped()).output()?;
    let said = String::from_utf8_lossy(&done.stderr);
    if done.status.success() {
        Ok(done.stdout)
    } else {
        Err(io::Error::other(format!("git: {}", printable(said.lines().next().unwrap_or_default()))))
    }
}

fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|record| !record.is_empty())
}
