//! The access log. Connections append to a bounded buffer and a thread writes it out, so they never wait for a disk.

mod format;
pub(crate) mod line;
mod sink;

use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;
use std::{io, thread};

pub use self::format::LogFormat;
use self::line::Line;
use self::sink::Sink;
use crate::lock::lock;

/// Lines that arrive while this much is waiting are dropped, and counted.
const MAX_WAITING: usize = 2 * 1024 * 1024;
/// The pause after a write, in which the next lines gather.
const BATCH_DELAY: Duration = Duration::from_millis(20);

/// An open access log.
pub struct AccessLog {
    format: LogFormat,
    queue: Arc<Queue>,
}

#[derive(Default)]
struct Queue {
    state: Mutex<Waiting>,
    changed: Condvar,
}

#[derive(Default)]
struct Waiting {
    lines: Vec<u8>,
    dropped: u64,
    rotate_at: Option<u64>,
    /// The writer has lines in hand.
    writing: bool,
    /// The writer waits to be told of the next line.
    asleep: bool,
    reopen: bool,
    closed: bool,
}

impl AccessLog {
    /// The size at which a log file is rotated unless told otherwise.
    pub const DEFAULT_ROTATION: u64 = 64 * 1024 * 1024;

    /// Appends to the file at `path`, or to standard output for `-` and `/dev/stdout`. It starts a thread.
    pub fn open(path: &Path, format: LogFormat) -> io::Result<Self> {
        let (sink, queue) = (Sink::open(path)?, Arc::<Queue>::default());
        let log = Self { format, queue: Arc::clone(&queue) };
        thread::Builder::new().name("access-log".into()).spawn(move || queue.write_to(sink))?;
        Ok(log.rotate_at(Some(Self::DEFAULT_ROTATION)))
    }

    /// The size at which the file becomes `NAME.1`, replacing the last one. With `None` it only grows.
    #[must_use]
    pub fn rotate_at(self, bytes: Option<u64>) -> Self {
        lock(&self.queue.state).rotate_at = bytes;
        self
    }

    pub(crate) fn append(&self, line: &Line) {
        let mut waiting = lock(&self.queue.state);
        if waiting.lines.len() >= MAX_WAITING || self.format.write(line, &mut waiting.lines).is_err() {
            waiting.dropped += 1;
        }
        if std::mem::take(&mut waiting.asleep) {
            self.queue.changed.notify_one();
        }
    }

    pub(crate) fn reopen(&self) {
        lock(&self.queue.state).reopen = true;
        self.flush_soon();
    }

    /// Cuts the writer's pause short.
    pub(crate) fn flush_soon(&self) {
        self.queue.changed.notify_one();
    }

    pub(crate) fn is_written(&self) -> bool {
        let waiting = lock(&self.queue.state);
        waiting.lines.is_empty() && !waiting.writing
    }

    pub(crate) fn dropped(&self) -> u64 {
        lock(&self.queue.state).dropped
    }
}

impl Drop for AccessLog {
    fn drop(&mut self) {
        lock(&self.queue.state).closed = true;
        self.flush_soon();
    }
}

impl Queue {
    fn write_to(&self, mut sink: Sink) {
        let mut batch = Vec::new();
        let mut waiting = lock(&self.state);
        loop {
            while waiting.lines.is_empty() && !waiting.reopen {
                if waiting.closed {
                    return;
                }
                waiting.asleep = true;
                waiting = self.changed.wait(waiting).unwrap_or_else(PoisonError::into_inner);
            }
            std::mem::swap(&mut batch, &mut waiting.lines);
            (waiting.writing, waiting.asleep) = (true, false);
            let (reopen, rotate_at) = (std::mem::take(&mut waiting.reopen), waiting.rotate_at);
            drop(waiting);

            if reopen {
                sink.reopen();
            }
            if let Some(limit) = rotate_at {
                sink.rotate_at(limit);
            }
            let lost = sink.write(&batch);
            batch.clear();

            waiting = lock(&self.state);
            waiting.dropped += lost as u64;
            waiting.writing = false;
            waiting = self.changed.wait_timeout(waiting, BATCH_DELAY).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}
