//! Compose speaks Docker's API, so for as long as it runs, Podman serves that on a socket of our own.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use palisade_process::Process;
use tempfile::TempDir;

use super::Engine;

const SOCKET: &str = "api.sock";
const PING_EVERY: Duration = Duration::from_secs(2);

pub(super) struct PodmanService {
    process: Child,
    folder: TempDir,
    /// Dropping it ends the pings.
    _keep_alive: Sender<()>,
}

impl PodmanService {
    pub(super) fn start(engine: Engine) -> Result<Self> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("palisade-").permissions(private).tempdir_in("/tmp")?;
        let socket = folder.path().join(SOCKET);
        let mut command = engine.command()?;
        // It ends by itself when we no longer ping it, so also if we are killed.
        command.args([
            "system",
            "service",
            &format!("--time={}", 5 * PING_EVERY.as_secs()),
            &format!("unix://{}", socket.display()),
        ]);
        if engine.is_rootless_podman() {
            // So that the operator's files are the sandbox user's. Compose 1.29 refuses to ask for that itself.
            command.env("PODMAN_USERNS", "keep-id");
        }
        let quiet = command.current_dir("/").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let ((_keep_alive, dropped), pinged) = (mpsc::channel(), socket.clone());
        thread::Builder::new().spawn(move || {
            while dropped.recv_timeout(PING_EVERY) == Err(RecvTimeoutError::Timeout) {
                let _ = UnixStream::connect(&pinged).and_then(|mut stream| {
                    stream.write_all(b"GET /_ping HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_end(&mut Vec::new()))
                });
            }
        })?;
        let mut service =
            Self { process: Process::new(quiet).spawn().context("cannot run podman")?, folder, _keep_alive };
        for _ in 0..3000 {
            if UnixStream::connect(&socket).is_ok() {
                return Ok(service);
            } else if service.process.try_wait()?.is_some() {
                break;
            }
            thread::sleep(Duration::from_millis(10));
        }
        bail!("Podman's API did not start; see what `podman system service` says")
    }

    pub(super) fn address(&self) -> String {
        format!("unix://{}", self.folder.path().join(SOCKET).display())
    }
}

impl Drop for PodmanService {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            let _ = kill(Pid::from_raw(self.process.id().cast_signed()), Signal::SIGTERM);
            let _ = self.process.wait();
        }
    }
}
