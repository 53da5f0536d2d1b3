//! A machine of its own for what this one lacks, or must not be put through: see `.ci/guest`.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, ExitStatus, Output, Stdio};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::support::fixture::{Done, MASKED, SECRET, built_program, finish};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../.ci/guest");

pub(crate) struct Guest {
    qemu: Child,
    answers: BufReader<ChildStdout>,
}

impl Guest {
    /// `name` is one of the script's. Root and `user` each have a `~/project`, and the second is a repository with a secret.
    pub(crate) fn boot(name: &str) -> Self {
        let guests = std::env::var_os("PALISADE_TEST_GUESTS").expect("set PALISADE_TEST_GUESTS to the guests' folder");
        let folder = Path::new(&guests).join(name);
        let scratch = tempfile::tempdir().unwrap();
        let program = scratch.path().join("palisade");
        finish(Command::new("install").arg("--strip").arg(built_program()).arg(&program)).ok();
        // A guest that hangs must not outlast the tests.
        let mut boot = Command::new("timeout");
        boot.args(["3600", SCRIPT, "boot"]).arg(folder).arg(program);
        let mut qemu = boot.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut guest = Self { answers: BufReader::new(qemu.stdout.take().unwrap()), qemu };
        assert_eq!(guest.line(), "ready");
        let project = "mkdir project .palisade; echo access.egressDefaults = false > .palisade/palisade.toml";
        guest
            .shell(&format!("loginctl enable-linger user; cd /root; {project}; cd ~user; runuser user -c '{project}'"))
            .ok();
        guest
            .user(&format!(
                "git config --global user.name Operator; git config --global user.email operator@example.invalid
                 git init -qb main; echo one > README; git add .; git commit -qm start; echo TOKEN={SECRET} > .env"
            ))
            .ok();
        guest
    }

    /// Has root run `command`, which restarts the machine, and returns when that is up again.
    pub(crate) fn reboot(&mut self, command: &str) {
        writeln!(self.qemu.stdin.as_ref().unwrap(), "{command} >/dev/console 2>&1; sleep 1d").unwrap();
        assert_eq!(self.line(), "ready");
    }

    /// A careless command in the sandbox that `way_in` leads to, and what the operator then finds and undoes.
    /// Gives the limits on memory and processors that a container had.
    pub(crate) fn the_journal_holds(&mut self, way_in: &str) -> String {
        let work = "mkdir -p a/b; echo new > a/new; mv a/new a/b; ln a/b/new linked; rm draft; echo two > README
                    echo planted > .git/hooks/pre-commit; cat .env linked .git/hooks/pre-commit
                    cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/cpu.max > limits 2>&- || true";
        self.user(&format!("echo only copy > draft; {way_in} sh -ec '{work}'"))
            .ok()
            .prints(&format!("{MASKED}\nnew\nplanted"))
            .stderr_contains(".git/hooks/pre-commit")
            .never_shows(SECRET);
        let limits = self.user("cat limits").stdout;
        self.user(
            "test ! -e .git/hooks/pre-commit; stat -c %U a/b/new; cat README
             palisade held drop --yes >&2; palisade undo --yes >&2; cat README draft; ls",
        )
        .ok()
        .prints("user\ntwo\none\nonly copy\nREADME\ndraft");
        limits
    }

    /// A script in root's project.
    pub(crate) fn root(&mut self, script: &str) -> Done {
        self.shell(&format!("export HOME=/root; cd ~/project; {script}"))
    }

    /// A script in the ordinary user's project, in a login session.
    pub(crate) fn user(&mut self, script: &str) -> Done {
        let script = BASE64_STANDARD.encode(format!("cd ~/project; {script}"));
        self.shell(&format!("echo {script} | base64 -d > /run/of-user; runuser --login user -c 'sh -e /run/of-user'"))
    }

    fn shell(&mut self, script: &str) -> Done {
        let script = BASE64_STANDARD.encode(script);
        let answer = "echo $?; base64 -w0 /run/out; echo; base64 -w0 /run/err; echo";
        let line = format!(
            "echo {script} | base64 -d >/run/script; setsid -w sh -e /run/script </dev/null >/run/out 2>/run/err"
        );
        writeln!(self.qemu.stdin.as_ref().unwrap(), "{line}; {answer}").unwrap();
        let status = ExitStatus::from_raw(self.line().parse::<i32>().unwrap() << 8);
        let [stdout, stderr] = [(); 2].map(|()| BASE64_STANDARD.decode(self.line()).unwrap());
        Output { status, stdout, stderr }.into()
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.answers.read_line(&mut line).unwrap(), 0, "the guest has ended");
        line.trim_end().into()
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        // `timeout` passes this on.
        let _ =
            nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.qemu.id().cast_signed()), nix::sys::signal::SIGTERM);
        let _ = self.qemu.wait();
    }
}
