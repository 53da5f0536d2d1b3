//! `palisade cp`, `sandbox backup` and `sandbox restore`

use std::ffi::{OsStr, OsString};
use std::io::{self, BufWriter};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::thread;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use palisade_containers::inside::archive::{self, PACK_VERB, UNPACK_VERB, UNREADABLE};
use palisade_process::Process;
use palisade_project::masks::secret_filter;
use palisade_project::tree::Tree;
use palisade_sandbox::long_lived::{Name, SettingsLayers};
use palisade_system::beneath::Beneath;
use palisade_system::host::Host;
use palisade_system::programs::Programs;
use palisade_system::sandbox_paths::HOME;
use palisade_system::{display, paths};

use super::context::open_registry;
use super::daily::SandboxArgument;
use super::output::print_line;
use crate::terminal::{OPERATOR, print_notice};

/// Of what a sandbox says about a failure.
const LONGEST_COMPLAINT: usize = 16 * 1024;

#[derive(Args)]
pub(super) struct Copy {
    /// The file or folder to copy: PATH on this machine, or NAME:PATH in a sandbox
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    from: OsString,
    /// The destination: a new path, or an existing folder to copy into. Existing files are never replaced
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    to: OsString,
}

#[derive(Args)]
pub(super) struct Backup {
    /// The sandbox's name
    name: Name,
    /// The backup's tar file
    file: PathBuf,
}

#[derive(Args)]
pub(super) struct Restore {
    #[command(flatten)]
    backup: Backup,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

/// `NAME:PATH`, where `~` is the sandbox's home.
fn in_sandbox(word: &OsStr) -> Option<(Name, PathBuf)> {
    let (name, path) = word.as_bytes().split_at(word.as_bytes().iter().position(|byte| *byte == b':')?);
    let path = Path::new(OsStr::from_bytes(if path.len() > 1 { &path[1..] } else { b"." }));
    let path = path.strip_prefix("~").map_or(path.to_owned(), |rest| Path::new(HOME).join(rest));
    Some((str::from_utf8(name).ok()?.parse().ok()?, path))
}

/// This program in the sandbox, which is started if need be.
fn program_in(name: &Name) -> Result<Command> {
    let (host, sandbox) = SandboxArgument { name: Some(name.clone()) }.connect()?;
    sandbox.ensure_running(&host)?;
    sandbox.inside()?.program()
}

/// Keeps the start of what is written to it.
#[derive(Default)]
struct Complaint(Vec<u8>);

impl io::Write for Complaint {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend(bytes.iter().take(LONGEST_COMPLAINT - self.0.len()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns what it said.
fn finish(process: Process<Command>, output: &mut dyn io::Write) -> Result<String> {
    let mut said = Complaint::default();
    let status = process.stream(output, &mut said)?;
    let said = String::from_utf8_lossy(&said.0);
    ensure!(status.success(), "in the sandbox: {}", said.trim().trim_start_matches("palisade: "));
    Ok(said.into_owned())
}

/// A path of this machine, free of links. One that a sandbox may have made could lead to any of the operator's files.
fn on_host(path: &Path) -> Result<PathBuf> {
    let (state, programs) = (Host::current(OPERATOR)?.state, Programs::outside(&[]));
    let is_shared = |folder: &Path| programs.is_writable(folder) || state.passes_sandboxed_folder(folder);
    paths::resolve_unless(&std::path::absolute(path)?, |link| link.parent().is_some_and(is_shared)).map_err(|link| {
        let link = display::path(&link);
        anyhow!("{link} is a symlink that a sandbox may have made; to use its target, give that path instead")
    })
}

/// A file that is named goes as it is. The secret files in a folder stay behind.
fn pack_for(name: &Name, source: &Path, to: impl io::Write) -> Result<()> {
    let (host, registry) = open_registry()?;
    let layers = SettingsLayers::of(&registry.find(Some(name.clone()))?)?;
    let (settings, checkout) = (layers.load_trusted()?, layers.checkout.as_deref());
    let is_secret = secret_filter(&settings, &host, checkout.filter(|root| source.starts_with(root)).unwrap_or(source));
    // For a link, the secret is in the file that it names.
    let found = Tree::walk(&[source.to_owned()], &is_secret).secrets;
    let linked = Vec::from_iter(found.iter().filter_map(|path| path.canonicalize().ok()));
    let stays = |path: &Path| !path.is_dir() && (is_secret(path, true) || linked.iter().any(|it| it == path));
    let left_out = archive::pack(source, name_of(source)?, &stays, to)?;
    if !left_out.is_empty() {
        let names = Vec::from_iter(left_out.iter().map(|path| display::shell_path(path, &host.directory)));
        print_notice(format_args!(
            "secret files were left out: {}; to copy one, name it by itself",
            display::short_list(&names, 20)
        ));
    }
    Ok(())
}

pub(super) fn name_of(path: &Path) -> Result<&Path> {
    path.file_name().map(Path::new).with_context(|| format!("{} has no name; give its whole path", display::path(path)))
}

pub(super) fn copy(Copy { from, to }: &Copy) -> Result<ExitCode> {
    let (reader, mut writer) = io::pipe()?;
    match (in_sandbox(from), in_sandbox(to)) {
        (Some((name, source)), None) => {
            let (to, own_name, mut pack) = (on_host(to.as_ref())?, name_of(&source)?, program_in(&name)?);
            pack.args([PACK_VERB, "--"]).arg(&source);
            let packing = thread::Builder::new().spawn(move || finish(Process::new(pack), &mut writer).map(drop))?;
            let is_whole = || packing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            archive::unpack(reader, &to, own_name, is_whole)?;
        }
        (None, Some((name, target))) => {
            // All of it first, or a file that cannot be read would leave a part that looks whole.
            let (source, mut packed) = (on_host(from.as_ref())?, tempfile::tempfile()?);
            pack_for(&name, &source, BufWriter::new(&packed))?;
            io::Seek::rewind(&mut packed)?;
            let mut unpack = program_in(&name)?;
            unpack.args([UNPACK_VERB, "--"]).arg(target).arg(name_of(&source)?);
            finish(Process::new(unpack).stdin(packed), &mut io::sink())?;
        }
        _ => bail!(
            "write either the source or the destination as NAME:PATH; start a local path that contains a colon with \
             ./"
        ),
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn back_up(Backup { name, file }: &Backup) -> Result<()> {
    let (file, shown) = (on_host(file)?, display::path(file));
    ensure!(file.symlink_metadata().is_err(), "{shown} exists; remove it, or name another file");
    let draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file));
    let mut draft = draft.with_context(|| format!("cannot write {shown}"))?;
    let mut pack = program_in(name)?;
    pack.arg(PACK_VERB);
    let said = finish(Process::new(pack), &mut draft)?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(&file)?;
    if let Some(lacking) = said.lines().find_map(|line| line.strip_prefix("palisade: ")?.strip_prefix(UNREADABLE)) {
        bail!("the home of {name} is saved in {shown}, except for what could not be read: {lacking}");
    }
    Ok(print_line(format!("the home of {name} is saved in {shown}"))?)
}

pub(super) fn restore(Restore { backup: Backup { name, file }, yes }: &Restore) -> Result<()> {
    let (opened, shown) = (Beneath::open("/".as_ref())?.open_file(&on_host(file)?), display::path(file));
    let mut archive = opened.with_context(|| format!("cannot read {shown}"))?;
    let has_own_code =
        archive::has_checkouts_place(&archive).with_context(|| format!("{shown} is not a complete backup"))?;
    ensure!(
        !has_own_code || open_registry()?.1.find(Some(name.clone()))?.checkout()?.is_none(),
        "{shown} has files where {name} has its checkout; restore it in a sandbox that has none"
    );
    io::Seek::rewind(&mut archive)?;
    let warning = format!("this overwrites each file in the home of {name} that is also in {shown}");
    match if *yes { Some(true) } else { OPERATOR.confirm(format_args!("{warning}. Go on?"))? } {
        Some(agrees) => ensure!(agrees, "nothing was restored"),
        None => bail!("{warning}; if you mean it, add --yes"),
    }
    let mut unpack = program_in(name)?;
    unpack.arg(UNPACK_VERB);
    finish(Process::new(unpack).stdin(archive), &mut io::sink())?;
    Ok(print_line(format!("restored the files of {shown} into the home of {name}"))?)
}
