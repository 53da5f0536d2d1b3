//! Reads a script as the program that runs it would.

use std::fs;
use std::io::Read;
use std::path::Path;

use palisade_policies::text;
use palisade_shell::bytes;
use palisade_shell::limits::{self, cost};

use super::view::Disk;

/// How the programs start that the kernel, or a handler that is registered with it, runs by itself.
const PROGRAM_MARKS: [&[u8]; 7] =
    [b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"MZ", b"PK\x03\x04", b"\0asm"];
/// A file with a NUL that is larger than this may be a script with a payload.
const PAYLOAD_BYTES: u64 = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    /// A shell keeps a byte order mark, and drops NUL. Bash refuses some such files, but `sh` and `source` do not.
    Shell,
    /// The file is run by its path. What the kernel cannot run goes to a shell.
    Kernel,
    Other,
}

impl Disk<'_> {
    /// The text of a script, unless the file is binary. One that is too large to follow spends the budget.
    pub fn script(&self, path: &Path, reader: Reader) -> Option<String> {
        let length = fs::metadata(path).ok().filter(fs::Metadata::is_file)?.len();
        let (mut file, mut bytes) = (fs::File::open(path).ok()?, Vec::new());
        file.by_ref().take(512).read_to_end(&mut bytes).ok()?;
        let first_line = bytes.split(|byte| *byte == b'\n').next().unwrap_or_default();
        let starts_with_nul = first_line.contains(&0);
        let is_for_shell = match reader {
            Reader::Kernel if first_line.starts_with(b"#!") => first_line.windows(2).any(|pair| pair == b"sh"),
            Reader::Kernel => !(bytes.contains(&0) && PROGRAM_MARKS.iter().any(|mark| bytes.starts_with(mark))),
            reader => reader == Reader::Shell,
        };
        let is_binary = || text::decode(&bytes).text.lines().next().is_some_and(|line| line.contains('\0'));
        if !is_for_shell && starts_with_nul && is_binary() {
            return None;
        }
        file.take(limits::SOURCE_BYTES as u64).read_to_end(&mut bytes).ok()?;
        let mut script = match text::decode(&bytes) {
            // A shell knows no UTF-16: it fails on the mark, and runs the bytes that follow. The mark is put as UTF-8's,
            // with which the first line is judged both ways.
            decoded if decoded.is_utf16() && (is_for_shell || !starts_with_nul) => {
                format!("\u{feff}{}", bytes::to_text(&bytes[2..]).replace('\0', ""))
            }
            _ if is_for_shell => bytes::to_text(&bytes).into_owned(),
            decoded => decoded.text.into_owned(),
        };
        // An installer's script ends where its binary payload starts. A shell reads on, unless the script stops it.
        let stops = |end: usize| !is_for_shell || ["exit", "exec"].iter().any(|word| script[..end].contains(word));
        match script.find('\0') {
            Some(end) if length > PAYLOAD_BYTES && stops(end) => script.truncate(end),
            _ if length > limits::SOURCE_BYTES as u64 => self.budget.exhaust(),
            Some(_) => script.retain(|c| c != '\0'),
            None => {}
        }
        self.budget.spend(4 * cost::SYSTEM_CALL + script.len() / 32);
        Some(script.replace("\r\n", "\n"))
    }
}
