//! The host's side of a one-off container: lays out its files, serves its proxy and ports, and waits for it.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::{self, OFlag};
use nix::sys::stat::{Mode, mkdirat};
use palisade_process::Process;
use palisade_project::TEMPORARY_FOLDERS;
use palisade_sandbox::relay::{self, Address, Route};
use palisade_sandbox::runtime::Launch;
use palisade_sandbox::spec::{self, Content, Ports, SandboxSpec};
use palisade_system::beneath::{Beneath, Missing};
use palisade_system::raw_path::RawPath;
use palisade_system::sandbox_paths::{HOME, INWARD_SOCKETS, OUTWARD_SOCKETS, PROJECT};
use palisade_system::{disk, display};
use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use super::Container;
use super::create::Created;
use super::init::{CONTROL_SOCKET, ExpectedFile, InitConfig};
use crate::compose::Mount;
use crate::compose::services::{PROXY, proxy_socket};
use crate::files::Files;
use crate::proxy_image;
use crate::running::RunningContainer;
use crate::sidecar::{Sidecar, SidecarFolder};

/// How often the broker and the masks are looked at.
const TICK: Duration = Duration::from_millis(20);
const GENERATED: &str = "generated";

/// A folder of sockets, reached by way of its descriptor, since a socket's path has at most 107 bytes.
struct Sockets(File);

impl Sockets {
    fn create(folder: PathBuf) -> Result<Self> {
        Ok(Self(File::open(disk::private_directory(folder)?)?))
    }

    fn path(&self, name: impl std::fmt::Display) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.0.as_raw_fd()).into()
    }
}

impl Container {
    /// Returns when nothing of the container runs any more.
    pub(super) fn supervise(&self, spec: &SandboxSpec, launch: &Launch) -> Result<ExitStatus> {
        let (outward, inward) = (launch.scratch.join("outward"), launch.scratch.join("inward"));
        let mut mounts = self.lay_out(spec, launch)?;
        mounts.extend([Mount::bind(&outward, OUTWARD_SOCKETS), Mount::bind(&inward, INWARD_SOCKETS).writable()]);
        let sidecar = launch.broker.as_ref().map(|_| SidecarFolder(launch.scratch.join("sidecar")));
        sidecar.iter().try_for_each(SidecarFolder::prepare)?;
        mounts.extend(sidecar.iter().map(SidecarFolder::sandbox_mount));
        let (outward, inward) = (Sockets::create(outward)?, Sockets::create(inward)?);
        palisade_system::limits::raise_descriptors();
        // Each is held open, or a file that takes its place could be given its number.
        let open = |path| fcntl::open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).ok().map(File::from);
        let is_brokers = |path: &&PathBuf| sidecar.is_some() && path.starts_with(&launch.project.root);
        let mounted = spec.filesystem.masked.iter().filter(|path| !is_brokers(path));
        let held = Vec::from_iter(mounted.filter_map(|path| Some((path, open(path)?))));
        let masks = Vec::from_iter(held.iter().filter_map(|(path, file)| Some((*path, file.metadata().ok()?.ino()))));

        let (_, proxy_port) = spec.proxy.context("a one-off container needs its proxy")?;
        let routes = start_relays(&spec.network.ports, proxy_port, &outward, &inward)?;
        let config = serde_json::to_vec(&init_config(spec, launch, routes)?)?;

        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let context = runtime.enter();
        launch.proxy.serve(UnixListener::bind(outward.path(PROXY))?)?;
        let (control, (has_started, mut started)) = (outward.path(CONTROL_SOCKET), oneshot::channel());
        let control = runtime.spawn(send_config(tokio::net::UnixListener::bind(control)?, config, has_started));
        // The handlers stay, so Ctrl-C cannot cut the end of the journal short.
        let kinds = [SignalKind::interrupt(), SignalKind::quit(), SignalKind::terminate(), SignalKind::hangup()];
        let [interrupt, quit, terminate, hangup] = kinds.map(signal);
        let signals = [interrupt?, quit?, terminate?, hangup?];

        let created = self.create(&mounts)?;
        let status = self.ignored_limits_notice(&created).and_then(|notice| {
            launch.operator.notify_each(notice);
            let (container, published) = (created.id.clone(), spec.network.ports.published_ports());
            let published = Box::new(move || Vec::clone(&published));
            let running = Arc::new(RunningContainer { engine: self.engine, container, published, was_paused: false });
            let look = || {
                let is_starting = started.try_recv().is_ok();
                sidecar.iter().try_for_each(|folder| self.tend_broker(folder, &created, launch, is_starting))?;
                if is_starting {
                    (launch.on_start)(running.clone());
                }
                require_masks(&masks).map(|()| is_starting && sidecar.is_some())
            };
            runtime.block_on(wait_for_exit(&created, signals, look))
        });
        control.abort();
        let removed =
            created.remove().and_then(|()| sidecar.iter().try_for_each(|folder| folder.await_end(launch.operator)));
        drop(context);
        runtime.block_on(launch.proxy.shutdown(Duration::ZERO));
        runtime.shutdown_background();
        removed.and(status).inspect(|status| launch.operator.notify_each(self.out_of_memory_notice(*status)))
    }

    /// Starts the broker once the container's first process waits for it, and then passes on what it says.
    fn tend_broker(&self, folder: &SidecarFolder, created: &Created, launch: &Launch, is_starting: bool) -> Result<()> {
        if let Some(config) = launch.broker.as_ref().filter(|_| is_starting) {
            let (program, workspace) = (&Files::program_in(&launch.scratch.join(GENERATED)), Path::new(PROJECT));
            let (engine, user, container) = (self.engine, self.user, &created.id);
            Sidecar { engine, folder, program, container, user, workspace, name: None }.start(config.clone())?;
        }
        launch.operator.notify_each(folder.take_notices());
        ensure!(
            !folder.has_died(),
            "ended the sandbox, because its broker died, so writes could not be journaled; to see what it changed: \
             palisade diff"
        );
        Ok(())
    }

    fn lay_out(&self, spec: &SandboxSpec, launch: &Launch) -> Result<Vec<Mount>> {
        let program = std::env::current_exe().context("cannot find this program's file")?;
        proxy_image::require_static(&program)?;
        let files = Files::of(spec, launch.scratch.join(GENERATED), launch.guard_records.clone());
        files.write(&program, self.user)?;
        for folder in TEMPORARY_FOLDERS.into_iter().chain([HOME]) {
            make_mount_points(Path::new(folder), &spec.filesystem.mounts)?;
        }
        Ok(files.mounts())
    }
}

/// Starts the host's half of each relay, and returns the container's.
fn start_relays(ports: &Ports, proxy_port: u16, outward: &Sockets, inward: &Sockets) -> Result<Vec<Route>> {
    let socket = |folder: &str, name: &dyn ToString| Address::Unix(Path::new(folder).join(name.to_string()));
    let (mut outer, mut inner) = (Vec::new(), vec![Route(Address::Loopback(proxy_port), proxy_socket())]);
    for &port in &ports.of_host {
        inner.push(Route(Address::Loopback(port), socket(OUTWARD_SOCKETS, &port)));
        outer.push(Route(Address::Unix(outward.path(port)), Address::Loopback(port)));
    }
    for (&port, &inside) in &ports.published {
        outer.push(Route(Address::Loopback(port), Address::OfSandbox(inward.path(port))));
        inner.push(Route(socket(INWARD_SOCKETS, &port), Address::Loopback(inside)));
    }
    relay::start(outer).map(|()| inner)
}

fn init_config(spec: &SandboxSpec, launch: &Launch, routes: Vec<Route>) -> Result<InitConfig> {
    let targets = spec.filesystem.mounts.iter().map(|mount| &mount.target);
    let in_reach = targets.filter(|target| target.starts_with(HOME) || target.starts_with(PROJECT));
    Ok(InitConfig {
        expected_files: spec.filesystem.mounts.iter().filter_map(expected_file).collect::<Result<_>>()?,
        mount_points: in_reach.cloned().map(RawPath).collect(),
        routes,
        size: rustix::termios::tcgetwinsize(io::stdout()).ok().map(|size| (size.ws_row, size.ws_col)),
        directory: RawPath(spec.directory.clone()),
        command: launch.command.to_vec(),
        environment: spec.environment.clone().into_iter().collect(),
    })
}

/// Makes the mount points in `top`. An engine would make them root's, and would follow a link that stands there.
fn make_mount_points(top: &Path, planned: &[spec::Mount]) -> Result<()> {
    let own = planned.iter().find(|mount| mount.target == top);
    let Some(Content::Host { path, .. }) = own.map(|mount| &mount.content) else { return Ok(()) };
    let files = Beneath::open(path)?;
    for spec::Mount { target, content } in planned.iter().filter(|mount| mount.target != top) {
        let Ok(below) = target.strip_prefix(top) else { continue };
        let is_folder = match content {
            Content::Host { path, .. } | Content::Link(path) => path.is_dir(),
            Content::File(_) | Content::Binary(_) => false,
            Content::EmptyDirectory => true,
        };
        let make = || -> io::Result<()> {
            let (folder, name) = files.locate(below, Missing::Create)?;
            if fcntl::readlinkat(&folder, name).is_ok() {
                files.remove_file(below)?;
            }
            match files.exists(below) {
                true => Ok(()),
                false if is_folder => Ok(mkdirat(&folder, name, Mode::S_IRWXU)?),
                false => files.write(below, io::empty(), 0o600),
            }
        };
        let shown = display::path(&path.join(below));
        make().with_context(|| format!("cannot make {shown}; remove what an earlier run left at that path"))?;
    }
    Ok(())
}

/// The engine looks each source up later than we do, and another sandbox on the project could put a link there between.
fn expected_file(mount: &spec::Mount) -> Option<Result<ExpectedFile>> {
    let Content::Host { path, .. } = &mount.content else { return None };
    let look = || {
        let opened = File::from(fcntl::open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?);
        ensure!(
            fs::read_link(format!("/proc/self/fd/{}", opened.as_raw_fd()))? == *path,
            "the path has moved; run the command again"
        );
        Ok(ExpectedFile::of(&mount.target, &opened.metadata()?))
    };
    Some(look().with_context(|| display::path(path)))
}

/// Gives the configuration to the first that asks, which is the container's first process, and keeps the line open.
async fn send_config(
    listener: tokio::net::UnixListener,
    config: Vec<u8>,
    has_started: oneshot::Sender<()>,
) -> io::Result<()> {
    let (mut line, _) = listener.accept().await?;
    drop(listener);
    let _ = has_started.send(());
    line.write_all(&[&config, &b"\n"[..]].concat()).await?;
    std::future::pending().await
}

/// `masks` are the files that a mount masks, each with its inode. The kernel drops a mount when the file under it is
/// replaced, and only the engine could put it back.
fn require_masks(masks: &[(&PathBuf, u64)]) -> Result<()> {
    match masks.iter().find(|(path, inode)| path.metadata().is_ok_and(|now| now.ino() != *inode)) {
        Some((path, _)) => {
            bail!("ended the sandbox, because {} was replaced and lost its mask; run it again", display::path(path))
        }
        None => Ok(()),
    }
}

/// `look` is called at each tick, and its error ends the container. It returns whether it has kept the command waiting.
async fn wait_for_exit(
    created: &Created,
    signals: [Signal; 4],
    mut look: impl FnMut() -> Result<bool>,
) -> Result<ExitStatus> {
    let [mut interrupt, mut quit, mut terminate, mut hangup] = signals;
    // Only in our own group may the client read a terminal. It then hears the keys' signals itself, and passes them on.
    let hears_keys = io::stdin().is_terminal();
    let client = Process::new(created.client()?);
    let mut client = if hears_keys { client } else { client.own_group() }.spawn()?;
    let mut was_waiting = false;
    loop {
        let number = tokio::select! {
            _ = interrupt.recv(), if !hears_keys => Some(libc::SIGINT),
            _ = quit.recv(), if !hears_keys => Some(libc::SIGQUIT),
            _ = terminate.recv() => Some(libc::SIGTERM),
            _ = hangup.recv() => Some(libc::SIGHUP),
            () = tokio::time::sleep(TICK) => None,
        };
        // One that came before the command would be lost on the first process.
        if number.is_some_and(|number| created.signal(if was_waiting { libc::SIGKILL } else { number }).is_err()) {
            // It has not started yet, or has just ended.
            let _ = client.kill();
        }
        was_waiting = look().inspect_err(|_| {
            if created.signal(libc::SIGKILL).is_err() {
                let _ = client.kill();
            }
            let _ = client.wait();
        })?;
        if let Some(status) = client.try_wait()? {
            return Ok(status);
        }
    }
}
