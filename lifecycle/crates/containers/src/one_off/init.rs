//! The first process of a one-off container. Nothing in the container can stop, kill or trace it.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{self, Command, ExitCode};
use std::thread;

use anyhow::{Context, Result, ensure};
use nix::sys::prctl::set_dumpable;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, geteuid};
use palisade_process::Process;
use palisade_process::interrupt::with_signals_blocked;
use palisade_sandbox::relay::{self, Route};
use palisade_sandbox::seccomp::{self, UserNamespaces};
use palisade_sandbox::transparent;
use palisade_system::display;
use palisade_system::operator::Operator;
use palisade_system::raw_path::RawPath;
use palisade_system::sandbox_paths::{GUARD_RECORDS, OUTWARD_SOCKETS};
use rustix::termios::{Winsize, tcsetwinsize};
use serde::{Deserialize, Serialize};

use crate::compose::services::proxy_socket;
use crate::engine::HOSTS_PROXIES;

/// The socket over which the configuration comes. When it closes, the host's side is gone.
pub(super) const CONTROL_SOCKET: &str = "control";

/// Neither the engine nor a file ever holds it, so its variables may be secret.
#[derive(Deserialize, Serialize)]
pub(super) struct InitConfig {
    pub(super) expected_files: Vec<ExpectedFile>,
    /// Those in folders that a sandbox writes, where a link could have led the mount elsewhere.
    pub(super) mount_points: Vec<RawPath>,
    pub(super) routes: Vec<Route>,
    /// The rows and columns of the terminal. The engine sets them only after the command has started.
    pub(super) size: Option<(u16, u16)>,
    pub(super) directory: RawPath,
    pub(super) command: Vec<OsString>,
    pub(super) environment: Vec<(OsString, OsString)>,
}

/// The file of the host that has to be found at `target`.
#[derive(Deserialize, Serialize)]
pub(super) struct ExpectedFile {
    target: RawPath,
    file: (u64, u64),
}

impl ExpectedFile {
    pub(super) fn of(target: &Path, metadata: &Metadata) -> Self {
        Self { target: RawPath(target.to_owned()), file: (metadata.dev(), metadata.ino()) }
    }

    fn check(&self) -> Result<()> {
        let found = self.target.0.metadata().map(|found| (found.dev(), found.ino()));
        let shown = display::path(&self.target.0);
        ensure!(
            found.is_ok_and(|file| file == self.file),
            "the container engine mounted a different file at {shown} than Palisade asked for"
        );
        Ok(())
    }
}

pub fn init(operator: Operator) -> Result<ExitCode> {
    ensure!(process::id() == 1, "this runs as a container's first process only");
    set_dumpable(false)?;
    ensure!(
        fs::metadata(GUARD_RECORDS)?.uid() == geteuid().as_raw(),
        "the engine maps the sandbox's user to a different user on the host, so its files would not be yours; use \
         another --runtime"
    );
    let control = UnixStream::connect(Path::new(OUTWARD_SOCKETS).join(CONTROL_SOCKET));
    let mut control =
        BufReader::new(control.context("cannot reach Palisade on the host; is the container engine on this machine?")?);
    let mut line = String::new();
    control.read_line(&mut line)?;
    let config: InitConfig = serde_json::from_str(&line)?;
    config.expected_files.iter().try_for_each(ExpectedFile::check)?;
    for RawPath(point) in &config.mount_points {
        ensure!(
            point.canonicalize().is_ok_and(|real| real == *point),
            "the mount point {} is, or goes through, a symlink",
            display::path(point)
        );
    }
    let end_with_the_host = move || {
        let _ = io::copy(&mut control, &mut io::sink());
        process::exit(1)
    };
    with_signals_blocked(|| thread::Builder::new().spawn(end_with_the_host))?;
    // The command keeps the engine's limit, which the relays raise.
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let start_relays = || relay::start(config.routes).and_then(|()| transparent::start(proxy_socket()));
    with_signals_blocked(|| start_relays().map_err(|error| io::Error::other(format!("{error:#}"))))?;
    setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;

    if let Some((ws_row, ws_col)) = config.size {
        // There may be no terminal inside.
        let _ = tcsetwinsize(io::stdout(), Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 });
    }
    let (program, arguments) = config.command.split_first().context("there is no command")?;
    // An engine's own filter leaves more open: Podman's allows user namespaces, mounts, keyrings and vsock.
    seccomp::apply(UserNamespaces::Refuse)?;
    crate::sidecar::await_broker()?;
    let mut command = Command::new(program);
    HOSTS_PROXIES.iter().for_each(|name| _ = command.env_remove(name));
    command.args(arguments).envs(config.environment).current_dir(config.directory.0);
    match Process::new(command).spawn() {
        Ok(child) => {
            palisade_system::limits::raise_descriptors();
            reap_until(Pid::from_raw(child.id().cast_signed())).map(ExitCode::from)
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            operator.notify(format_args!(
                "the image has no {}; add it to image.packages or image.agents",
                program.display()
            ));
            Ok(ExitCode::from(127))
        }
        Err(error) => {
            operator.notify(format_args!("cannot run {}: {error}", program.display()));
            Ok(ExitCode::from(126))
        }
    }
}

/// Passes signals on, and gives the status that a shell would show for `command`.
fn reap_until(command: Pid) -> Result<u8> {
    let for_the_job = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT];
    let others = [Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGCHLD];
    let watched: SigSet = for_the_job.into_iter().chain(others).collect();
    watched.thread_block()?;
    let signals = SignalFd::new(&watched)?;
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(process, code) if process == command => return Ok(code as u8),
            WaitStatus::Signaled(process, signal, _) if process == command => return Ok(128 + signal as u8),
            WaitStatus::StillAlive => {}
            _ => continue,
        }
        let Some(received) = signals.read_signal()? else { continue };
        let signal = Signal::try_from(received.ssi_signo.cast_signed())?;
        // One from the terminal, or from a `kill 0` inside, has reached the command by itself.
        let is_from_engine = received.ssi_pid == 0 && received.ssi_code == libc::SI_USER;
        if is_from_engine {
            let _ = kill(if for_the_job.contains(&signal) { Pid::from_raw(0) } else { command }, signal);
        }
    }
}
