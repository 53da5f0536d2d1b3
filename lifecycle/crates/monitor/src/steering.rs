//! Stops, pauses and times out a running sandbox.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use palisade_sandbox::runtime::Running;

use crate::control::State;
use crate::event::What;
use crate::record::Cause;
use crate::recorder::Recorder;

/// From asking the command to end, to killing everything.
const GRACE: Duration = Duration::from_secs(10);

pub(crate) struct Steering {
    recorder: Recorder,
    sandbox: Option<Arc<dyn Running>>,
    is_paused: bool,
    timeout: Option<Duration>,
    /// Of the command.
    started: Instant,
    stopping: Option<(Cause, Instant)>,
}

impl Steering {
    pub(crate) fn new(recorder: Recorder, timeout: Option<Duration>) -> Self {
        Self { recorder, sandbox: None, is_paused: false, timeout, started: Instant::now(), stopping: None }
    }

    pub(crate) fn started(&mut self, sandbox: Arc<dyn Running>) {
        (self.is_paused, self.sandbox, self.started) = (sandbox.was_found_paused(), Some(sandbox), Instant::now());
    }

    pub(crate) fn has_started(&self) -> bool {
        self.sandbox.is_some()
    }

    pub(crate) fn sandbox(&self) -> Result<Arc<dyn Running>> {
        self.sandbox.clone().context("the sandbox is still starting; try again in a moment")
    }

    pub(crate) fn state(&self) -> State {
        match self {
            Self { sandbox: None, .. } => State::Starting,
            Self { stopping: Some(_), .. } => State::Stopping,
            Self { is_paused: true, .. } => State::Paused,
            _ => State::Running,
        }
    }

    pub(crate) fn cause(&self) -> Option<Cause> {
        self.stopping.map(|(cause, _)| cause)
    }

    pub(crate) fn set_paused(&mut self, is_paused: bool) -> Result<()> {
        if self.is_paused != is_paused {
            self.sandbox()?.set_paused(is_paused)?;
            self.is_paused = is_paused;
            self.recorder.add(What::Note(if is_paused { "paused" } else { "resumed" }.into()));
        }
        Ok(())
    }

    pub(crate) fn stop(&mut self, cause: Cause) -> Result<()> {
        let sandbox = self.sandbox()?;
        if self.stopping.is_none() {
            self.stopping = Some((cause, Instant::now()));
            let why = if cause == Cause::TimedOut { "its time is up" } else { "the operator has stopped it" };
            self.recorder.add(What::Note(why.into()));
            // If either fails, it has just ended, or is killed later.
            let _ = (self.set_paused(false), sandbox.stop(false));
        }
        Ok(())
    }

    pub(crate) fn tick(&mut self) {
        if self.timeout.is_some_and(|timeout| self.started.elapsed() >= timeout) {
            let _ = self.stop(Cause::TimedOut);
        }
        if self.stopping.is_some_and(|(_, since)| since.elapsed() >= GRACE) {
            let _ = self.sandbox().and_then(|sandbox| sandbox.stop(true));
        }
    }
}
