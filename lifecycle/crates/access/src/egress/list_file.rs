//! Reads a file of hosts, or of address ranges.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use palisade_policies::hosts::{Exemption, List};
use palisade_policies::text;

const MAX_LIST: u64 = 32 * 1024 * 1024;

pub fn read_ranges(path: &Path) -> Result<Vec<Exemption>> {
    Exemption::parse_list(&read_text(path)?).with_context(|| path.display().to_string())
}

pub fn read_list(path: &Path) -> Result<List> {
    List::parse(&read_text(path)?).with_context(|| path.display().to_string())
}

fn read_text(path: &Path) -> Result<String> {
    let text = match text::read(path, MAX_LIST) {
        // Entries are ASCII, so any other encoding can only matter in a comment.
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into())
        }
        read => read,
    };
    text.with_context(|| format!("cannot read the list {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_encoding_matters_only_outside_comments() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, b"# M\xfcller\r\na.test\r\n").unwrap();
        assert_eq!(read_list(file.path()).unwrap().to_string(), "a.test\n");
        fs::write(&file, b"a.test\nm\xfcller.test\n").unwrap();
        assert!(format!("{:#}", read_list(file.path()).unwrap_err()).contains("line 2"));
    }
}
