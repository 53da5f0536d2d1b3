//! `palisade run --detach`: runs this same command again under a keeper, and returns once its sandbox has started.

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use palisade_journal::store::Run;
use palisade_monitor::console::{self, output};
use palisade_monitor::control::State;
use palisade_monitor::record::Record;
use palisade_process::{Process, exit_code};
use palisade_system::disk;

use crate::terminal::print_notice;

pub(super) const KEEP_VERB: &str = "__keep-terminal";
pub(super) const ID_FLAG: &str = "detached-as";
const LOOK: Duration = Duration::from_millis(10);
/// Long enough to notice a command that is not found.
const FIRST_MOMENT: Duration = Duration::from_millis(200);

/// `records` is the project's folder in the state home.
pub(super) fn start(records: &Path) -> Result<ExitCode> {
    let (id, mut words) = (Run::new_id()?, Vec::from_iter(env::args_os().skip(1)));
    let folder = disk::private_directory(Record::folder_of(records, &id))?;
    let verb = words.iter().position(|word| word == "run").context("this is not `palisade run`")?;
    words.insert(verb + 1, format!("--{ID_FLAG}={id}").into());
    let mut keeper = Command::new(env::current_exe()?);
    keeper.arg(KEEP_VERB).arg(&folder).arg("--").args(words);
    keeper.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut keeper = Process::new(keeper).without_terminal().spawn().context("cannot start the run")?;

    let has_started = || {
        Record::open(&folder)
            .is_some_and(|it| ![State::Starting, State::Suspended].contains(&it.status(FIRST_MOMENT).state))
    };
    while keeper.try_wait()?.is_none() && !has_started() {
        thread::sleep(LOOK);
    }
    let mut printed = output::Reader::open(&folder).context("the run could not be given a terminal")?;
    thread::sleep(FIRST_MOMENT);
    let failure = keeper.try_wait()?.filter(|status| !status.success());
    let lines = printed.lines(failure.is_some())?;
    // What follows the notices is the command's own.
    let is_shown = |line: &&String| failure.is_some() || line.starts_with("palisade: ");
    lines.iter().take_while(is_shown).try_for_each(|line| writeln!(io::stderr(), "{line}"))?;
    let Some(record) = Record::open(&folder) else {
        disk::remove_tree(&folder)?;
        return Ok(failure.map_or(ExitCode::FAILURE, exit_code));
    };
    let name = &record.run.name;
    writeln!(io::stdout(), "{name}")?;
    if record.is_live() {
        print_notice(format_args!(
            "the sandbox is running in the background. Next: palisade attach {name}, logs {name} or stop {name}"
        ));
    }
    Ok(failure.map_or(ExitCode::SUCCESS, exit_code))
}

/// The keeper's process.
pub(super) fn keep(folder: &Path, words: Vec<OsString>) -> Result<ExitCode> {
    let mut run = Command::new(env::current_exe()?);
    run.args(words);
    console::keep(folder, run).map(exit_code)
}
