//! Finds the secrets and protected files that lie open in a running container.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::statvfs::{FsFlags, statvfs};
use palisade_journal::held::CONTENT_LIMIT;
use palisade_journal::store::Digest;
use palisade_policies::text;
use palisade_secrets::environment_file::{hidden_names, is_environment_file};
use palisade_system::beneath::Beneath;
use palisade_system::git::Git;
use palisade_system::raw_path::RawPath;
use palisade_system::sandbox_paths::PROGRAM;
use palisade_system::untrusted_output;
use serde::{Deserialize, Serialize};

use crate::engine::Engine;

pub const UNCOVERED_VERB: &str = "__uncovered";

pub(crate) struct Expected {
    /// Each file on the host, with its path in the container.
    pub(crate) masked: Vec<(PathBuf, PathBuf)>,
    /// Paths in the container.
    pub(crate) read_only: Vec<PathBuf>,
}

/// The container is told nothing about the real files.
#[derive(Deserialize, Serialize)]
struct Question {
    masked: Vec<RawPath>,
    read_only: Vec<RawPath>,
}

#[derive(Deserialize, Serialize)]
struct Answer {
    /// Of each masked file that it can read.
    contents: Vec<Option<Digest>>,
    writable: Vec<RawPath>,
}

/// Returns paths in the container.
pub(crate) fn find(
    engine: Engine,
    container: &str,
    Expected { masked, read_only }: Expected,
    git: &Git,
) -> Result<Vec<PathBuf>> {
    let question = Question {
        masked: masked.iter().map(|(_, inside)| RawPath(inside.clone())).collect(),
        read_only: read_only.into_iter().map(RawPath).collect(),
    };
    let mut exec = engine.command()?;
    exec.args(["exec", "--interactive", container, PROGRAM, UNCOVERED_VERB]);
    let answer = untrusted_output::capture(&mut exec, &serde_json::to_vec(&question)?);
    let Answer { contents, writable } =
        answer.and_then(|answer| Ok(serde_json::from_str(&answer)?)).context("cannot check the masked files")?;
    let shown =
        masked.into_iter().zip(contents).filter(|((file, _), seen)| seen.is_some_and(|it| is_secret(file, it, git)));
    Ok(shown.map(|((_, inside), _)| inside).chain(writable.into_iter().map(|path| path.0)).collect())
}

/// Whether `seen` is the real content of `file`, and that is neither all settings nor in git.
fn is_secret(file: &Path, seen: Digest, git: &Git) -> bool {
    let real = Beneath::open(Path::new("/")).and_then(|top| top.read(file, CONTENT_LIMIT)).unwrap_or_default();
    let has_secrets = || !is_environment_file(file) || hidden_names(&text::decode(&real).text).next().is_some();
    !real.is_empty() && Digest::of(&real) == seen && has_secrets() && !git.has_content(&file.with_file_name(""), &real)
}

/// In the container.
pub fn answer() -> Result<()> {
    let Question { masked, read_only } = serde_json::from_reader(io::stdin())?;
    let content = |path: &RawPath| path.0.is_file().then(|| Digest::of_file(&File::open(&path.0).ok()?).ok()).flatten();
    let is_writable = |path: &RawPath| statvfs(&path.0).is_ok_and(|mount| !mount.flags().contains(FsFlags::ST_RDONLY));
    let (contents, writable) =
        (masked.iter().map(content).collect(), read_only.into_iter().filter(is_writable).collect());
    Ok(serde_json::to_writer(io::stdout(), &Answer { contents, writable })?)
}
