//! A scratch home, a running proxy and small origins.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

pub(crate) const PALISADE: &str = env!("CARGO_BIN_EXE_palisade");
/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

#[track_caller]
pub(crate) fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_millis(10));
    }
}

/// What a command printed, if it succeeded.
#[track_caller]
pub(crate) fn succeeds(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stdout = String::from_utf8(stdout).unwrap();
    assert!(status.success(), "{command:?}: {status}\n{stdout}{}", String::from_utf8_lossy(&stderr));
    stdout
}

/// What a command complained of, if it exited with 1.
#[track_caller]
pub(crate) fn fails(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{command:?}: {output:?}");
    String::from_utf8(output.stderr).unwrap()
}

pub(crate) struct Home(TempDir);

impl Home {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// It runs in this home with no other variable, so it finds no real package manager.
    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", self.0.path()).env("PATH", self.path("bin")).current_dir(self.0.path());
        command
    }

    /// `palisade proxy`, with arguments that are split at spaces.
    pub(crate) fn proxy(&self, arguments: &str) -> Command {
        let mut command = self.command(PALISADE);
        command.arg("proxy").args(arguments.split_whitespace());
        command
    }

    /// `a.test` and `b.test` are at 127.0.0.1, which is exempt.
    pub(crate) fn serve(&self, flags: &str) -> Served<'_> {
        self.start(self.proxy(&format!("{SERVE} {flags}")))
    }

    pub(crate) fn start(&self, mut command: Command) -> Served<'_> {
        let child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(File::create(self.path("said")).unwrap())
            .spawn()
            .unwrap();
        let mut served = Served { home: self, child, address: String::new() };
        served.address = eventually(|| {
            let said = self.read("said");
            assert!(served.child.try_wait().unwrap().is_none(), "{said}");
            Some(said.split_once("listening on 127.")?.1.split_once('\n')?.0.to_owned())
        });
        served.address.insert_str(0, "127.");
        served
    }
}

pub(crate) const SERVE: &str = "serve --listen 127.0.0.1:0 --admin ./admin --allow-address 127.0.0.1 \
    --resolve a.test=127.0.0.1 --resolve b.test=127.0.0.1";

pub(crate) struct Served<'a> {
    home: &'a Home,
    pub(crate) child: Child,
    pub(crate) address: String,
}

impl Served<'_> {
    pub(crate) fn dial(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    /// The status of a CONNECT, and the connection.
    pub(crate) fn connect(&self, authority: &str) -> (u16, TcpStream) {
        let mut stream = self.dial();
        stream.write_all(format!("CONNECT {authority} HTTP/1.1\r\n\r\n").as_bytes()).unwrap();
        (read_head(&mut stream).unwrap()[9..12].parse().unwrap(), stream)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
    }

    #[track_caller]
    pub(crate) fn says(&self, text: &str) {
        eventually(|| self.home.read("said").contains(text).then_some(()));
    }

    pub(crate) fn exit(&mut self) -> ExitStatus {
        eventually(|| self.child.try_wait().unwrap())
    }
}

impl Drop for Served<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) fn read_head(stream: &mut impl Read) -> io::Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte)?;
        head.extend(byte);
    }
    Ok(String::from_utf8_lossy(&head).into_owned())
}

/// Serves each connection on a thread, and gives the port.
pub(crate) fn origin(serve: impl Fn(TcpStream) -> io::Result<()> + Clone + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(stream));
        }
    });
    port
}

/// An echo server, under its two names.
pub(crate) fn echo() -> [String; 2] {
    let port = origin(|stream| io::copy(&mut &stream, &mut &stream).map(drop));
    ["a.test", "b.test"].map(|name| format!("{name}:{port}"))
}

pub(crate) fn echoes(mut tunnel: &TcpStream) -> bool {
    let mut answer = [0; 4];
    tunnel.write_all(b"ping").and_then(|()| tunnel.read_exact(&mut answer)).is_ok() && answer == *b"ping"
}
