//! Messages for the operator. They go to standard error, which leaves standard output to the command.

use std::fmt::Display;
use std::io::{self, BufRead, IsTerminal, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use palisade_policies::text::printable;

/// Unlike `eprintln!`, this survives a terminal that has gone away.
pub fn say(message: impl Display) {
    let _ = writeln!(io::stderr(), "palisade: {}", lines(message));
}

/// Text of several lines, safe to print. It has no line end after the last.
pub fn lines(text: impl Display) -> String {
    Vec::from_iter(text.to_string().lines().map(printable)).join("\n")
}

/// A path that a sandbox may have named, safe to print.
pub fn path(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

/// `word` as it has to be typed in a shell.
pub fn quoted(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:@+=,%".contains(c)) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// `target` as it has to be typed in a shell whose directory is `here`.
pub fn typed(target: &Path, here: &Path) -> String {
    let short = target.strip_prefix(here).unwrap_or(target);
    quoted(&path(if short.as_os_str().is_empty() { Path::new(".") } else { short }))
}

/// The first few of `items`, and how many more there are.
pub fn some_of(items: &[String], shown: usize) -> String {
    let (first, rest) = items.split_at(items.len().min(shown));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    first.join(", ") + &more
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
