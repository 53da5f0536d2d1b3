//! A scratch home with a git project in it, owned by the user that a test runs as.

use std::cell::Cell;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

pub(crate) const SECRET: &str = "made-up-secret-value";
/// The project's `.env`, as a sandbox finds it.
pub(crate) const MASKED: &str = "TOKEN=placeholderAAAAAAAAA";
pub(crate) const ORDINARY_USER: u32 = 4321;

pub(crate) struct Fixture {
    scratch: tempfile::TempDir,
    pub(crate) home: PathBuf,
    pub(crate) project: PathBuf,
    /// It may be a link to the built program, so a test that changes it needs [`copy_program`] first.
    pub(crate) binary: PathBuf,
    /// Who to become, if not the user that started the tests.
    user: Option<u32>,
    has_broker: AtomicBool,
}

pub(crate) fn built_program() -> PathBuf {
    std::env::var_os("PALISADE_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_palisade").into()).into()
}

/// By another process: a file that we hold open for writing while a sibling test forks cannot be run.
pub(crate) fn copy_program(to: &Path) {
    let _ = fs::remove_file(to);
    assert!(Command::new("install").arg(built_program()).arg(to).status().unwrap().success());
}

/// Runs `test` as the current user, and if that is root, as an ordinary user too.
pub(crate) fn as_each_user(test: impl Fn(&Fixture)) {
    test(&Fixture::new(None));
    if nix::unistd::geteuid().is_root() {
        test(&Fixture::new(Some(ORDINARY_USER)));
    }
}

impl Fixture {
    pub(crate) fn new(user: Option<u32>) -> Self {
        let scratch = tempfile::Builder::new().prefix("palisade-test-").tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        fs::set_permissions(&top, PermissionsExt::from_mode(0o755)).unwrap();
        std::os::unix::fs::chown(&top, user, user).unwrap();
        let (home, binary) = (top.join("home"), top.join("bin/palisade"));
        // Hundreds of copies would keep the disk busy.
        let is_for_all = built_program().metadata().unwrap().permissions().mode() & 0o777 == 0o755;
        fs::create_dir(top.join("bin")).unwrap();
        fs::set_permissions(top.join("bin"), PermissionsExt::from_mode(0o755)).unwrap();
        if !is_for_all || fs::hard_link(built_program().canonicalize().unwrap(), &binary).is_err() {
            copy_program(&binary);
        }
        let fixture = Self { scratch, project: home.join("project"), home, binary, user, has_broker: true.into() };
        // Without the default hosts, no package manager or registry is ever asked anything.
        let script = format!(
            "mkdir -p ~/project ~/.palisade ~/.ssh && cd ~/project
             echo 'access.egressDefaults = false' > ~/.palisade/palisade.toml
             echo {SECRET} > ~/.ssh/id_ed25519
             git config --global user.name Operator && git config --global user.email operator@example.invalid
             git init -qb main && echo one > README && echo .env > .gitignore && git add . && git commit -qm start
             echo TOKEN={SECRET} > .env"
        );
        finish(fixture.command("sh").current_dir(&top).args(["-ec", &script])).ok();
        fixture
    }

    pub(crate) fn top(&self) -> &Path {
        self.home.parent().unwrap_or(self.scratch.path())
    }

    /// `program` in the project, with nothing of the real environment.
    pub(crate) fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        let path = format!("{}/bin:/usr/local/bin:/usr/bin:/bin", self.top().display());
        command.env_clear().env("HOME", &self.home).env("PATH", path).env("LANG", "C.UTF-8");
        command.current_dir(&self.project).stdin(Stdio::null());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// From now on a sandbox starts under a seccomp listener of someone else's, as it can under WSL2's init.
    pub(crate) fn under_a_listener(&self) -> &Self {
        self.has_broker.store(false, Ordering::Relaxed);
        self
    }

    /// The same, for an operator who has accepted that.
    pub(crate) fn without_broker(&self) -> &Self {
        self.host("palisade config set journal.required false").ok();
        self.under_a_listener()
    }

    pub(crate) fn palisade(&self, arguments: &[&str]) -> Command {
        let has_broker = self.has_broker.load(Ordering::Relaxed);
        let mut command = self.command(if has_broker { &self.binary } else { Path::new("perl") });
        if !has_broker {
            let (prctl, seccomp, fcntl) = (libc::SYS_prctl, libc::SYS_seccomp, libc::SYS_fcntl);
            let listen = format!(
                "syscall({prctl}, 38, 1, 0, 0, 0); $allow = pack 'SCCL', 6, 0, 0, 0x7fff0000; $all = pack 'S x6 P', 1, $allow;
                 syscall({fcntl}, syscall({seccomp}, 1, 8, $all), 2, 0) == 0 or die; exec @ARGV"
            );
            command.args(["-e", &listen]).arg(&self.binary);
        }
        command.args(arguments);
        command
    }

    /// A script on the host.
    pub(crate) fn host(&self, script: &str) -> Done {
        finish(self.command("sh").args(["-ec", script]))
    }

    pub(crate) fn sandbox(&self, flags: &[&str], script: &str) -> Command {
        self.palisade(&[&["run"], flags, &["--", "sh", "-ec", script]].concat())
    }

    /// A script in a sandbox.
    pub(crate) fn run(&self, flags: &[&str], script: &str) -> Done {
        finish(&mut self.sandbox(flags, script))
    }

    /// Starts a script in a sandbox, and waits for its first line. It can `read` to wait for its input to close.
    pub(crate) fn start(&self, flags: &[&str], script: &str) -> Child {
        let mut command = self.sandbox(flags, script);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "{:?}", child.wait_with_output());
        child
    }
}

#[derive(Debug)]
pub(crate) struct Done {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    /// Whether a check has shown that the command got as far as it should.
    is_checked: Cell<bool>,
}

pub(crate) fn finish(command: &mut Command) -> Done {
    command.output().unwrap().into()
}

impl From<std::process::Output> for Done {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status,
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
            is_checked: Cell::new(false),
        }
    }
}

impl Done {
    #[track_caller]
    pub(crate) fn stdout_contains(&self, expected: &str) -> &Self {
        assert!(self.stdout.contains(expected), "no {expected:?} in {self:#?}");
        self.checked()
    }

    #[track_caller]
    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:#?}"))
    }

    #[track_caller]
    pub(crate) fn ok(&self) -> &Self {
        assert!(self.status.success(), "{self:#?}");
        self.checked()
    }

    #[track_caller]
    pub(crate) fn fails(&self) -> &Self {
        assert!(!self.status.success(), "{self:#?}");
        self.checked()
    }

    #[track_caller]
    pub(crate) fn prints(&self, expected: &str) -> &Self {
        assert_eq!(self.stdout.trim_end(), expected, "{self:#?}");
        self.checked()
    }

    #[track_caller]
    pub(crate) fn stderr_contains(&self, expected: &str) -> &Self {
        assert!(self.stderr.contains(expected), "no {expected:?} in {self:#?}");
        self.checked()
    }

    fn checked(&self) -> &Self {
        self.is_checked.set(true);
        self
    }

    /// A command that fails early shows nothing, so another check has to come first.
    #[track_caller]
    pub(crate) fn never_shows(&self, text: &str) -> &Self {
        assert!(self.is_checked.get(), "check its status or its output first");
        assert!(!self.stdout.contains(text) && !self.stderr.contains(text), "{text:?} in {self:#?}");
        self.checked()
    }
}

/// A web server on a loopback address that answers with what `page` gives for the path, or else 404. Gives its port.
pub(crate) fn serve(address: &str, page: impl Fn(&str) -> Option<Vec<u8>> + Send + 'static) -> u16 {
    let listener = TcpListener::bind((address, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
            let (status, body) = page(path).map_or((404, Vec::new()), |body| (200, body));
            let kind = if path.ends_with('/') { "text/html" } else { "application/octet-stream" };
            let length = body.len();
            let head = format!(
                "HTTP/1.1 {status} X\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
            );
            let _ = client.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    port
}

/// A port of 127.0.0.1 that nothing listens on. It lies below those that the kernel hands out to other tests.
pub(crate) fn free_port() -> u16 {
    static NEXT: std::sync::atomic::AtomicU16 = std::sync::atomic::AtomicU16::new(0);
    let next = || 20_000 + (std::process::id() % 100) as u16 * 100 + NEXT.fetch_add(1, Ordering::Relaxed);
    // It does not listen, or a child that another test has just forked could hold the port for a moment.
    let is_free = |port: &u16| {
        let probe = tokio::net::TcpSocket::new_v4().unwrap();
        probe.set_reuseaddr(true).and_then(|()| probe.bind(([127, 0, 0, 1], *port).into())).is_ok()
    };
    std::iter::repeat_with(next).find(is_free).unwrap()
}

impl Fixture {
    /// Puts a shell script first on the PATH.
    pub(crate) fn stand_in(&self, name: &str, script: &str) {
        fs::write(self.top().join("script"), format!("#!/bin/sh\n{script}\n")).unwrap();
        // By another process, since a file that this one has had open for writing may not be runnable yet.
        self.host(&format!("install ~/../script ~/../bin/{name}")).ok();
    }

    /// `path` starts at the home.
    #[track_caller]
    pub(crate) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.home.join(path)).unwrap()
    }
}
