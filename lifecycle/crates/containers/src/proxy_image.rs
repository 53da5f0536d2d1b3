//! The proxy's image: `FROM scratch`, with the binary as `/palisade`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use palisade_process::Process;
use palisade_proxy_service::DEFAULT_ADMIN;
use palisade_proxy_service::command_line::ServeOptions;
use palisade_system::programs::Programs;
use palisade_system::sandbox_paths::HELPER_PROGRAM;
use serde_json::json;

use crate::Engine;

pub const SQUID: &str = "/usr/sbin/squid";
pub const TAIL: &str = "/usr/bin/tail";

const NOBODY: u64 = 65534;
const SQUID_LIST: &str = "/etc/squid/egress-allow.txt";
const SQUID_LOGS: &str = "/var/log/squid";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Variant {
    /// The entry point is the binary. With no command it serves `/etc/palisade/allow.txt` on port 3128.
    Plain,
    /// Takes the place of a squid container. Its command is further flags for `proxy serve`.
    Squid,
}

/// Makes the image with `engine`, such as `docker`. It pulls nothing, and prints nothing unless it fails.
///
/// It is imported in one step: a build takes a second for each line, and leaves layers that other builds hold on to.
pub fn build(engine: &str, binary: &Path, tag: &str, variant: Variant) -> Result<()> {
    require_static(binary)?;
    let layer = layer(binary, variant).context("cannot lay out the image's files")?;
    let missing = || format!("cannot run {engine}; install it, or name another engine");
    let mut import = Programs::outside(&[]).command(engine).with_context(missing)?;
    // Podman's images have no health checks.
    let is_known = |line: &&String| !(engine.ends_with("podman") && line.starts_with("HEALTHCHECK"));
    import.arg("import").args(configuration(variant).iter().filter(is_known).map(|line| format!("--change={line}")));
    let imported = Process::new(import.args(["--", "-", tag])).stdin(layer).read();
    imported
        .map(drop)
        .with_context(|| format!("{engine} could not make {tag}; check that `{engine} info` works. It said"))
}

fn layer(binary: &Path, variant: Variant) -> io::Result<File> {
    use tar::EntryType::{Directory, Regular};
    let program = fs::read(binary)?;
    // Docker looks the user up when it copies into a container, as Compose does for inline configs.
    let (users, stub) =
        (format!("nobody:x:{NOBODY}:{NOBODY}::/:{HELPER_PROGRAM}\n"), format!("#!{HELPER_PROGRAM} proxy\n"));
    let mut entries =
        vec![(HELPER_PROGRAM, Regular, 0, program.as_slice()), ("/etc/passwd", Regular, 0, users.as_bytes())];
    if variant == Variant::Squid {
        entries.extend([SQUID, TAIL].map(|path| (path, Regular, 0, stub.as_bytes())));
        entries.push((SQUID_LOGS, Directory, NOBODY, &[]));
    }
    let mut archive = tar::Builder::new(tempfile::tempfile()?);
    let mut add = |path: &Path, kind, owner, content: &[u8]| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(0o755);
        header.set_uid(owner);
        header.set_gid(owner);
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, path.strip_prefix("/").unwrap_or(path), content)
    };
    // An engine would make these with a mode of its own choice.
    let folders: BTreeSet<&Path> = entries.iter().flat_map(|entry| Path::new(entry.0).ancestors().skip(1)).collect();
    folders.into_iter().skip(1).try_for_each(|folder| add(folder, Directory, 0, &[]))?;
    entries.iter().try_for_each(|&(path, kind, owner, content)| add(Path::new(path), kind, owner, content))?;
    let mut file = archive.into_inner()?;
    file.rewind()?;
    Ok(file)
}

/// As lines of a Dockerfile.
fn configuration(variant: Variant) -> [String; 3] {
    let serve = |allow_file: &str, access_log: String| ServeOptions {
        listen: Some("0.0.0.0:3128".into()),
        admin: Some(DEFAULT_ADMIN.into()),
        allow_file: allow_file.into(),
        access_log,
        ..ServeOptions::default()
    };
    let user = format!("USER {NOBODY}");
    match variant {
        Variant::Plain => {
            let command = serve("/etc/palisade/allow.txt", "-".into()).command();
            [user, format!("ENTRYPOINT {}", json!([HELPER_PROGRAM])), format!("CMD {}", json!(command))]
        }
        Variant::Squid => {
            let hints = Some(["a line in the proxy's list for", "the proxy's flag --allow-address"].map(String::from));
            let options = ServeOptions { hints, ..serve(SQUID_LIST, format!("{SQUID_LOGS}/access.log")) };
            let entrypoint = json!([vec![HELPER_PROGRAM.into()], options.command()].concat());
            let health = json!([HELPER_PROGRAM, "proxy", "health"]);
            [user, format!("ENTRYPOINT {entrypoint}"), format!("HEALTHCHECK CMD {health}")]
        }
    }
}

/// Anything else would fail at start with "no such file or directory", meaning its missing loader.
pub(crate) fn require_static(binary: &Path) -> Result<()> {
    ensure!(
        is_static_elf(&head(binary)?) == Some(true),
        "{} is not a static 64-bit Linux program, so it cannot run in an empty image; give one with --linux-binary PATH",
        binary.display()
    );
    Ok(())
}

/// One for another processor would fail with "exec format error". Where that is emulated, it cannot apply its filters.
pub(crate) fn require_runnable(engine: Engine, binary: &Path) -> Result<()> {
    require_static(binary)?;
    let (own, wanted) = (processor_of_elf(&head(binary)?), engine.processor());
    ensure!(
        own == wanted,
        "{} is built for {own}, but the containers of {} run on {wanted}; give a build for {wanted} with --linux-binary PATH",
        binary.display(),
        engine.kind
    );
    Ok(())
}

fn head(binary: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    fs_err::File::open(binary)?.take(4096).read_to_end(&mut head).map(|_| head)
}

/// As `uname -m` names it.
fn processor_of_elf(head: &[u8]) -> &'static str {
    match head.get(18..20) {
        Some([62, 0]) => "x86_64",
        Some([183, 0]) => "aarch64",
        _ => "another processor",
    }
}

/// Whether a little-endian ELF64 file asks for no loader. `None` if it is no such file.
fn is_static_elf(head: &[u8]) -> Option<bool> {
    const INTERPRETER: usize = 3;
    let number = |at: usize, width: usize| {
        let bytes = head.get(at..at.checked_add(width)?)?;
        Some(bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    };
    head.strip_prefix(b"\x7fELF\x02\x01")?;
    let (table, entry_size, entries) = (number(32, 8)?, number(54, 2)?, number(56, 2)?);
    (0..entries).try_fold(true, |so_far, index| {
        Some(so_far && number(table.checked_add(index * entry_size)?, 4)? != INTERPRETER)
    })
}
