//! The proxy's image: `FROM scratch`, with the binary as `/palisade`.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};

use crate::programs::Programs;
use serde_json::json;

use crate::proxy_service::DEFAULT_ADMIN;

pub(crate) const SQUID: &str = "/usr/sbin/squid";
pub(crate) const TAIL: &str = "/usr/bin/tail";

const BINARY: &str = "/palisade";
const NOBODY: &str = "65534";
const SQUID_LIST: &str = "/etc/squid/egress-allow.txt";
const SQUID_LOGS: &str = "/var/log/squid";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Variant {
    /// The entry point is the binary. With no command it serves `/etc/palisade/allow.txt` on port 3128.
    Plain,
    /// Takes the place of a squid container. Its command is further flags for `proxy serve`.
    Squid,
}

/// Builds the image with `engine`, such as `docker`. It pulls nothing, and prints nothing unless it fails.
pub(crate) fn build(engine: &str, binary: &Path, tag: &str, variant: Variant) -> Result<()> {
    require_static(binary)?;
    let context = tempfile::tempdir().context("cannot make a temporary folder")?;
    lay_out(context.path(), binary, variant).context("cannot lay out the image's files")?;
    let missing = || format!("cannot run {engine}; install it, or name another engine");
    let output = (Programs::outside(&[]).command(engine).with_context(missing)?)
        .args(["build", "--quiet", "--force-rm", &format!("--tag={tag}")])
        .arg(context.path())
        .stdin(Stdio::null())
        .output()
        .with_context(missing)?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        bail!("{engine} could not build {tag}; check that `{engine} info` works. It said:\n{}", said.trim_end());
    }
    Ok(())
}

fn lay_out(context: &Path, binary: &Path, variant: Variant) -> std::io::Result<()> {
    // Modes are set outright, so that the builder's umask cannot lock the image's user out.
    let open_up = |path: &Path| fs::set_permissions(path, Permissions::from_mode(0o755));
    let (copy, stub, logs) = (context.join("palisade"), context.join("stub"), context.join("logs"));
    fs::copy(binary, &copy)?;
    fs::write(&stub, format!("#!{BINARY} proxy\n"))?;
    fs::create_dir(&logs)?;
    // Docker looks the user up when it copies into a container, as Compose does for inline configs.
    let users = context.join("passwd");
    fs::write(&users, format!("nobody:x:{NOBODY}:{NOBODY}::/:{BINARY}\n"))?;
    fs::set_permissions(&users, Permissions::from_mode(0o644))?;
    [copy, stub, logs].iter().try_for_each(|path| open_up(path))?;
    fs::write(context.join("Dockerfile"), dockerfile(variant))
}

fn dockerfile(variant: Variant) -> String {
    let serve = ["proxy", "serve", "--listen", "0.0.0.0:3128", "--admin", DEFAULT_ADMIN];
    let rest = match variant {
        Variant::Plain => {
            let command = [&serve[..], &["--allow-file", "/etc/palisade/allow.txt", "--access-log", "-"]].concat();
            format!("ENTRYPOINT {}\nCMD {}", json!([BINARY]), json!(command))
        }
        Variant::Squid => {
            let log = format!("{SQUID_LOGS}/access.log");
            let files = ["--allow-file", SQUID_LIST, "--access-log", &log];
            let hints = [
                "--allow-hint",
                "a line in the proxy's list for",
                "--address-hint",
                "the proxy's flag --allow-address",
            ];
            format!(
                "COPY stub {SQUID}\nCOPY stub {TAIL}\nCOPY --chown={NOBODY} logs {SQUID_LOGS}\n\
                 HEALTHCHECK CMD {}\nENTRYPOINT {}",
                json!([BINARY, "proxy", "health"]),
                json!([&[BINARY], &serve[..], &files, &hints].concat())
            )
        }
    };
    format!("FROM scratch\nCOPY palisade {BINARY}\nCOPY passwd /etc/passwd\n{rest}\nUSER {NOBODY}\n")
}

/// Anything else would fail at start with "no such file or directory", meaning its missing loader.
fn require_static(binary: &Path) -> Result<()> {
    let mut head = Vec::new();
    File::open(binary)
        .and_then(|file| file.take(4096).read_to_end(&mut head))
        .with_context(|| format!("cannot read {}", binary.display()))?;
    ensure!(
        is_static_elf(&head) == Some(true),
        "{} is not a static 64-bit Linux program, so it cannot run in an empty image; give one with --linux-binary PATH",
        binary.display()
    );
    Ok(())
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
