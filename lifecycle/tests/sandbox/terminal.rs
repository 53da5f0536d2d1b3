//! On a real terminal, under a real shell, a run behaves like the command itself.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::fixture::{Fixture, as_each_user};

pub(crate) struct Terminal {
    keyboard: File,
    unread: String,
    shell: Child,
}

impl Terminal {
    pub(crate) fn open(fixture: &Fixture) -> Self {
        Self::with(fixture.command("setsid"))
    }

    /// `shell` is a command for `setsid`, with the user and the environment that the terminal is to have.
    pub(crate) fn with(mut shell: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(openpt(flags).unwrap());
        unlockpt(&keyboard).unwrap();
        let screen = || ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        // Tests that were started in the background would pass on an ignored SIGINT.
        shell.args(["--ctty", "env", "--default-signal", "bash", "--norc", "--noediting"]);
        shell.env("PS1", "host> ").env("SHELL", "/bin/bash");
        let shell = shell.stdin(screen()).stdout(screen()).stderr(screen()).spawn().unwrap();
        let mut terminal = Self { keyboard, unread: String::new(), shell };
        terminal.resize(24, 80).see("host> ");
        terminal
    }

    pub(crate) fn send(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    fn resize(&mut self, rows: u16, columns: u16) -> &mut Self {
        tcsetwinsize(&self.keyboard, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        self
    }

    /// Reads up to and including `text`.
    #[track_caller]
    pub(crate) fn see(&mut self, text: &str) -> &mut Self {
        while !self.unread.contains(text) {
            let patience = Timespec { tv_sec: 60, tv_nsec: 0 };
            let ready = poll(&mut [PollFd::new(&self.keyboard, PollFlags::IN)], Some(&patience)).unwrap();
            assert!(ready > 0, "no {text:?} in {:?}", self.unread);
            let mut bytes = [0; 4096];
            let count = self.keyboard.read(&mut bytes).unwrap();
            self.unread.push_str(&String::from_utf8_lossy(&bytes[..count]));
        }
        self.unread = self.unread.split_once(text).unwrap().1.to_owned();
        self
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

#[test]
fn resize_ctrl_z_and_ctrl_c_reach_the_command() {
    as_each_user(|it| {
        // What follows the resize has no time limit, which could run out while it is stopped.
        let script = r#"trap 'resized=1' WINCH; tty; until [ "$resized" ] || [ ! -t 0 ]; do sleep 0.1; done
                        stty size; exec sed -u 's/^/got /'"#;
        std::fs::write(it.project.join("loop"), script).unwrap();
        let mut terminal = Terminal::open(it);
        terminal.send("palisade run -- bash loop\n").see("/dev/console");
        terminal.resize(50, 132).see("50 132").send("there\n").see("got there");
        terminal.send("\x1a").see("Stopped").see("host> ").send("echo $((6 * 7))\n").see("42");
        terminal.send("fg\n").see("bash loop").send("back\n").see("got back");
        terminal.send("\x03").see("host> ").send("echo status $?\n").see("status 130");
    });
}

#[test]
fn a_shell_inside_has_job_control_and_gives_the_terminal_back() {
    as_each_user(|it| {
        let mut terminal = Terminal::open(it);
        terminal
            .send("sh -c 'palisade run; echo \"left with $?\"; read line; echo \"then $line\"'\n")
            .see("(palisade) ");
        terminal.send("sh -c 'echo $((6 * 7)); read line; echo got $line'\n").see("42").send("\x1a").see("Stopped");
        terminal.send("fg\n").see("read line").send("back\n").see("got back");
        terminal.send("exit 3\n").see("left with 3").send("more\n").see("then more");
    });
}

#[test]
fn in_a_pipeline_the_terminal_is_lent_on_demand() {
    as_each_user(|it| {
        let mut terminal = Terminal::open(it);
        terminal
            .send("palisade run -- sh -c 'echo $((6 * 7)); exec sleep 100' | cat\n")
            .see("42")
            .send("\x03")
            .see("host> ");
        terminal
            .send("palisade run -- sh -c 'read line; echo $line' | tr a-z A-Z\n")
            .see("masked")
            .send("answer\n")
            .see("ANSWER");
    });
}

#[test]
fn a_project_that_loosens_is_asked_about() {
    as_each_user(|it| {
        it.host("echo 'access.expose = [\".env\"]' > palisade.toml").ok();
        let mut terminal = Terminal::open(it);
        terminal
            .send("palisade run -- cat .env\n")
            .see("access.expose = [\".env\"]")
            .see("[y/N]")
            .send("\n")
            .see("not started");
        terminal.send("palisade run -- cat .env\n").see("[y/N]").send("y\n").see("TOKEN=");
    });
}

#[test]
fn a_remote_machine_cannot_drive_the_terminal() {
    let it = Fixture::new(None);
    it.host(
        r#"mkdir ~/adapters; cd ~/adapters; for verb in preflight create destroy list; do echo "lab_$verb() { :; }"; done > lab.sh
           printf '%s\n' 'lab_exec() { printf "out\033[2J"; printf "err\033[2J\n" >&2; }' >> lab.sh"#,
    )
    .ok();
    let remote = "REMOTE_SANDBOX_ADAPTERS=~/adapters palisade remote";
    it.host(&format!("{remote} create lab --label job --yes")).ok();
    it.host(&format!("{remote} exec job -- true")).ok().prints("out\x1b[2J");
    Terminal::open(&it).send(&format!("{remote} exec job -- true\n")).see("err\\u{1b}[2J").see("out\\u{1b}[2J");
}
