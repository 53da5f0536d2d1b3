//! A release: a folder on a web server with `SHA256SUMS`, the archives that it lists, and their signatures.

use std::env::consts::{ARCH, OS};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use palisade_http::Client;
use palisade_policies::text;
use palisade_system::state::StateHome;
use semver::Version;

use super::publisher::Publisher;
use super::{InstalledProgram, require_version};

const TEXT_LIMIT: u64 = 1 << 20;
const PROGRAM_LIMIT: u64 = 512 << 20;

pub struct Release {
    pub publisher: Publisher,
    pub version: Version,
    archive: String,
    digest: String,
}

/// How the name of an archive for this machine ends.
pub fn archive_suffix() -> String {
    format!("-{ARCH}-{OS}.tar.gz")
}

/// The version, name and digest of the newest archive for this machine.
pub fn newest(list: &str) -> Option<(Version, &str, &str)> {
    let archive_suffix = archive_suffix();
    let archives = list.lines().filter_map(|line| {
        let (digest, name) = line.trim().split_once(char::is_whitespace)?;
        let name = name.trim_start().trim_start_matches('*').trim_start_matches("./");
        Some((name.strip_prefix("palisade-")?.strip_suffix(&archive_suffix)?.parse().ok()?, name, digest))
    });
    archives.max()
}

impl Release {
    /// Fails if the newest release is older than this program.
    pub fn latest(installed: &InstalledProgram, state: &StateHome) -> Result<Self> {
        let publisher = Publisher::find(state)?;
        let (address, list) = (&publisher.address, download_text(&publisher, "SHA256SUMS", installed)?);
        let (version, archive, digest) =
            newest(&list).with_context(|| format!("{address}/SHA256SUMS lists no archive for {ARCH}-{OS}"))?;
        installed.refuse_downgrade(&version)?;
        Ok(Self { publisher, version, archive: archive.into(), digest: digest.into() })
    }

    pub fn install(&self, installed: &InstalledProgram) -> Result<()> {
        let staging = installed.staging_folder()?;
        let (archive, program) = (staging.path().join("archive"), staging.path().join("palisade"));
        let source = self.publisher.address.join(&[&self.archive])?;
        Client::new()?.download(&source, &archive, 0o600, PROGRAM_LIMIT, Some(&self.digest), installed.operator)?;
        download_text(&self.publisher, &format!("{}.minisig", self.archive), installed)
            .and_then(|signature| self.publisher.verify(&self.archive, &fs::read(&archive)?, &signature))
            .with_context(|| format!("{source} is refused, and nothing was changed"))?;
        unpack(&archive, &program).with_context(|| format!("cannot unpack {source}"))?;
        fs::set_permissions(&program, installed.path.metadata()?.permissions())?;
        require_version(&program, &self.version).context("nothing was changed")?;
        installed.replace(&self.version, || Ok(fs::rename(&program, &installed.path)?))
    }
}

fn download_text(publisher: &Publisher, name: &str, installed: &InstalledProgram) -> Result<String> {
    let (source, scratch) = (publisher.address.join(&[name])?, tempfile::tempdir()?);
    let file = scratch.path().join("text");
    Client::new()?.download(&source, &file, 0o600, TEXT_LIMIT, None, installed.operator)?;
    text::read(&file, TEXT_LIMIT).with_context(|| format!("cannot read {source}"))
}

/// Takes the one file `palisade`, whatever else the archive holds.
pub fn unpack(archive: &Path, program: &Path) -> Result<()> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive)?).take(2 * PROGRAM_LIMIT));
    for member in archive.entries()? {
        let mut member = member?;
        if member.header().entry_type().is_file() && matches!(&*member.path_bytes(), b"palisade" | b"./palisade") {
            ensure!(member.size() <= PROGRAM_LIMIT, "the program is larger than {} MiB", PROGRAM_LIMIT >> 20);
            let mut file = File::create_new(program)?;
            ensure!(io::copy(&mut member, &mut file)? == member.size(), "it is cut short");
            return Ok(file.sync_all()?);
        }
    }
    bail!("the archive holds no file named palisade")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_archive_for_this_machine_is_chosen() {
        let list = format!(
            "a  palisade-0.9.0-{ARCH}-{OS}.tar.gz\r\nb *palisade-0.10.0-{ARCH}-{OS}.tar.gz\r\n\
             c  palisade-0.10.0-rc.1-{ARCH}-{OS}.tar.gz\nd  palisade-2.0.0-other-{OS}.tar.gz\ne  install.sh\n"
        );
        assert_eq!(newest(&list).map(|(version, _, digest)| (version, digest)), Some((Version::new(0, 10, 0), "b")));
        assert!(newest("<html>").is_none());
    }
}
