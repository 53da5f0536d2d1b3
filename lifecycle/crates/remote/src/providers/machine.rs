//! A machine: what is asked for, what a provider made, and its status.

use anyhow::Result;
use jiff::Timestamp;

use crate::matrix::NAME_PREFIX;

pub struct MachineSpec {
    /// It starts with `prefix`, which stands in for the tag at a provider that has no tags.
    pub name: String,
    pub(super) prefix: &'static str,
    pub(crate) tag: String,
    pub image: Option<String>,
    pub size: Option<String>,
    pub seconds: Option<u32>,
    /// Nothing on it is worth keeping when its time is up.
    pub(crate) is_disposable: bool,
}

impl MachineSpec {
    pub(super) fn is_for_a_check(&self) -> bool {
        self.prefix == NAME_PREFIX
    }

    /// The name has a random suffix, which keeps two runs of one second from destroying each other's machine.
    pub fn new(prefix: &'static str, infix: &str, tag: String) -> Result<Self> {
        let name = format!("{prefix}{}-{}", Timestamp::now().strftime(infix), palisade_system::crypto::random_id(4)?);
        Ok(Self { name, prefix, tag, image: None, size: None, seconds: None, is_disposable: false })
    }
}

pub struct Machine {
    pub id: String,
    pub(crate) name: String,
    pub(crate) expires: Option<Timestamp>,
}

impl Machine {
    pub(super) fn named(name: &str) -> Self {
        Self { id: name.into(), name: name.into(), expires: None }
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum MachineStatus {
    Running,
    Paused,
    /// The provider has said explicitly that the machine does not exist.
    Gone,
}
