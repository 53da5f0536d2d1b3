//! Providers on loopback. Their machines are folders, in which commands really run.

mod boat;
mod e2b;
pub(crate) mod server;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use self::server::{Reply, Request, Server};
use crate::remote::support::{Home, write_program};

pub(crate) const KEY: &str = "e2b_0123456789abcdef0123456789abcdef01234567";
pub(crate) const PORT_TOKEN: &str = "port-token";
pub(crate) const CLOUDS: [&str; 3] = ["e2b", "boat", "box"];
/// So that any list of three has a second page.
const PAGE: usize = 2;

/// Programs for a machine's PATH that record their call and change nothing. The daemon is up while its file is there.
pub(crate) fn install_tools(tools: &Path) {
    for (name, then) in [
        ("npm", "exit 0"),
        ("sudo", "exit 1"),
        ("systemctl", "exit 1"),
        ("docker", "exit 1"),
        ("agentproto", "[ -e ~/broken ] || touch ~/daemon"),
    ] {
        write_program(
            &tools.join(name),
            &format!(r#"printf '%s\n' "{name} $(printf '[%s]' "$@")" >> ~/calls; {then}"#),
        );
    }
}

/// Ends what a test's machines left running, which is known by its home.
pub(crate) fn end_processes_in(top: &Path) {
    let mark = format!("HOME={}/", top.display());
    for process in fs::read_dir("/proc").unwrap().flatten() {
        let environment = fs::read(process.path().join("environ")).unwrap_or_default();
        if environment.split(|byte| *byte == 0).any(|variable| variable.starts_with(mark.as_bytes()))
            && let Ok(id) = process.file_name().to_string_lossy().parse()
        {
            let _ = kill(Pid::from_raw(id), Signal::SIGKILL);
        }
    }
}

#[derive(Clone)]
pub(crate) struct Machine {
    pub(crate) id: String,
    pub(crate) home: PathBuf,
    pub(crate) is_paused: bool,
    /// What it was created with, and what has been changed since.
    pub(crate) settings: Value,
    idempotency_key: String,
    /// How many more looks find it starting.
    starting: u8,
}

impl Machine {
    fn run(&self, script: &str) -> Output {
        let tools = self.home.with_file_name("tools");
        let mut command = Command::new("/bin/bash");
        command.args(["-c", script]).env_clear().env("HOME", &self.home).env("TMUX_TMPDIR", &self.home);
        command.env("PATH", format!("{}:/usr/bin:/bin", tools.display())).current_dir(&self.home);
        command.stdin(Stdio::null()).output().unwrap()
    }

    fn write(&self, path: &str, content: &[u8]) {
        assert!(self.home.join(path).starts_with(&self.home), "{path}");
        fs::write(self.home.join(path), content).unwrap();
    }

    /// What the provider's edge answers for a published port.
    fn edge(&self, request: &Request, is_admitted: bool) -> Reply {
        match () {
            () if !is_admitted && !self.home.join("leaky").exists() => Reply::empty(403),
            () if request.url.path() == "/" || self.home.join("daemon").exists() => Reply::empty(200),
            () => Reply::busy(502),
        }
    }
}

struct Fleet {
    top: PathBuf,
    machines: Vec<Machine>,
    made: usize,
}

impl Fleet {
    fn create(&mut self, settings: Value, idempotency_key: &str) -> Machine {
        let repeated =
            self.machines.iter().find(|it| !idempotency_key.is_empty() && it.idempotency_key == idempotency_key);
        if let Some(machine) = repeated {
            return machine.clone();
        }
        let id = format!("bx_aaaaaa{}{}", self.made / 8 + 2, self.made % 8 + 2);
        let home = self.top.join(&id);
        fs::create_dir(&home).unwrap();
        self.made += 1;
        self.machines.push(Machine {
            id,
            home,
            is_paused: false,
            settings,
            idempotency_key: idempotency_key.into(),
            starting: 1,
        });
        self.machines.last().unwrap().clone()
    }

    fn find(&mut self, id: &str) -> Option<&mut Machine> {
        self.machines.iter_mut().find(|machine| machine.id == id)
    }

    fn remove(&mut self, id: &str) {
        self.machines.retain(|machine| machine.id != id);
    }

    fn page(&self, cursor: Option<String>) -> (&[Machine], Option<String>) {
        let start = cursor.map_or(0, |cursor| cursor.strip_prefix("at+").unwrap().parse().unwrap());
        let end = self.machines.len().min(start + PAGE);
        (&self.machines[start..end], (end < self.machines.len()).then(|| format!("at+{end}")))
    }
}

pub(crate) struct Cloud {
    pub(crate) server: Server,
    fleet: Arc<Mutex<Fleet>>,
}

impl Cloud {
    /// The key is given only together with the URLs that lead here.
    pub(crate) fn start(name: &'static str, home: &mut Home) -> Self {
        let top = home.path(name);
        install_tools(&top.join("tools"));
        let fleet = Arc::new(Mutex::new(Fleet { top, machines: Vec::new(), made: 0 }));
        let shared = Arc::clone(&fleet);
        let server = Server::start(move |request| match name {
            "e2b" => e2b::handle(&mut shared.lock().unwrap(), request),
            _ => boat::handle(name, &mut shared.lock().unwrap(), request),
        });
        let prefix = name.to_uppercase();
        match name {
            "e2b" => home.set("E2B_API_URL", &server.url).set("E2B_SANDBOX_URL", &server.url),
            _ => home.set(&format!("{prefix}_API_BASE_URL"), format!("{}/api/v1", server.url)),
        };
        home.set(&format!("{prefix}_API_KEY"), KEY);
        Self { server, fleet }
    }

    fn fleet(&self) -> MutexGuard<'_, Fleet> {
        self.fleet.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    pub(crate) fn machines(&self) -> Vec<Machine> {
        self.fleet().machines.clone()
    }

    /// One that somebody else made.
    pub(crate) fn add(&self, settings: Value, is_paused: bool) -> Machine {
        let mut fleet = self.fleet();
        let id = fleet.create(settings, "").id;
        let machine = fleet.find(&id).unwrap();
        (machine.is_paused, machine.starting) = (is_paused, 0);
        machine.clone()
    }
}

impl Drop for Cloud {
    fn drop(&mut self) {
        end_processes_in(&self.fleet().top);
    }
}
