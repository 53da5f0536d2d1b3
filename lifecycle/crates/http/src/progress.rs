//! Shows how far a download is: in one line on a terminal, and in a few lines elsewhere.

use std::io::{self, IsTerminal, Write};

const MIB: u64 = 1 << 20;

pub(super) struct Progress {
    /// Zero if the server did not say.
    total: u64,
    shown: u64,
    is_live: bool,
}

impl Progress {
    pub(super) fn towards(total: u64) -> Self {
        Self { total, shown: 0, is_live: io::stderr().is_terminal() }
    }

    pub(super) fn reach(&mut self, size: u64) {
        let step = match (self.is_live, self.total) {
            (true, _) => MIB / 4,
            (false, 0) => 16 * MIB,
            (false, total) => (total / 5).max(MIB),
        };
        let is_last = size == self.total && self.shown > 0 && self.shown < size;
        if size < self.shown + step && !is_last {
            return;
        }
        self.shown = size;
        let in_mib = |bytes: u64| bytes as f64 / MIB as f64;
        let line = match (size * 100).checked_div(self.total) {
            Some(percent) => format!("{:.1} of {:.1} MiB ({percent}%)", in_mib(size), in_mib(self.total)),
            None => format!("{:.1} MiB", in_mib(size)),
        };
        let (start, end) = if self.is_live { ("\r", "") } else { ("", "\n") };
        let _ = write!(io::stderr(), "{start}  {line}{end}");
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_live && self.shown > 0 {
            let _ = writeln!(io::stderr());
        }
    }
}
