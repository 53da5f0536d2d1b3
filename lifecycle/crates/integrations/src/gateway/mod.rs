//! Keeps an agent's chat bridge alive in a tmux session, under a supervisor that is this program.

mod backend;
mod launch;
mod records;
pub mod supervisor;
mod tmux;

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use palisade_system::host::Host;
use palisade_system::{disk, display};

pub use self::backend::Backend;
use self::records::Records;
pub use self::records::{Condition, Health};
pub use self::tmux::SUPERVISE_VERB;
use self::tmux::Session;

const TICK: Duration = Duration::from_millis(50);
const TIMEOUT: Duration = Duration::from_secs(20);

pub struct Gateway<'a> {
    host: &'a Host,
    backend: Backend,
    records: Records,
}

fn within_patience(mut is_done: impl FnMut() -> Result<bool>) -> Result<bool> {
    let start = Instant::now();
    while !is_done()? {
        if start.elapsed() > TIMEOUT {
            return Ok(false);
        }
        std::thread::sleep(TICK);
    }
    Ok(true)
}

impl<'a> Gateway<'a> {
    pub fn new(host: &'a Host, backend: Backend) -> Self {
        Self { host, backend, records: Records::of(host, backend) }
    }

    fn session(&self) -> Result<Session> {
        Session::named(self.host, self.backend.session())
    }

    /// Without tmux nothing can be running.
    pub fn condition(&self) -> Condition {
        self.records.condition(self.session().is_ok_and(|session| session.exists()))
    }

    /// Tells whether it had to. With `afresh`, one that runs is stopped, but not before the next is ready to start.
    pub fn start(&self, afresh: bool) -> Result<bool> {
        let (session, _lock) = (self.session()?, self.records.take_turn()?);
        if session.exists() && !afresh {
            return Ok(false);
        }
        let launch = launch::prepare(self.host, self.backend, &self.records)?;
        self.end(&session)?;
        // No argument and no tmux server gets a token. The supervisor deletes this file once it has read it.
        let handover = self.records.file("launch");
        disk::write_json(&handover, &launch)?;
        tracing::debug!("starting {} in the tmux session {}", launch.program.display(), self.backend.session());
        let logged = self.records.log_size();
        let outcome = session.create(&handover).and_then(|()| {
            let has_settled =
                || Ok(self.records.heartbeat().is_some() || self.records.has_failed() || !session.exists());
            within_patience(has_settled)
        });
        let _ = std::fs::remove_file(&handover);
        if outcome? && self.records.heartbeat().is_some() {
            return Ok(true);
        }
        self.end(&session)?;
        let (backend, log) = (self.backend, display::path(&self.records.file("log")));
        bail!(
            "the {backend} bridge did not stay up; its log is {log}\n{}",
            launch.redact(self.records.last_words(logged))
        )
    }

    /// Tells whether it was running.
    pub fn stop(&self) -> Result<bool> {
        let Ok(session) = self.session() else { return Ok(false) };
        let _lock = self.records.take_turn()?;
        self.end(&session)
    }

    fn end(&self, session: &Session) -> Result<bool> {
        let was_running = session.exists();
        if was_running {
            session.kill()?;
        }
        let has_ended = within_patience(|| Ok(self.records.claim()?.is_some()))?;
        ensure!(has_ended, "a supervisor of {} runs under another tmux server; stop it there", self.backend);
        self.records.clear();
        Ok(was_running)
    }

    /// Comes back only with an error.
    pub fn attach(&self) -> Result<()> {
        self.session()?.attach()
    }

    pub fn type_line(&self, line: &str) -> Result<()> {
        self.session()?.type_line(line)
    }
}
