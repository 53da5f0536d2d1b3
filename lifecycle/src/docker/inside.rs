//! What this program does inside a container, whose image may hold nothing but a shell.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{HOME, PROXY_PORT, PROXY_SERVICE};

pub(crate) fn idle() -> ! {
    loop {
        thread::park();
    }
}

/// As root: a new volume is root's, or whoever's the image made it.
pub(crate) fn hand_over_home(user: u32, group: u32) -> io::Result<()> {
    fn hand_over(path: &Path, user: u32, group: u32) -> io::Result<()> {
        if path.symlink_metadata()?.is_dir() {
            fs::read_dir(path)?.try_for_each(|entry| hand_over(&entry?.path(), user, group))?;
        }
        lchown(path, Some(user), Some(group))
    }
    // The engine makes the folders above a mount point as root.
    let pinned = crate::agents::PINNED_EMPTY.map(|file| Path::new(HOME).join(file));
    for folder in pinned.iter().flat_map(|file| file.ancestors().skip(1).take_while(|folder| folder.starts_with(HOME)))
    {
        if folder.symlink_metadata()?.uid() != user {
            hand_over(folder, user, group)?;
        }
    }
    Ok(())
}

/// As root: gives the sandbox's user a name, then waits for the proxy.
pub(crate) fn prepare(user: u32, group: u32) -> Result<()> {
    add_account("/etc/passwd", user, &format!("{group}::{HOME}:/bin/sh"))?;
    add_account("/etc/group", group, "")?;
    // The C library's resolver would load the image's own modules, which can crash a static program.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let connect = || {
        let addresses = runtime.block_on(palisade_proxy::lookup(&PROXY_SERVICE.parse()?))?;
        let addresses: Vec<_> = addresses.into_iter().map(|address| SocketAddr::new(address, PROXY_PORT)).collect();
        anyhow::Ok(TcpStream::connect(addresses.as_slice())?)
    };
    for _ in 0..200 {
        if connect().is_ok() {
            break;
        }
        thread::sleep(Duration::from_millis(50));
    }
    connect().map(drop).context("the proxy does not answer")
}

fn add_account(file: &str, id: u32, rest: &str) -> Result<()> {
    let accounts = fs::read_to_string(file).unwrap_or_default();
    let has = |column, value: &str| accounts.lines().any(|line| line.split(':').nth(column) == Some(value));
    if has(2, &id.to_string()) {
        return Ok(());
    }
    let name = if has(0, "sandbox") { format!("sandbox{id}") } else { "sandbox".into() };
    let start = if accounts.is_empty() || accounts.ends_with('\n') { "" } else { "\n" };
    let added = File::options()
        .create(true)
        .append(true)
        .open(file)
        .and_then(|mut file| writeln!(file, "{start}{name}:x:{id}:{rest}"));
    added.with_context(|| format!("cannot add a user to {file}"))
}
