//! Notices and questions for the operator. They go to standard error, which leaves standard output to the command.

use palisade_system::operator::{Operator, Terminal};
use palisade_system::terminal;

/// What the libraries are given.
pub(crate) const OPERATOR: Operator = Operator::at(&StandardStreams);

struct StandardStreams;

impl Terminal for StandardStreams {
    fn show(&self, notice: &str) {
        terminal::say(notice);
    }

    fn is_interactive(&self) -> bool {
        terminal::can_ask()
    }

    fn ask(&self, question: &str) -> std::io::Result<String> {
        terminal::ask(question).map(Option::unwrap_or_default)
    }
}
