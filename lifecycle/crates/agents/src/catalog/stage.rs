//! Fetches and unpacks an entry beside the prefix, so that a failure here leaves the prefix as it was.

use std::collections::BTreeSet;
use std::env::consts::ARCH;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use bzip2::read::MultiBzDecoder;
use flate2::read::MultiGzDecoder;
use palisade_http::Client;
use palisade_system::disk::shared_directory;
use palisade_system::operator::Operator;

use super::item::{Download, Format, Source};
use super::prefix::{remove, shift};
use super::words::{Place, is_shared};
use super::{Item, Prefix, process};

const DOWNLOAD_LIMIT: u64 = 2 << 30;
const UNPACKED_LIMIT: u64 = 8 << 30;
const SCRIPT_LIMIT: u64 = 16 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(super) struct Staged {
    /// Laid out like a prefix.
    pub(super) tree: PathBuf,
    /// What is in the tree, and what the script is going to write.
    pub(super) places: BTreeSet<Place>,
    pub(super) script: PathBuf,
}

pub(super) fn stage(item: &Item, prefix: &Prefix, operator: Operator) -> Result<Staged> {
    let workshop = prefix.workshop();
    let (tree, script) = (workshop.join("new"), workshop.join("install.sh"));
    shared_directory(&tree.join("bin"))?;
    if let Some(npm) = &item.npm {
        operator.notify(format_args!("installing {} with npm", npm.package));
        let mut command = prefix.command(&["npm", "install", "--global", "--no-audit", "--no-fund"])?;
        command.args(&npm.flags).arg("--prefix").arg(&tree).arg(&npm.package).current_dir(&workshop);
        process::run(command.env("npm_config_update_notifier", "false"), "npm")?;
    }
    for download in &item.download {
        ensure!(cfg!(target_os = "linux"), "its downloads are for Linux");
        let (file, source) = (workshop.join("download"), download.source(ARCH)?);
        fetch(&source, &file, DOWNLOAD_LIMIT, operator)?;
        unpack(item, download, &file, &tree).with_context(|| format!("cannot unpack {}", source.url))?;
    }
    let mut places = BTreeSet::from([Place::of_program(item.binary())]);
    if let Some(wanted) = &item.script {
        let file = workshop.join("download");
        fetch(&wanted.source()?, &file, SCRIPT_LIMIT, operator)?;
        if fs::read(&file)?.starts_with(&GZIP_MAGIC) {
            save(MultiGzDecoder::new(File::open(&file)?), &script, SCRIPT_LIMIT)?;
        } else {
            shift(&file, &script)?;
        }
        places.extend(wanted.owns.iter().cloned());
    }
    gather(&tree, Path::new(""), &mut places)?;
    Ok(Staged { tree, places, script })
}

fn fetch(Source { url, pin }: &Source, file: &Path, limit: u64, operator: Operator) -> Result<()> {
    operator.notify(format_args!("downloading {url}"));
    let digest = Client::new()?.download(url, file, 0o644, limit, *pin, operator)?;
    match pin {
        Some(_) => operator.notify("its SHA-256 is the pinned one"),
        None => operator.notify(format_args!("no hash is pinned for it, so it is unchecked; its SHA-256 is {digest}")),
    }
    Ok(())
}

fn save(content: impl Read, program: &Path, limit: u64) -> Result<()> {
    let size = io::copy(&mut content.take(limit + 1), &mut File::create_new(program)?)?;
    ensure!(size <= limit, "it unpacks to more than {} MiB", limit >> 20);
    Ok(fs::set_permissions(program, PermissionsExt::from_mode(0o755))?)
}

pub fn unpack(item: &Item, download: &Download, file: &Path, tree: &Path) -> Result<()> {
    let packed = BufReader::new(File::open(file)?);
    let content: Box<dyn Read> = match download.format {
        Format::Plain => Box::new(packed),
        Format::Gz | Format::TarGz => Box::new(MultiGzDecoder::new(packed)),
        Format::TarBz2 => Box::new(MultiBzDecoder::new(packed)),
    };
    if matches!(download.format, Format::Plain | Format::Gz) {
        let name = download.name.as_ref().unwrap_or(item.binary());
        return save(content, &Place::of_program(name).below(tree), UNPACKED_LIMIT);
    }
    let scratch = file.with_file_name("unpacked");
    let folder = download.into.as_ref().map_or(scratch.clone(), |place| place.below(tree));
    shared_directory(&folder)?;
    // This writes nothing outside the folder, by a name or through a link, and sets no set-id bit.
    let mut archive = tar::Archive::new(content.take(UNPACKED_LIMIT));
    archive.set_mask(0o022);
    archive.unpack(&folder)?;
    let mut rest = archive.into_inner();
    io::copy(&mut rest, &mut io::sink())?;
    ensure!(rest.limit() > 0, "it unpacks to more than {} MiB", UNPACKED_LIMIT >> 20);
    let folder = folder.canonicalize()?;
    for (name, member) in &download.programs {
        let (member, program) = (download.fill(member, ARCH)?, Place::of_program(name).below(tree));
        let found = folder.join(&member).canonicalize().ok().filter(|path| path.starts_with(&folder) && path.is_file());
        let found = found.with_context(|| format!("it holds no file {member}"))?;
        match &download.into {
            Some(place) => symlink(place.below(Path::new("..")).join(found.strip_prefix(&folder)?), program)?,
            None => save(File::open(found)?, &program, UNPACKED_LIMIT)?,
        }
    }
    remove(&scratch)
}

/// Adds the topmost things in `folder` that are not shared between programs.
fn gather(tree: &Path, folder: &Path, places: &mut BTreeSet<Place>) -> Result<()> {
    for entry in fs::read_dir(tree.join(folder))? {
        let entry = entry?;
        let path = folder.join(entry.file_name());
        if is_shared(&path) && entry.file_type()?.is_dir() {
            gather(tree, &path, places)?;
        } else {
            places.insert(path.try_into().map_err(|problem: String| anyhow!(problem))?);
        }
    }
    Ok(())
}
