//! A release: a folder on a web server with `SHA256SUMS` and the archives that it lists.

use std::env::consts::{ARCH, OS};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use palisade_http::{Client, Url};
use palisade_policies::text;
use palisade_system::state::StateHome;
use palisade_system::variables;
use semver::Version;

use super::{InstalledProgram, require_version};

const ADDRESS_VARIABLE: &str = "PALISADE_RELEASE_URL";
/// `install.sh` writes it in the state home, where no agent can.
const RECORD: &str = "release-url";
const LIST_LIMIT: u64 = 1 << 20;
const PROGRAM_LIMIT: u64 = 512 << 20;

pub struct Release {
    pub address: Url,
    pub version: Version,
    archive: String,
    digest: String,
}

fn address(state: &StateHome) -> Result<Url> {
    let record = state.path().join(RECORD);
    let (written, source) = match variables::text(ADDRESS_VARIABLE) {
        Some(written) => (written, ADDRESS_VARIABLE.into()),
        None => match text::read(&record, 8192) {
            Err(error) if error.kind() == ErrorKind::NotFound => bail!(
                "neither cargo nor install.sh installed this program, so no release address is known; \
                 set {ADDRESS_VARIABLE} to the folder that holds SHA256SUMS"
            ),
            read => (read.with_context(|| format!("cannot read {}", record.display()))?, record.display().to_string()),
        },
    };
    let address: Url = written.parse().with_context(|| source.clone())?;
    // Whoever could change the archive on its way could change its checksum too.
    ensure!(address.is_confidential(), "{source}: a release needs https, and this is {}", address.origin());
    Ok(address)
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
        let (address, scratch) = (address(state)?, tempfile::tempdir()?);
        let file = scratch.path().join("SHA256SUMS");
        Client::new()?.download(&address.join(&["SHA256SUMS"])?, &file, 0o600, LIST_LIMIT, None, installed.operator)?;
        let list = text::read(&file, LIST_LIMIT).with_context(|| format!("cannot read {address}/SHA256SUMS"))?;
        let (version, archive, digest) =
            newest(&list).with_context(|| format!("{address}/SHA256SUMS lists no archive for {ARCH}-{OS}"))?;
        installed.refuse_downgrade(&version)?;
        Ok(Self { address, version, archive: archive.into(), digest: digest.into() })
    }

    pub fn install(&self, installed: &InstalledProgram) -> Result<()> {
        let staging = installed.staging_folder()?;
        let (archive, program) = (staging.path().join("archive"), staging.path().join("palisade"));
        let source = self.address.join(&[&self.archive])?;
        Client::new()?.download(&source, &archive, 0o600, PROGRAM_LIMIT, Some(&self.digest), installed.operator)?;
        unpack(&archive, &program).with_context(|| format!("cannot unpack {source}"))?;
        fs::set_permissions(&program, installed.path.metadata()?.permissions())?;
        require_version(&program, &self.version).context("nothing was changed")?;
        installed.replace(&self.version, || Ok(fs::rename(&program, &installed.path)?))
    }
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
