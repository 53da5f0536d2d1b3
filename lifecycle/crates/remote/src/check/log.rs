//! The log file of one check run.

use std::fmt::Display;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use palisade_policies::text::printable;

use crate::matrix::output_folder;
use crate::row_result::{RowResult, Status};

pub(super) const LAST_LINE: &str = "RUN DONE";

pub(super) struct Log {
    pub(super) path: PathBuf,
    file: File,
    pub(super) outcomes: Vec<RowResult>,
    /// What went wrong, apart from rows.
    pub(super) problems: Vec<String>,
    is_broken: bool,
}

impl Log {
    pub(super) fn create(provider: &str, check: &str) -> Result<Self> {
        let folder = output_folder()?;
        fs_err::create_dir_all(&folder)?;
        loop {
            let path = folder.join(format!("{provider}-{check}-{}.log", Timestamp::now().strftime("%Y%m%d-%H%M%S")));
            match File::create_new(&path) {
                Ok(file) => {
                    return Ok(Self { path, file, outcomes: Vec::new(), problems: Vec::new(), is_broken: false });
                }
                // Another run has this second.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    std::thread::sleep(Duration::from_millis(200))
                }
                Err(error) => return Err(error).with_context(|| format!("cannot write {}", path.display())),
            }
        }
    }

    /// A full disk fails the run, but does not keep it from destroying its machine.
    pub(super) fn line(&mut self, text: impl Display) {
        let line = format!("{}\n", printable(&text.to_string().replace(['\t', '\n'], " ")));
        if let Err(error) = self.file.write_all(line.as_bytes())
            && !std::mem::replace(&mut self.is_broken, true)
        {
            self.problems.push(format!("the log is incomplete: {error}"));
        }
    }

    /// Logs a line from the machine, altered if it would read as the end of the run.
    pub(super) fn relay(&mut self, line: &str) {
        self.outcomes.extend(RowResult::find(line));
        self.line(line.replace(LAST_LINE, "RUN-DONE"));
    }

    pub(super) fn result(&mut self, outcome: RowResult) {
        self.relay(&outcome.to_string());
    }

    pub(super) fn problem(&mut self, problem: String) {
        self.relay(&format!("ERROR {problem}"));
        self.problems.push(problem);
    }

    pub(super) fn skip_missing(&mut self, rows: &[&str]) {
        for row in rows {
            if !self.outcomes.iter().any(|outcome| outcome.id == *row) {
                self.result(RowResult::new(row, Status::Skipped, "did not run"));
            }
        }
    }

    pub(super) fn count(&self, status: Status) -> usize {
        self.outcomes.iter().filter(|outcome| outcome.status == status).count()
    }
}
