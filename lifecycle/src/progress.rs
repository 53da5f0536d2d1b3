//! Shows how far a download is: in one line on a terminal, and in a few lines elsewhere.

use std::io::{self, IsTerminal, Write};

use palisade_system::operator::ProgressBar;

const MIB: u64 = 1 << 20;

pub(crate) struct DownloadProgress {
    /// The size at the last line that was shown.
    shown: u64,
    is_live: bool,
}

impl DownloadProgress {
    pub(crate) fn new() -> Self {
        Self { shown: 0, is_live: io::stderr().is_terminal() }
    }
}

impl ProgressBar for DownloadProgress {
    fn update(&mut self, size: u64, total: u64) {
        let step = match (self.is_live, total) {
            (true, _) => MIB / 4,
            (false, 0) => 16 * MIB,
            (false, total) => (total / 5).max(MIB),
        };
        let is_last = size == total && self.shown > 0 && self.shown < size;
        if size < self.shown + step && !is_last {
            return;
        }
        self.shown = size;
        let in_mib = |bytes: u64| bytes as f64 / MIB as f64;
        let line = match (size * 100).checked_div(total) {
            Some(percent) => format!("{:.1} of {:.1} MiB ({percent}%)", in_mib(size), in_mib(total)),
            None => format!("{:.1} MiB", in_mib(size)),
        };
        let (start, end) = if self.is_live { ("\r", "") } else { ("", "\n") };
        let _ = write!(io::stderr(), "{start}  {line}{end}");
    }
}

impl Drop for DownloadProgress {
    fn drop(&mut self) {
        if self.is_live && self.shown > 0 {
            let _ = writeln!(io::stderr());
        }
    }
}
