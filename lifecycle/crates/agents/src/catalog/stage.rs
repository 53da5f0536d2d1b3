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
use super::owned_path::{OwnedPath, is_shared};
use super::prefix::{move_if_present, remove};
use super::{Item, Prefix, process};

const DOWNLOAD_LIMIT: u64 = 2 << 30;
const UNPACKED_LIMIT: u64 = 8 << 30;
const SCRIPT_LIMIT: u64 = 16 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(super) struct Staged {
    /// Laid out like a prefix.
    pub(super) tree: PathBuf,
    /// What is in the tree, and what the script is going to write.
    pub(super) owned_paths: BTreeSet<OwnedPath>,
    pub(super) script: PathBuf,
}

pub(super) fn stage(item: &Item, prefix: &Prefix, operator: Operator) -> Result<Staged> {
    let staging_folder = prefix.staging_folder();
    let (tree, script) = (staging_folder.join("new"), staging_folder.join("install.sh"));
    shared_directory(&tree.join("bin"))?;
    if let Some(npm) = &item.npm {
        operator.notify(format_args!("installing {} with npm", npm.package));
        let mut command = prefix.command(&["npm", "install", "--global", "--no-audit", "--no-fund"])?;
        command.args(&npm.flags).arg("--prefix").arg(&tree).arg(&npm.package).current_dir(&staging_folder);
        process::run(command.env("npm_config_update_notifier", "false"), "npm")?;
    }
    for download in &item.download {
        ensure!(cfg!(target_os = "linux"), "the catalog entry has downloads only for Linux");
        let (file, source) = (staging_folder.join("download"), download.source(ARCH)?);
        fetch(&source, &file, DOWNLOAD_LIMIT, operator)?;
        unpack(item, download, &file, &tree).with_context(|| format!("cannot unpack {}", source.url))?;
    }
    let mut owned_paths = BTreeSet::from([OwnedPath::of_program(item.binary())]);
    if let Some(wanted) = &item.script {
        let file = staging_folder.join("download");
        fetch(&wanted.source()?, &file, SCRIPT_LIMIT, operator)?;
        if fs::read(&file)?.starts_with(&GZIP_MAGIC) {
            save(MultiGzDecoder::new(File::open(&file)?), &script, SCRIPT_LIMIT)?;
        } else {
            move_if_present(&file, &script)?;
        }
        owned_paths.extend(wanted.owns.iter().cloned());
    }
    collect_owned_paths(&tree, Path::new(""), &mut owned_paths)?;
    Ok(Staged { tree, owned_paths, script })
}

fn fetch(Source { url, pin }: &Source, file: &Path, limit: u64, operator: Operator) -> Result<()> {
    operator.notify(format_args!("downloading {url}"));
    let digest = Client::new()?.download(url, file, 0o644, limit, *pin, operator)?;
    match pin {
        Some(_) => operator.notify("the download's SHA-256 is the pinned one"),
        None => operator
            .notify(format_args!("no hash is pinned for this download, so it is unchecked; its SHA-256 is {digest}")),
    }
    Ok(())
}

fn save(content: impl Read, program: &Path, limit: u64) -> Result<()> {
    let size = io::copy(&mut content.take(limit + 1), &mut File::create_new(program)?)?;
    ensure!(size <= limit, "the archive unpacks to more than {} MiB", limit >> 20);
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
        return save(content, &OwnedPath::of_program(name).under(tree), UNPACKED_LIMIT);
    }
    let scratch = file.with_file_name("unpacked");
    let folder = download.into.as_ref().map_or(scratch.clone(), |owned| owned.under(tree));
    shared_directory(&folder)?;
    // This writes nothing outside the folder, by a name or through a link, and sets no set-id bit.
    let mut archive = tar::Archive::new(content.take(UNPACKED_LIMIT));
    archive.set_mask(0o022);
    archive.unpack(&folder)?;
    let mut rest = archive.into_inner();
    io::copy(&mut rest, &mut io::sink())?;
    ensure!(rest.limit() > 0, "the archive unpacks to more than {} MiB", UNPACKED_LIMIT >> 20);
    let folder = folder.canonicalize()?;
    for (name, member) in &download.programs {
        let (member, program) = (download.expand_placeholders(member, ARCH)?, OwnedPath::of_program(name).under(tree));
        let found = folder.join(&member).canonicalize().ok().filter(|path| path.starts_with(&folder) && path.is_file());
        let found = found.with_context(|| format!("the archive holds no file {member}"))?;
        match &download.into {
            Some(owned) => symlink(owned.under(Path::new("..")).join(found.strip_prefix(&folder)?), program)?,
            None => save(File::open(found)?, &program, UNPACKED_LIMIT)?,
        }
    }
    remove(&scratch)
}

/// Adds the topmost things in `folder` that are not shared between programs.
fn collect_owned_paths(tree: &Path, folder: &Path, owned_paths: &mut BTreeSet<OwnedPath>) -> Result<()> {
    for entry in fs::read_dir(tree.join(folder))? {
        let entry = entry?;
        let path = folder.join(entry.file_name());
        if is_shared(&path) && entry.file_type()?.is_dir() {
            collect_owned_paths(tree, &path, owned_paths)?;
        } else {
            owned_paths.insert(path.try_into().map_err(|problem: String| anyhow!(problem))?);
        }
    }
    Ok(())
}
