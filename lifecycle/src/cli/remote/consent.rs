//! Asks before a remote verb spends money or deletes a machine, and notes the operator's interrupt.

use std::process::ExitCode;

use anyhow::{Result, bail};
use palisade_policies::text::printable;
use palisade_process::interrupt;

use crate::terminal::OPERATOR;

/// The status that a shell shows for a command that the caught signal ended.
pub(crate) fn by_signal() -> Option<ExitCode> {
    interrupt::check().err().and_then(|signal| u8::try_from(128 + signal.0).ok()).map(ExitCode::from)
}

/// `with_yes` is what to type where there is no terminal.
pub(crate) fn consent(yes: bool, question: &str, with_yes: &str) -> Result<()> {
    match if yes { Some(true) } else { OPERATOR.confirm(printable(question))? } {
        Some(true) => Ok(()),
        Some(false) => bail!("nothing was done"),
        None => bail!("{question}\nThere is no terminal to ask on; if you mean it: {with_yes}"),
    }
}
