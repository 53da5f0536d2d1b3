//! Logs of JSON lines: adds to one, and follows one so that each line is given once across rotations.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::beneath::Beneath;

/// Of one file in one call: more than any of our logs holds before it is rotated.
const READ_LIMIT: u64 = 16 * 1024 * 1024;

#[derive(Default)]
pub struct Lines {
    /// By device and inode. The file is kept open so that its inode cannot be reused.
    read: HashMap<(u64, u64), (File, u64)>,
}

impl Lines {
    /// What is new in `files`. Lines of another shape are skipped, and links are not followed.
    pub fn read<T: DeserializeOwned>(&mut self, folder: &Path, files: &[&str]) -> Vec<T> {
        self.read.retain(|_, (file, _)| file.metadata().is_ok_and(|metadata| metadata.nlink() > 0));
        let lines: Vec<u8> = files.iter().flat_map(|name| self.new_lines(folder, name).unwrap_or_default()).collect();
        lines.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect()
    }

    fn new_lines(&mut self, folder: &Path, name: &str) -> io::Result<Vec<u8>> {
        let file = Beneath::open(folder)?.open_file(Path::new(name))?;
        let metadata = file.metadata()?;
        let (file, done) = self.read.entry((metadata.dev(), metadata.ino())).or_insert((file, 0));
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(*done))?;
        file.take(READ_LIMIT).read_to_end(&mut bytes)?;
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
        *done += bytes.len() as u64;
        Ok(bytes)
    }
}

/// Adds whole lines in one write, to a file that is open for appending and reading.
pub fn append(mut file: &File, lines: &str) -> io::Result<()> {
    // A full disk may have cut the last line short, and it must not take the next one with it.
    let mut last = [b'\n'];
    file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
    let start = if last == [b'\n'] { "" } else { "\n" };
    file.write_all(format!("{start}{lines}").as_bytes())
}
