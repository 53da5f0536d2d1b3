//! `--verbose`: prints the `tracing` events of our own crates.

use std::io::{self, Write};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::time::uptime;
use tracing_subscriber::prelude::*;

use crate::terminal::print_notice;

/// Other crates stay silent, since the HTTP libraries would log headers, and with them credentials.
pub(crate) fn start() {
    let lines = tracing_subscriber::fmt::layer().with_timer(uptime()).with_level(false).with_writer(|| AsNotice);
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("palisade", Level::INFO)).init();
}

/// Takes one whole event for each write, and makes it safe for a terminal.
struct AsNotice;

impl Write for AsNotice {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        print_notice(String::from_utf8_lossy(event).trim());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
