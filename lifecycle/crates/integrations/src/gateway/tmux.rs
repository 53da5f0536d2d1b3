//! One tmux session.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use palisade_agents::catalog::Prefix;
use palisade_process::{Output, Process};
use palisade_secrets::{holds_secret, is_secret_variable};
use palisade_system::display::quoted;
use palisade_system::host::Host;

/// The hidden verb under `gateway`.
pub const SUPERVISE_VERB: &str = "supervise";

pub(super) struct TmuxSession {
    program: PathBuf,
    name: String,
}

fn run(tmux: &mut Command) -> Result<()> {
    Process::new(tmux).timeout_secs(30).capture().and_then(Output::success).map(drop).context("tmux failed")
}

impl TmuxSession {
    pub(super) fn named(host: &Host, name: String) -> Result<Self> {
        let program = Prefix::at(host.home.join(".local")).search_path().find("tmux");
        Ok(Self {
            program: program.context("a gateway runs in tmux; install it, as with: apt-get install tmux")?,
            name,
        })
    }

    pub(super) fn program(&self) -> &Path {
        &self.program
    }

    /// A server that this starts hands its environment to every later session, so that holds no secret.
    fn tmux(&self) -> Command {
        let mut tmux = Command::new(&self.program);
        for (name, value) in std::env::vars_os() {
            if is_secret_variable(&name.to_string_lossy()) || holds_secret(&value.to_string_lossy()) {
                tmux.env_remove(name);
            }
        }
        tmux
    }

    /// Without the `=`, tmux takes any session whose name starts with ours.
    fn target(&self) -> String {
        format!("={}:", self.name)
    }

    pub(super) fn exists(&self) -> bool {
        run(self.tmux().args(["has-session", "-t", &self.target()])).is_ok()
    }

    pub(super) fn create(&self, launch_file: &Path) -> Result<()> {
        let program = std::env::current_exe().context("cannot find this program's file")?;
        let mut tmux = self.tmux();
        // Given as several words, the command goes through no shell.
        tmux.args(["new-session", "-d", "-s", &self.name, "-x", "200", "-y", "50"]).current_dir("/");
        run(tmux.arg(program).args(["gateway", SUPERVISE_VERB]).arg(launch_file))
    }

    pub(super) fn kill(&self) -> Result<()> {
        run(self.tmux().args(["kill-session", "-t", &self.target()])).or_else(|error| {
            // It may have ended by itself meanwhile.
            if self.exists() { Err(error) } else { Ok(()) }
        })
    }

    pub(super) fn attach(&self) -> Result<()> {
        let verb = if std::env::var_os("TMUX").is_some() { "switch-client" } else { "attach-session" };
        Err(Process::new(self.tmux().args([verb, "-t", &self.target()])).exec()).context("cannot run tmux")
    }

    pub(super) fn type_line(&self, line: &str) -> Result<()> {
        run(self.tmux().args(["send-keys", "-t", &self.target(), "-l", line]))?;
        run(self.tmux().args(["send-keys", "-t", &self.target(), "Enter"]))
    }
}

/// From inside a pane: copies what it shows to `log`, and has it close with its program whatever the user's options.
pub(super) fn set_up_pane(program: &Path, log: &Path) -> Result<()> {
    let pane = std::env::var("TMUX_PANE").context("this runs inside tmux only")?;
    // Tmux fills in formats and times there.
    let copy = format!("exec cat >> {}", quoted(&log.to_string_lossy())).replace('#', "##").replace('%', "%%");
    run(Command::new(program).args(["set-option", "-w", "-t", &pane, "remain-on-exit", "off"]))?;
    run(Command::new(program).args(["pipe-pane", "-t", &pane, &copy]))
}
