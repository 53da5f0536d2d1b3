//! Prints and asks directly, for code that has no [`crate::operator::Operator`].

use std::fmt::Display;
use std::io::{self, BufRead, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::display::lines;

/// Unlike `eprintln!`, this survives a terminal that has gone away.
pub fn say(message: impl Display) {
    let _ = writeln!(io::stderr(), "palisade: {}", lines(message));
}

static NEVER_ASK: AtomicBool = AtomicBool::new(false);

/// From now on, behave as if there were no terminal.
pub fn never_ask() {
    NEVER_ASK.store(true, Ordering::Relaxed);
}

pub fn can_ask() -> bool {
    !NEVER_ASK.load(Ordering::Relaxed) && io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// The operator's answer, or `None` when there is no terminal to ask on. Ctrl-D ends the command.
pub fn ask(question: impl Display) -> io::Result<Option<String>> {
    if !can_ask() {
        return Ok(None);
    }
    write!(io::stderr(), "{} ", lines(question))?;
    let mut answer = String::new();
    if io::stdin().lock().read_line(&mut answer)? == 0 {
        writeln!(io::stderr())?;
        return Err(io::Error::other("there was no answer, so nothing was done"));
    }
    Ok(Some(answer.trim().to_owned()))
}

pub fn confirm(question: impl Display) -> io::Result<Option<bool>> {
    let answer = ask(format_args!("{question} [y/N]"))?;
    Ok(answer.map(|answer| matches!(answer.to_lowercase().as_str(), "y" | "yes")))
}
