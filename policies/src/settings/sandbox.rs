//! The tables of plain values, most of which describe a container. A project's file may set none of them until it is trusted.

use std::fmt;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::table::table;
use crate::InvalidValue;

table! {
    /// The `[image]` table: the image of a container sandbox.
    ImageSettings as "image" {
        /// An existing image to use unchanged, such as `debian:stable-slim`.
        reference as "ref": String,
        /// Whether to use `image.ref` or to build an image. Default: `image` if `image.ref` is set, otherwise `build`.
        mode as "mode": ImageMode,
        /// When to pull the image from its registry. Default: `missing`.
        pull_policy as "pullPolicy": PullPolicy,
        /// The base image to build on. For a long-lived sandbox it must be Debian.
        base as "base": String,
        /// A Dockerfile to build, in place of `base`. Only a project's trusted `palisade.toml` can name it.
        dockerfile as "dockerfile": PathBuf,
        /// Whether a long-lived sandbox runs the image's `ENTRYPOINT` and `CMD` at each start. Default: `false`.
        entrypoint as "entrypoint": bool,
        /// Packages to install in a project's image, with the base image's package manager.
        packages as "packages": Vec<PackageName>,
        /// Agents from `palisade harness list` to install in a project's image. Default: `goose` and `opencode`.
        agents as "agents": Vec<String>,
        /// Whether a long-lived sandbox reads its checkout's `agentfile.yaml`. Only that sandbox's own settings can set
        /// this.
        agentfile as "agentfile": bool,
    }
}

/// One word for a package manager, which it cannot take for an option.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(try_from = "String")]
pub struct PackageName(String);

impl PackageName {
    /// With any version, as it was written.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for PackageName {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        let name = text.trim();
        let is_name = name.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '@')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-._:=@~/<>()*".contains(c));
        if is_name {
            Ok(Self(name.into()))
        } else {
            Err(InvalidValue::new(format!("{text:?} is not a package's name; write one name per list item")))
        }
    }
}

table! {
    /// The `[git]` table: who commits in the sandbox.
    GitSettings as "git" {
        /// The name on commits (git's `user.name`).
        user_name as "userName": String,
        /// The email address on commits (git's `user.email`).
        user_email as "userEmail": String,
    }
}

table! {
    /// The `[storage]` table: where a sandbox's home is, if not in a volume of its own.
    StorageSettings as "storage" {
        /// A folder of this machine to store the sandbox's home in. An empty path counts as unset.
        home_path as "homePath": PathBuf,
        /// An existing volume to store the sandbox's home in. Palisade never removes it.
        home_volume as "homeVolume": String,
    }
}

table! {
    /// The `[limits]` table: the resources that a sandbox may use.
    LimitSettings as "limits" {
        /// How many CPUs the sandbox may use, such as `1.5`; `0` means no limit.
        cpus as "cpus": Cpus,
        /// How much memory the sandbox may use, such as `"4G"`; `"0"` means no limit.
        memory as "memory": Memory,
        /// How many processes and threads may run in the sandbox at once.
        processes as "processes": NonZeroU32,
    }
}

table! {
    /// The `[langfuse]` table: where agents send their traces.
    LangfuseSettings as "langfuse" {
        /// Whether agents send traces to Langfuse. Default: `false`.
        enabled as "enabled": bool,
        /// The URL of the Langfuse server.
        base_url as "baseUrl": String,
        /// The environment name to label traces with.
        environment as "environment": String,
        /// The user ID to label traces with.
        user_id as "userId": String,
    }
}

table! {
    /// The `[workspace]` table: what `palisade workspace create` clones.
    WorkspaceSettings as "workspace" {
        /// The git repository that `palisade workspace create` clones. Default: the AGRO project's repository.
        repo as "repo": String,
    }
}

/// Where a sandbox's image comes from.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ImageMode {
    /// Palisade builds the image.
    Build,
    /// The image is the one that `image.ref` names.
    Image,
}

/// When an image is fetched from its registry.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum PullPolicy {
    /// Pull only if the container engine does not have the image.
    Missing,
    /// Pull at every install and upgrade.
    Always,
    /// Never pull.
    Never,
}

/// A number of processors, such as 2 or 0.5.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(into = "f64", try_from = "f64")]
pub struct Cpus(f64);

impl Cpus {
    /// `None` for no limit.
    pub fn limit(self) -> Option<f64> {
        (self.0 > 0.0).then_some(self.0)
    }
}

const CPUS_FORM: &str = "write a number of CPUs from 0.01 up, or 0 for no limit";

impl TryFrom<f64> for Cpus {
    type Error = InvalidValue;

    fn try_from(count: f64) -> Result<Self, Self::Error> {
        if count == 0.0 || (0.01..1e6).contains(&count) { Ok(Self(count)) } else { Err(InvalidValue::new(CPUS_FORM)) }
    }
}

impl From<Cpus> for f64 {
    fn from(cpus: Cpus) -> Self {
        cpus.0
    }
}

impl FromStr for Cpus {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.trim().parse::<f64>().map_err(|_| InvalidValue::new(CPUS_FORM))?.try_into()
    }
}

/// An amount of memory, such as `512M` or `1.5G`. The units are powers of 1024.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(into = "String", try_from = "String")]
pub struct Memory(u64);

const UNITS: [(&str, u64); 4] = [("T", 1 << 40), ("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10)];

impl Memory {
    /// In bytes, or `None` for no limit.
    pub fn limit(self) -> Option<NonZeroU64> {
        NonZeroU64::new(self.0)
    }
}

impl FromStr for Memory {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // Engines refuse less.
        const LEAST: f64 = (6 << 20) as f64;
        let text = text.trim().to_ascii_uppercase();
        let text = text.strip_suffix("IB").or(text.strip_suffix('B')).unwrap_or(&text);
        let with_unit = UNITS.iter().find_map(|&(unit, size)| Some((text.strip_suffix(unit)?, size)));
        let (number, size) = with_unit.unwrap_or((text, 1));
        match number.trim().parse::<f64>().map(|number| number * size as f64) {
            Ok(bytes) if bytes == 0.0 || (LEAST..1e18).contains(&bytes) => Ok(Self(bytes as u64)),
            _ => Err(InvalidValue::new("write an amount of 6M or more, such as 512M or 2G, or 0 for no limit")),
        }
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match UNITS.iter().find(|(_, size)| self.0 > 0 && self.0.is_multiple_of(*size)) {
            Some((unit, size)) => write!(f, "{}{unit}", self.0 / size),
            None => self.0.fmt(f),
        }
    }
}

impl TryFrom<String> for Memory {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Memory> for String {
    fn from(memory: Memory) -> Self {
        memory.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_reads_as_people_write_it() {
        for (text, read) in [("2G", "2G"), ("2 gb", "2G"), ("1.5GiB", "1536M"), ("8388608", "8M"), ("0", "0")] {
            assert_eq!(text.parse::<Memory>().unwrap().to_string(), read);
        }
        for text in ["2", "-1G", "G", "nan", "inf", "2X"] {
            assert!(text.parse::<Memory>().is_err(), "{text}");
        }
    }
}
