//! Scans what git holds, and files on disk.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::thread;

use palisade_effects::disk::git::{command, command_within};
use palisade_effects::text::is_one_of;
use palisade_policies::text::printable;

use super::{Scanner, is_marked_allowed, position};

/// A larger file is data, and is not scanned.
const FILE_BYTES: u64 = 16 << 20;
/// For a git that reads every object of a large repository.
const BULK_SECONDS: u32 = 600;
/// Other people's code. Build output is the project's own, and is where a bundler puts a key.
const DEPENDENCIES: &str = "node_modules bower_components .venv venv site-packages .tox .nox Pods .terraform";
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

/// An object's id, and a name that it has.
pub(super) type Blob = (String, PathBuf);

impl Scanner {
    /// Scans the repository whose work tree starts at `top`.
    pub fn scan(&self, top: &Path, scope: &Scope) -> io::Result<Vec<Leak>> {
        let blob =
            |(id, name): (&[u8], &[u8])| (String::from_utf8_lossy(id).into_owned(), OsStr::from_bytes(name).into());
        let blobs: Vec<Blob> = match scope {
            Scope::Staged => return self.scan_blobs(top, &staged(top)?, true),
            Scope::Paths(paths) => {
                let files = paths
                    .iter()
                    .map(|path| files_under(path, |name| is_one_of(name, DEPENDENCIES)))
                    .collect::<io::Result<Vec<_>>>()?
                    .concat();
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

    pub(super) fn scan_files(&self, top: &Path, files: &[PathBuf], only_new: bool) -> io::Result<Vec<Leak>> {
        let (scanner, mut leaks) = (self.around(top, files.iter().map(PathBuf::as_path)), Vec::new());
        for file in
            files.iter().filter(|file| file.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() <= FILE_BYTES))
        {
            let mut content = Vec::new();
            File::open(file)?.take(FILE_BYTES).read_to_end(&mut content)?;
            leaks.extend(scanner.leaks_in(top, file, &content, only_new));
        }
        Ok(leaks)
    }

    pub(super) fn scan_blobs(&self, top: &Path, blobs: &[Blob], only_new: bool) -> io::Result<Vec<Leak>> {
        let mut leaks = Vec::new();
        if blobs.is_empty() {
            return Ok(leaks);
        }
        let files: Vec<PathBuf> = blobs.iter().map(|(_, name)| top.join(name)).collect();
        let scanner = self.around(top, files.iter().map(PathBuf::as_path));
        let mut git = command_within(top, BULK_SECONDS)
            .args(["cat-file", "--batch"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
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
                leaks.extend(scanner.leaks_in(top, &top.join(name), &content, only_new));
            }
            io::copy(&mut object, &mut io::sink())?;
        }
        _ = asking.join();
        git.wait()?;
        Ok(leaks)
    }

    /// With `only_new`, what `HEAD` already has in that file is no news: refusing would not take it back.
    pub(super) fn leaks_in(&self, top: &Path, file: &Path, content: &[u8], only_new: bool) -> Vec<Leak> {
        let content = &*as_text(content);
        let found = self.find(content);
        let name = file.strip_prefix(top).unwrap_or(file);
        let before = (only_new && !found.is_empty()).then(|| committed(top, name)).flatten().unwrap_or_default();
        let before = as_text(&before);
        let old: BTreeSet<&[u8]> = self.find(&before).into_iter().map(|found| &before[found.span]).collect();
        let new = found
            .into_iter()
            .filter(|found| {
                !old.contains(&content[found.span.clone()]) && !is_marked_allowed(content, found.span.start)
            })
            .take(LEAKS_PER_FILE);
        let line = |at: usize| content[..at].iter().filter(|&&byte| byte == b'\n').count() + 1;
        new.map(|found| Leak { file: name.into(), line: line(found.span.start), what: found.what.into() }).collect()
    }
}

/// UTF-16 is turned into UTF-8, and a binary file has no text.
fn as_text(content: &[u8]) -> Cow<'_, [u8]> {
    let pairs = content.as_chunks::<2>().0;
    let starts_plain = |zero: usize| pairs.iter().take(16).all(|pair| pair[zero] == 0 && pair[1 - zero] != 0);
    let unit = match content {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ if !content.iter().take(8000).any(|&byte| byte == 0) => return content.into(),
        _ if starts_plain(1) => u16::from_le_bytes,
        _ if starts_plain(0) => u16::from_be_bytes,
        _ => return Cow::default(),
    };
    String::from_utf16_lossy(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).into_bytes().into()
}

/// The file `name` of `folder`, as `HEAD` has it.
pub(super) fn committed(folder: &Path, name: &Path) -> Option<Vec<u8>> {
    let object: OsString = ["HEAD:./".as_ref(), name.as_os_str()].into_iter().collect();
    git(folder, &["cat-file".as_ref(), "blob".as_ref(), object.as_os_str()]).ok()
}

pub(super) fn staged(top: &Path) -> io::Result<Vec<Blob>> {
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

pub(super) fn files_under(path: &Path, skips: fn(&str) -> bool) -> io::Result<Vec<PathBuf>> {
    let (mut files, mut pending) = (Vec::new(), vec![path.to_owned()]);
    while let Some(path) = pending.pop() {
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
        if !path.symlink_metadata().map_err(named)?.is_dir() {
            files.push(path);
            continue;
        }
        let entries = fs::read_dir(&path).map_err(named)?.flatten();
        let is_own = |name: &str| name != ".git" && !skips(name);
        pending.extend(entries.filter(|entry| is_own(&entry.file_name().to_string_lossy())).map(|entry| entry.path()));
    }
    files.sort();
    Ok(files)
}

pub(super) fn git<A: AsRef<OsStr>>(directory: &Path, arguments: &[A]) -> io::Result<Vec<u8>> {
    let done = command(directory).args(arguments).stderr(Stdio::piped()).output()?;
    let said = String::from_utf8_lossy(&done.stderr);
    if done.status.success() {
        Ok(done.stdout)
    } else if done.status.signal() == Some(libc::SIGALRM) {
        Err(io::Error::other("git did not answer in time; see whether a file under .git is a FIFO"))
    } else {
        Err(io::Error::other(format!("git: {}", printable(said.lines().next().unwrap_or_default()))))
    }
}

pub(super) fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|record| !record.is_empty())
}
