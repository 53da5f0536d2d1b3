//! The secret values of environment files, known by keyed hash, so that a sandbox can recognise what it cannot read.

use std::path::{Path, PathBuf};

use palisade_policies::settings::SYSTEM_DIRECTORY;
use palisade_policies::text::{self, printable};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::dotenv::Assignment;
use crate::environment_file::{TEMPLATES, is_environment_file};
use crate::found::Found;
use crate::names::is_secret_variable;
use crate::{git, harmless, url};

/// A shorter value would turn up by chance.
const SHORTEST: usize = 8;
const SHORTEST_UNGUESSABLE: usize = 16;
const FILE_BYTES: u64 = 1 << 20;
/// The bits kept of a hash of a value's start: enough to skip nearly all text, and too few to give the start away.
const HINT_BITS: u32 = 12;

/// Keyed hashes of the secret values in some environment files.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Fingerprints {
    key: [u8; 32],
    values: Vec<Fingerprint>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Fingerprint {
    what: String,
    length: usize,
    hint: usize,
    hash: [u8; 32],
    #[serde(skip)]
    is_guessable: bool,
}

impl Fingerprints {
    /// Where a sandbox's guard looks for them.
    pub fn path() -> PathBuf {
        Path::new(SYSTEM_DIRECTORY).join("fingerprints.json")
    }

    /// Of the first MiB of those `files` that are environment files. Give a random `key` if the result is to be stored.
    pub fn of(files: impl IntoIterator<Item = PathBuf>, key: [u8; 32]) -> Self {
        let mut prints = Self { key, values: Vec::new() };
        for file in files.into_iter().filter(|file| is_environment_file(file)) {
            let content = text::read_lossy(&file, FILE_BYTES).unwrap_or_default();
            let secrets: Vec<_> =
                content.split(['\n', '\r']).filter_map(Assignment::parse).filter_map(secret_part).collect();
            // A value that the template ships is a default, and is committed already.
            let templates = TEMPLATES.iter().take_while(|_| !secrets.is_empty());
            let shipped: String = templates.filter_map(|name| committed_text(&file.with_file_name(name))).collect();
            for (name, value) in secrets.into_iter().filter(|(_, value)| !shipped.contains(value)) {
                let is_guessable = value.len() < SHORTEST_UNGUESSABLE || harmless::is_plain(value);
                let (what, value) = (format!("the value of {}", printable(name)), value.as_bytes());
                prints.values.push(Fingerprint {
                    what,
                    length: value.len(),
                    hint: prints.hint(value),
                    hash: prints.hash(value),
                    is_guessable,
                });
            }
        }
        prints
    }

    pub(crate) fn installed() -> Option<Self> {
        serde_json::from_str(&text::read(&Self::path(), 16 * FILE_BYTES).ok()?).ok()
    }

    /// What to put at [`Self::path`]. A sandbox could try guesses against it, so weak values are left out.
    pub fn into_json(mut self) -> String {
        self.values.retain(|print| !print.is_guessable);
        serde_json::json!(self).to_string()
    }

    fn hint(&self, text: &[u8]) -> usize {
        let number = |bytes: &[u8]| bytes.first_chunk::<SHORTEST>().map_or(0, |start| u64::from_le_bytes(*start));
        ((number(text) ^ number(&self.key)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - HINT_BITS)) as usize
    }

    fn hash(&self, value: &[u8]) -> [u8; 32] {
        Sha256::new().chain_update(self.key).chain_update(value).finalize().into()
    }

    pub(crate) fn find<'a>(&'a self, text: &[u8], found: &mut Vec<Found<'a>>) {
        if self.values.is_empty() {
            return;
        }
        let mut hinted = [false; 1 << HINT_BITS];
        self.values.iter().for_each(|print| hinted[print.hint % (1 << HINT_BITS)] = true);
        for (at, start) in text.windows(SHORTEST).enumerate() {
            let hint = self.hint(start);
            for print in self.values.iter().take_while(|_| hinted[hint]).filter(|print| print.hint == hint) {
                if text[at..].get(..print.length).is_some_and(|value| self.hash(value) == print.hash) {
                    found.push(Found { span: at..at + print.length, what: &print.what });
                }
            }
        }
    }
}

/// As `HEAD` has it: real values that were just copied into the template must not excuse themselves.
fn committed_text(file: &Path) -> Option<String> {
    let (folder, name) = (file.parent().filter(|_| file.is_file())?, file.file_name()?);
    Some(text::decode(&git::committed(folder, name.as_ref())?).text.into_owned())
}

/// Hosts, modes and dictionary words are left out: they are all over ordinary code and output.
fn secret_part(line: Assignment<'_>) -> Option<(&str, &str)> {
    let (name, value) = (line.name.split_whitespace().last()?, line.first_quoted().unwrap_or(line.value()));
    let is_public = name.contains("PUBLIC") || name.ends_with("_ID") || name.contains("MODEL");
    let is_random = value.len() >= 24
        && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+=".contains(&byte))
        && value.contains(|c: char| c.is_ascii_digit());
    let secret = if value.contains("://") {
        url::password(value).or(name.contains("WEBHOOK").then_some(value))?
    } else {
        Some(value).filter(|_| is_secret_variable(name) || is_random && !is_public)?
    };
    let is_word = secret.len() < 12 && secret.bytes().all(|byte| byte.is_ascii_alphabetic());
    (secret.len() >= SHORTEST && !is_word && !secret.starts_with('$')).then_some((name, secret))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_secret_part_of_a_line_is_found_however_it_is_quoted() {
        for line in [
            "export TOKEN = s3cr3t-value # note",
            "TOKEN=s3cr3t-value\t# note",
            "TOKEN=\"s3cr3t-value\" # says \"hi\"",
            "TOKEN='s3cr3t-value';",
            "TOKEN=\"s3cr3t-value",
            "declare -x TOKEN=s3cr3t-value",
            "DB=postgres://app:s3cr3t-value@db/app",
            "REPO=https://s3cr3t-value@a.example/r",
        ] {
            assert_eq!(
                Assignment::parse(line).and_then(secret_part).map(|(_, secret)| secret),
                Some("s3cr3t-value"),
                "{line}"
            );
        }
        for line in ["# TOKEN=s3cr3t-value", "TOKEN=", "TOKEN=$OTHER_VALUE_1", "TOKEN_URL=https://a.example/x@y"] {
            assert!(Assignment::parse(line).and_then(secret_part).is_none(), "{line}");
        }
    }
}
