//! An install that `cargo install` made, and has a record of.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result, bail, ensure};
use palisade_policies::text;
use palisade_process::{Output, Process};
use palisade_secrets::has_password_in_url;
use palisade_system::display::{self, quoted};
use palisade_system::operator::Operator;
use palisade_system::programs::Programs;
use semver::Version;

use super::{InstalledProgram, version_of};
use crate::clone::operators_git;

const RECORD: &str = ".crates.toml";

pub struct CargoInstall {
    root: PathBuf,
    source: Source,
}

pub enum Source {
    Git { address: String, branch: Option<String>, commit: String },
    Folder(PathBuf),
}

impl fmt::Display for CargoInstall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Source::Git { address, .. } => f.write_str(address),
            Source::Folder(folder) => folder.display().fmt(f),
        }
    }
}

impl Source {
    /// As cargo records it: `KIND+URL`.
    pub fn parse(recorded: &str, root: &Path) -> Result<Self> {
        let (kind, address) = recorded.split_once('+').unwrap_or_default();
        let mut address: url::Url = address.parse().context("cargo's record names no source")?;
        let root = quoted(&display::path(root));
        match kind {
            "path" => Ok(Self::Folder(address.to_file_path().ok().context("cargo's record names no folder")?)),
            "git" => {
                let commit = address.fragment().unwrap_or_default().to_owned();
                let choice = address.query_pairs().next().map(|(key, value)| (key.into_owned(), value.into_owned()));
                address.set_fragment(None);
                address.set_query(None);
                ensure!(
                    !has_password_in_url(address.as_str()),
                    "cargo's record holds a login; run `cargo install` yourself"
                );
                if let Some((key, value)) = choice.as_ref().filter(|(key, _)| key != "branch") {
                    let (key, address) = (quoted(key), quoted(address.as_str()));
                    bail!(
                        "cargo installed this at the {key} {value}; choose the next one: \
                         cargo install --locked --root {root} --git {address} --{key} NEW palisade"
                    );
                }
                Ok(Self::Git { address: address.into(), branch: choice.map(|(_, branch)| branch), commit })
            }
            _ => bail!(
                "cargo records a registry as the source; run the same `cargo install` or `cargo binstall` again, with --root {root}"
            ),
        }
    }
}

impl CargoInstall {
    pub fn of(installed: &InstalledProgram) -> Result<Option<Self>> {
        let root = installed.path.ancestors().nth(2).filter(|_| installed.path.ends_with("bin/palisade"));
        let Some(root) = root.filter(|root| root.join(RECORD).exists()) else { return Ok(None) };
        let read = || anyhow::Ok(text::read(&root.join(RECORD), 4 << 20)?.parse::<toml::Table>()?);
        let record = read().with_context(|| format!("cannot read {}", display::path(&root.join(RECORD))))?;
        // Each key is `PACKAGE VERSION (SOURCE)`.
        let mut packages = record.get("v1").and_then(toml::Value::as_table).into_iter().flat_map(toml::Table::keys);
        let source = packages.find_map(|key| key.strip_prefix("palisade ")?.split_once(" (")?.1.strip_suffix(')'));
        source.map(|source| Ok(Self { root: root.to_owned(), source: Source::parse(source, root)? })).transpose()
    }

    /// What there is to build, unless the source is known not to have moved. Only a build tells its version.
    pub fn available_update(&self, operator: Operator) -> Result<Option<String>> {
        let (address, branch, commit) = match &self.source {
            Source::Git { address, branch, commit } => (address, branch, commit),
            Source::Folder(folder) => {
                ensure!(folder.is_dir(), "cargo built this from {self}, which is gone; run `cargo install` yourself");
                return Ok(Some("that folder as it is now".into()));
            }
        };
        let reference = branch.as_ref().map_or("HEAD".into(), |branch| format!("refs/heads/{branch}"));
        let git = operators_git(operator)?.args(["ls-remote", "--", address, &reference]).current_dir("/");
        let asked = git.process().timeout_secs(120).capture();
        let listed = asked.and_then(Output::success).with_context(|| format!("cannot ask {address}"))?;
        let tip = listed.split_whitespace().next().with_context(|| format!("{address} has no {reference}"))?;
        Ok((tip != commit).then(|| format!("commit {tip:.12}")))
    }

    /// Installs twice from one build: aside, where the program is tried, and then in place, so that cargo's record is
    /// true.
    pub fn install(&self, installed: &InstalledProgram) -> Result<Version> {
        let staging = installed.staging_folder()?;
        let (trial, build) = (staging.path().join("root"), staging.path().join("build"));
        installed.operator.notify("building with cargo, which takes some minutes");
        self.run(&trial, &build).context("nothing was changed")?;
        let version = version_of(&trial.join("bin/palisade")).context("the new program does not work here")?;
        installed.refuse_downgrade(&version)?;
        fs::remove_dir_all(trial)?;
        installed.replace(&version, || self.run(&self.root, &build)).map(|()| version)
    }

    fn run(&self, root: &Path, build: &Path) -> Result<()> {
        let mut cargo = Programs::outside(&[])
            .command("cargo")
            .context("cargo installed this program, but is not on the PATH; add it")?;
        cargo.args(["install", "--quiet", "--locked", "--force", "--root"]).arg(root).arg("--target-dir").arg(build);
        match &self.source {
            Source::Git { address, branch, .. } => cargo
                .args(branch.iter().map(|branch| format!("--branch={branch}")))
                .args(["--git", address, "palisade"]),
            Source::Folder(folder) => cargo.arg("--path").arg(folder),
        };
        // A project around the operator's directory must not configure the build.
        let status = Process::new(cargo.current_dir("/")).stdout_to_stderr().run()?;
        ensure!(status.success(), "cargo failed ({status})");
        Ok(())
    }
}
