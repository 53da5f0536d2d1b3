//! What this program does in the pods.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use palisade_process::Process;
use palisade_proxy_service::Endpoint;
use palisade_sandbox::relay::{self, Address, Route};
use palisade_sandbox::spec::{PROXY_PORT, long_lived_search_path};
use palisade_system::programs::USUAL_PATH;
use palisade_system::sandbox_paths::{PINNED, PROGRAM};
use palisade_system::{crypto, disk};
use serde::{Deserialize, Serialize};

use super::manifests::ADMIN_PORT;

pub const POD_VERB: &str = "__pod";
/// Under [`POD_VERB`]. A proxy image may be of another release than the operator's program, so the word cannot change.
pub const PROVISION_VERB: &str = "furnish";
/// The proxy's own.
pub(super) const ADDRESS_VARIABLE: &str = "POD_IP";
/// In memory. A shell's variables wait here for a moment, since `kubectl exec` could pass them only as arguments.
pub(super) const STASH: &str = "/run/palisade/stash";
/// Where `provision` finds the home's volume, and the two folders in that.
pub(super) const VOLUME: &str = "/volume";
pub(super) const HOME_FOLDER: &str = "home";
pub(super) const GUARD_FOLDER: &str = "guard";

#[derive(Deserialize, Serialize)]
pub(super) struct ExpectedFiles {
    /// Each with the digests of its files, by name.
    pub(super) folders: BTreeMap<PathBuf, BTreeMap<String, String>>,
    pub(super) reloads: bool,
}

/// Before the sandbox starts. What the kubelet made in our place would be root's.
pub fn provision() -> Result<()> {
    let (volume, home) = (Path::new(VOLUME), Path::new(VOLUME).join(HOME_FOLDER));
    let pinned = PINNED.iter().filter_map(|file| Some(home.join(Path::new(file).parent()?)));
    for folder in [home.clone(), volume.join(GUARD_FOLDER)].into_iter().chain(pinned) {
        // The sandbox may have left a file or a link in a folder's place.
        if folder.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
            fs::rename(&folder, folder.with_extension("moved"))?;
        }
        fs::create_dir_all(&folder)
            .context("cannot write to the sandbox's home volume; its storage class must honour fsGroup")?;
    }
    disk::copy_program(&env::current_exe()?, Path::new(PROGRAM))
}

/// The sandbox's first process: it relays to the proxy's service, and collects orphans.
pub fn init(address_variable: &str) -> Result<()> {
    // `verify` fails without it, and the sandbox has to start for it to be mended.
    let _ = palisade_sandbox::long_lived::restore_claude_guard();
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM]);
    signals.thread_block()?;
    // The kubelet sets the variables anew when it starts the container again.
    let address: IpAddr = env::var(address_variable).context("the proxy's service is not known yet")?.parse()?;
    let service = if address.is_ipv6() { format!("[{address}]") } else { address.to_string() };
    relay::start(vec![Route(Address::Loopback(PROXY_PORT), Address::Named(service, PROXY_PORT))])?;
    while signals.wait()? == Signal::SIGCHLD {
        while waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok_and(|status| status != WaitStatus::StillAlive) {}
    }
    Ok(())
}

fn own_address(port: u16) -> Result<SocketAddr> {
    Ok(SocketAddr::new(env::var(ADDRESS_VARIABLE).context(ADDRESS_VARIABLE)?.parse()?, port))
}

/// A manifest could not write these for both families of address.
pub fn serve_words(options: Vec<OsString>) -> Result<Vec<OsString>> {
    let serve = format!("proxy serve --listen={} --admin={}", own_address(PROXY_PORT)?, own_address(ADMIN_PORT)?);
    Ok(serve.split(' ').map(OsString::from).chain(options).collect())
}

pub fn stash(name: &str) -> Result<()> {
    disk::write(&Path::new(STASH).join(name), io::read_to_string(io::stdin())?.as_bytes(), 0o600)
}

pub fn enter(stash: Option<&str>, variables: &[String], command: &[OsString]) -> Result<()> {
    let (program, arguments) = command.split_first().context("no command")?;
    let mut run = Command::new(program);
    run.args(arguments).env("PATH", long_lived_search_path(&env::var("PATH").unwrap_or(USUAL_PATH.into())));
    run.envs(variables.iter().filter_map(|variable| variable.split_once('=')));
    if let Some(file) = stash.map(|name| Path::new(STASH).join(name)) {
        run.envs(serde_json::from_slice::<BTreeMap<String, String>>(&fs::read(&file)?)?);
        fs::remove_file(file)?;
    }
    Err(Process::new(run).exec()).with_context(|| format!("cannot run {}", program.display()))
}

/// Prints whether the mounted files have become those that standard input describes.
pub fn await_live_config() -> Result<()> {
    let ExpectedFiles { folders, reloads } = serde_json::from_reader(io::stdin())?;
    let has_arrived = || folders.iter().all(|(folder, files)| digests(folder).is_ok_and(|found| found == *files));
    let began = Instant::now();
    while !has_arrived() && began.elapsed() < Duration::from_secs(3) {
        thread::sleep(Duration::from_millis(50));
    }
    let arrived = has_arrived();
    let reload = || Endpoint::Tcp(own_address(ADMIN_PORT)?).ask("POST /reload");
    let outcome = if arrived && reloads { reload().map(|_| true) } else { Ok(arrived) };
    Ok(serde_json::to_writer(io::stdout(), &outcome.map_err(|error| format!("{error:#}")))?)
}

/// The kubelet's own entries start with a dot.
fn digests(folder: &Path) -> io::Result<BTreeMap<String, String>> {
    let names = fs::read_dir(folder)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let names = names.filter(|name| !name.starts_with('.'));
    names.map(|name| Ok((name.clone(), crypto::digest(&fs::read(folder.join(name))?)))).collect()
}

/// Prints whether anything is there that accepts a connection.
pub fn connects(address: SocketAddr) -> Result<()> {
    let outcome = TcpStream::connect_timeout(&address, Duration::from_millis(1500));
    Ok(serde_json::to_writer(io::stdout(), &outcome.is_ok())?)
}
