//! `tail -n`, for an image that has no other program.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

const BLOCK: u64 = 64 * 1024;

pub fn tail(path: &Path, lines: usize, output: &mut impl Write) -> io::Result<()> {
    let mut file = File::open(path)?;
    let length = file.metadata()?.len();
    let start = start_of_last(lines, &file, length)?;
    file.seek(SeekFrom::Start(start))?;
    io::copy(&mut file.take(length - start), output).map(drop)
}

fn start_of_last(mut lines: usize, file: &File, length: u64) -> io::Result<u64> {
    if lines == 0 {
        return Ok(length);
    }
    // The last byte cannot start a line, whatever it is.
    let mut end = length.saturating_sub(1);
    while end > 0 {
        let start = end.saturating_sub(BLOCK);
        let mut block = vec![0; (end - start) as usize];
        file.read_exact_at(&mut block, start)?;
        for (index, _) in block.iter().enumerate().rev().filter(|&(_, &byte)| byte == b'\n') {
            lines -= 1;
            if lines == 0 {
                return Ok(start + index as u64 + 1);
            }
        }
        end = start;
    }
    Ok(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_prints_the_last_lines() {
        let long = "x".repeat(100_000) + "\n";
        let file = tempfile::NamedTempFile::new().unwrap();
        for (text, lines, expected) in [
            ("a\nb\nc\n", 2, "b\nc\n"),
            ("a\nb", 1, "b"),
            ("a\n", 5, "a\n"),
            ("a\n", 0, ""),
            ("", 1, ""),
            (&format!("a\n{long}"), 1, &long),
        ] {
            std::fs::write(&file, text).unwrap();
            let mut printed = Vec::new();
            tail(file.path(), lines, &mut printed).unwrap();
            assert_eq!(printed, expected.as_bytes());
        }
    }
}
