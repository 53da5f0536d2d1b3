//! Scans what git holds, and files on disk.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use palisade_policies::text::{decode, line_at, printable};
use palisade_process::Git;
use walkdir::{DirEntry, WalkDir};

use crate::found::{Found, is_marked_allowed, position};
use crate::git::{self, Blob, committed, records, staged};
use crate::scanner::Scanner;

/// A larger file is not scanned.
const FILE_BYTES: u64 = 16 << 20;
/// As for git, a file is binary if it has a NUL this near its start.
const BINARY_TEST_BYTES: usize = 8000;
const BYTE_ORDER_MARK: u16 = 0xfeff;
/// For a git that reads every object of a large repository.
const BULK_SECONDS: u64 = 600;
/// Folders that are not scanned. Build output is scanned, since a bundler may put a key there.
const DEPENDENCIES: &str = "node_modules bower_components .venv venv site-packages .tox .nox Pods .terraform";
/// More would only lengthen the report.
const LEAKS_PER_FILE: usize = 20;

/// Where a credential is, and of what kind. It does not hold the value.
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
                    .map(|path| files_under(path, |name| DEPENDENCIES.split(' ').any(|known| known == name)))
                    .collect::<io::Result<Vec<_>>>()?
                    .concat();
                return self.scan_files(top, &files, false);
            }
            Scope::Tracked => records(&git::output(top, &["ls-files", "-z", "--stage"])?)
                .filter_map(|record| {
                    Some((record.split(|&byte| byte == b' ').nth(1)?, &record[position(record, b"\t")? + 1..]))
                })
                .map(blob)
                .collect(),
            Scope::Commits(range) => (git::output(top, &["rev-list", "--objects", "--end-of-options", range, "--"])?
                .split(|&byte| byte == b'\n'))
            .filter_map(|line| position(line, b" ").map(|at| (&line[..at], &line[at + 1..])))
            .map(blob)
            .collect(),
        };
        self.scan_blobs(top, &blobs, false)
    }

    /// Scans files as they are on disk. See [`Self::leaks_in`] for `only_new`.
    pub fn scan_files(&self, top: &Path, files: &[PathBuf], only_new: bool) -> io::Result<Vec<Leak>> {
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

    /// Scans objects that git holds. See [`Self::leaks_in`] for `only_new`.
    pub fn scan_blobs(&self, top: &Path, blobs: &[Blob], only_new: bool) -> io::Result<Vec<Leak>> {
        if blobs.is_empty() {
            return Ok(Vec::new());
        }
        let files: Vec<PathBuf> = blobs.iter().map(|(_, name)| top.join(name)).collect();
        let scanner = self.around(top, files.iter().map(PathBuf::as_path));
        let ids: String = blobs.iter().flat_map(|(id, _)| [id, "\n"]).collect();
        let batch = Git::for_guard(top)
            .args(["cat-file", "--batch"])
            .process()
            .timeout_secs(BULK_SECONDS)
            .input(ids.as_bytes());
        let (_, leaks) =
            batch.read_with(|output| scanner.scan_batch(top, blobs, output, only_new)).map_err(git::explained)?;
        Ok(leaks)
    }

    /// Scans what `git cat-file --batch` prints for `blobs`.
    fn scan_batch(
        &self,
        top: &Path,
        blobs: &[Blob],
        output: &mut dyn BufRead,
        only_new: bool,
    ) -> io::Result<Vec<Leak>> {
        let mut leaks = Vec::new();
        for (_, name) in blobs {
            let (mut heading, mut content) = (String::new(), Vec::new());
            if output.read_line(&mut heading)? == 0 {
                return Err(io::Error::other("git stopped before it had given every file"));
            }
            // A submodule's commit is missing, and has no size.
            let Some(size) = heading.split_whitespace().nth(2).and_then(|size| size.parse::<u64>().ok()) else {
                continue;
            };
            let mut object = (&mut *output).take(size + 1);
            if size <= FILE_BYTES && heading.contains(" blob ") {
                object.read_to_end(&mut content)?;
                leaks.extend(self.leaks_in(top, &top.join(name), &content, only_new));
            }
            io::copy(&mut object, &mut io::sink())?;
        }

        Ok(leaks)
    }

    /// With `only_new`, what `HEAD` already has in that file is left out, since refusing would not take it back.
    pub fn leaks_in(&self, top: &Path, file: &Path, content: &[u8], only_new: bool) -> Vec<Leak> {
        let name = file.strip_prefix(top).unwrap_or(file);
        let committed_secrets = LazyCell::new(|| {
            let before = only_new.then(|| committed(top, name)).flatten().unwrap_or_default();
            let secrets = |text: &Cow<str>| {
                Vec::from_iter(self.find(text.as_bytes()).into_iter().map(|found| text.as_bytes()[found.span].to_vec()))
            };
            BTreeSet::from_iter(searchable_texts(&before).iter().flat_map(secrets))
        });
        let mut leaks = Vec::new();
        for text in searchable_texts(content) {
            let text = text.as_bytes();
            let is_new = |found: &Found| {
                !committed_secrets.contains(&text[found.span.clone()]) && !is_marked_allowed(text, found.span.start)
            };
            let leak = |found: Found| Leak {
                file: name.into(),
                line: line_at(text, found.span.start),
                what: found.what.into(),
            };
            leaks.extend(self.find(text).into_iter().filter(is_new).take(LEAKS_PER_FILE).map(leak));
        }
        leaks
    }
}

/// A text file's text. A binary file may be UTF-16 without a mark, unless it has a NUL character in its first 16.
fn searchable_texts(content: &[u8]) -> Vec<Cow<'_, str>> {
    let start = decode(&content[..content.len().min(BINARY_TEST_BYTES)]);
    if start.is_utf16() || !start.text.contains('\0') {
        return vec![decode(content).text];
    }
    if content.as_chunks::<2>().0.iter().take(16).any(|unit| *unit == [0, 0]) {
        return Vec::new();
    }
    let after_mark = |mark: [u8; 2]| decode(&[&mark, content].concat()).text.into_owned().into();
    [BYTE_ORDER_MARK.to_le_bytes(), BYTE_ORDER_MARK.to_be_bytes()].map(after_mark).into()
}

/// The files at or beneath `path`, sorted. No link is followed, and `.git` and the names that it `skips` are left out.
pub fn files_under(path: &Path, skips: fn(&str) -> bool) -> io::Result<Vec<PathBuf>> {
    let is_wanted = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || (name != ".git" && !skips(&name))
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(path).follow_root_links(false).sort_by_file_name().into_iter().filter_entry(is_wanted) {
        let entry = entry.map_err(|error| match (error.path(), error.io_error()) {
            (Some(path), Some(cause)) => io::Error::new(cause.kind(), format!("{}: {cause}", path.display())),
            _ => error.into(),
        })?;
        files.extend((!entry.file_type().is_dir()).then(|| entry.into_path()));
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_with_leaks(content: &[u8]) -> Vec<usize> {
        let leaks = Scanner::default().leaks_in(Path::new("/"), Path::new("/file"), content, false);
        leaks.iter().map(|leak| leak.line).collect()
    }

    #[test]
    fn a_token_is_found_once_however_its_file_was_saved() {
        let text = format!("caf\u{e9}\r\nghp_{}\r\n", "q7Rm2Xv9Lp4Tz8Nc1Kw6Hb3Jd5Fs0Ga7Ye2U");
        for text in [text.clone(), format!("\u{feff}{text}")] {
            assert_eq!(lines_with_leaks(text.as_bytes()), [2]);
            for order in [u16::to_le_bytes, u16::to_be_bytes] {
                assert_eq!(lines_with_leaks(&Vec::from_iter(text.encode_utf16().flat_map(order))), [2]);
            }
        }
        assert_eq!(lines_with_leaks(&Vec::from_iter(text.chars().map(|c| c as u8))), [2], "Latin-1");
        assert_eq!(lines_with_leaks(&[b"\x7fELF\0\0\0\0", text.as_bytes()].concat()), [0; 0], "binary");
    }

    #[test]
    fn a_nul_character_does_not_end_a_utf_16_file() {
        for start in ["\u{feff}", "a line that is long enough"] {
            let text = format!("{start}\0\nghp_{}\n", "q7Rm2Xv9Lp4Tz8Nc1Kw6Hb3Jd5Fs0Ga7Ye2U");
            for order in [u16::to_le_bytes, u16::to_be_bytes] {
                assert_eq!(lines_with_leaks(&Vec::from_iter(text.encode_utf16().flat_map(order))), [2]);
            }
        }
    }
}
