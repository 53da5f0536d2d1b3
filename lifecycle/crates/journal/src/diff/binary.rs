//! A binary file's change in the form that `git apply` takes: the whole new content, deflated, in base 85.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use ring::digest::{self, Algorithm};

use super::FileChange;
use crate::history::History;
use crate::store::State;

const DIGITS: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/// A line starts with the letter that gives its length.
const LENGTHS: &[u8; 52] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
/// Git applies no larger patch.
const LIMIT: u64 = 512 << 20;

pub struct BinaryPatches<'a> {
    history: &'a History<'a>,
    /// Git checks both sides by their ids.
    hash: &'static Algorithm,
}

impl<'a> BinaryPatches<'a> {
    pub fn of(history: &'a History) -> Self {
        let format = history.git.output(&history.files().roots.work_tree, &["rev-parse", "--show-object-format"]);
        let is_sha256 = format.is_ok_and(|format| format.starts_with(b"sha256"));
        Self { history, hash: if is_sha256 { &digest::SHA256 } else { &digest::SHA1_FOR_LEGACY_USE_ONLY } }
    }

    /// The lines that take the place of `Binary files ... differ`.
    pub fn lines(&self, change: &FileChange) -> io::Result<Vec<String>> {
        if change.sizes().iter().any(|&size| size > LIMIT) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let (old, new) = (self.history.read(&change.before)?, self.history.read(&change.after)?);
        let ids = format!("index {}..{}", self.id(&change.before, &old), self.id(&change.after, &new));
        // The second half is for `git apply --reverse`.
        Ok([ids, "GIT binary patch".into()].into_iter().chain(literal(&new)?).chain(literal(&old)?).collect())
    }

    fn id(&self, state: &State, content: &[u8]) -> String {
        if *state == State::Absent {
            return "00".repeat(self.hash.output_len());
        }
        let mut hasher = digest::Context::new(self.hash);
        hasher.update(format!("blob {}\0", content.len()).as_bytes());
        hasher.update(content);
        hex::encode(hasher.finish())
    }
}

fn literal(content: &[u8]) -> io::Result<Vec<String>> {
    let mut deflater = ZlibEncoder::new(Vec::new(), Compression::fast());
    deflater.write_all(content)?;
    let group = |bytes: &[u8]| {
        let number = u32::from_be_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)));
        [4, 3, 2, 1, 0].map(|power| DIGITS[(number / 85u32.pow(power) % 85) as usize])
    };
    let line = |bytes: &[u8]| {
        [LENGTHS[bytes.len() - 1]].into_iter().chain(bytes.chunks(4).flat_map(group)).map(char::from).collect()
    };
    let start = [format!("literal {}", content.len())];
    Ok(start.into_iter().chain(deflater.finish()?.chunks(LENGTHS.len()).map(line)).chain([String::new()]).collect())
}
