//! The name and the value of one secret.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, ensure};

pub const VALUE_LIMIT: usize = 64 * 1024;

/// The name of a secret, which is fit to be a variable's.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Key(String);

impl Key {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Key {
    type Err = anyhow::Error;

    /// The error does not repeat the text, which may be a value given by mistake.
    fn from_str(text: &str) -> Result<Self> {
        ensure!(
            !text.contains('='),
            "give the secret's name alone, not its value: other users can read a program's arguments"
        );
        let fits = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && text.starts_with(|first: char| !first.is_ascii_digit())
            && text.len() <= 128;
        ensure!(fits, "a secret's name has up to 128 letters, digits and underscores, and does not start with a digit");
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// One line of text that is not empty. It has no `Display`, so it cannot be printed by accident.
#[derive(Clone, Eq, PartialEq)]
pub struct Secret(String);

impl Secret {
    pub fn new(value: impl Into<String>) -> Result<Self> {
        let value = value.into();
        ensure!(!value.is_empty(), "the value is empty");
        ensure!(value.len() <= VALUE_LIMIT, "the value is longer than {} KiB", VALUE_LIMIT / 1024);
        ensure!(!value.contains(['\r', '\n']), "the value has more than one line; encode it first, as with base64");
        ensure!(!value.contains(|c: char| c.is_control() && c != '\t'), "the value holds a control character");
        Ok(Self(value))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
