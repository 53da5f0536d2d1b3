//! The proxy service's own lines on standard error.

use std::io::{self, Write};

use palisade_system::display;
use palisade_system::operator::{Operator, Terminal};

pub(super) const SERVICE_LOG: Operator = Operator::at(&ServiceLog);

struct ServiceLog;

impl Terminal for ServiceLog {
    /// One write, so that the lines of different threads do not mix.
    fn show(&self, notice: &str) {
        let _ = io::stderr().write_all(format!("palisade proxy: {}\n", display::lines(notice)).as_bytes());
    }

    fn is_interactive(&self) -> bool {
        false
    }

    fn ask(&self, _question: &str) -> io::Result<String> {
        Err(io::Error::other("the proxy service asks no questions"))
    }
}
