//! Where lines go, and rotation.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(super) struct Sink {
    file: File,
    /// `None` for a standard stream.
    path: Option<PathBuf>,
    /// A write failed in the middle of a line.
    torn: bool,
    /// What has been said to be wrong, so that it is said once and not for every line.
    complaints: Vec<&'static str>,
}

impl Sink {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        // In a container these are root's pipes, which another user can write to but not open.
        let (file, path) = match path.to_str() {
            Some("-" | "/dev/stdout") => (io::stdout().as_fd().try_clone_to_owned()?.into(), None),
            Some("/dev/stderr") => (io::stderr().as_fd().try_clone_to_owned()?.into(), None),
            _ => (append_to(path)?, Some(std::path::absolute(path)?)),
        };
        Ok(Self { file, path, torn: false, complaints: Vec::new() })
    }

    /// If the path cannot be opened, lines go on to the old file.
    pub(super) fn reopen(&mut self) {
        match self.path.as_deref().map(append_to) {
            Some(Ok(file)) => self.file = file,
            Some(Err(error)) => self.complain("cannot be opened again, so lines go on to the old file", &error),
            None => {}
        }
    }

    /// Moves a file that has reached `limit` bytes to `NAME.1`, and makes a deleted one anew. Links and devices are
    /// left alone.
    pub(super) fn rotate_at(&mut self, limit: u64) {
        let Some(path) = &self.path else { return };
        match fs::symlink_metadata(path) {
            Ok(file) if file.is_file() && file.len() >= limit => match fs::rename(path, path.with_added_extension("1"))
            {
                Ok(()) => self.reopen(),
                Err(error) => self.complain("cannot be rotated, and keeps growing", &error),
            },
            Err(error) if error.kind() == ErrorKind::NotFound => self.reopen(),
            _ => {}
        }
    }

    fn complain(&mut self, trouble: &'static str, error: &io::Error) {
        if !self.complaints.contains(&trouble) {
            self.complaints.push(trouble);
            let _ = io::stderr().write_all(format!("palisade proxy: the access log {trouble}: {error}\n").as_bytes());
        }
    }

    /// Gives the number of lines that were not written whole.
    pub(super) fn write(&mut self, mut lines: &[u8]) -> usize {
        if self.torn {
            self.torn = self.file.write_all(b"\n").is_err();
        }
        let mut mid_line = false;
        while !lines.is_empty() && !self.torn {
            match self.file.write(lines) {
                Ok(count @ 1..) => (mid_line, lines) = (lines[count - 1] != b'\n', &lines[count..]),
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    std::thread::sleep(Duration::from_millis(10));
                }
                Ok(0) => break,
                Err(error) => {
                    self.complain("cannot be written, so lines are dropped", &error);
                    break;
                }
            }
        }
        self.torn |= mid_line;
        lines.iter().filter(|&&byte| byte == b'\n').count()
    }
}

/// Without blocking, so that a named pipe with no reader is an error rather than a hang.
fn append_to(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o640).custom_flags(nix::libc::O_NONBLOCK).open(path)
}
