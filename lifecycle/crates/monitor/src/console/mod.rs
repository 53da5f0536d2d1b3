//! The terminal of a detached run. A process of its own, the keeper, holds it, so the run is like any other.
//!
//! The keeper logs the output, and keeps the screen so that whoever attaches sees it as it is.

mod keeper;
pub mod output;

use std::io::{self, Write};
use std::net::Shutdown;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use palisade_system::pty::{self, Size};
use palisade_system::socket;
use serde::{Deserialize, Serialize};

pub use self::keeper::keep;

const SOCKET: &str = "terminal.sock";
pub const DETACH_KEY: &str = "Ctrl-]";
/// That key, also as terminals send it once a program has asked for kitty's or xterm's protocol.
const DETACH_SEQUENCES: [&[u8]; 3] = [b"\x1d", b"\x1b[93;5u", b"\x1b[27;5;93~"];
/// Leaves the alternate screen, shows the cursor, and ends the modes of the mouse, of pasting, of focus and of keys.
const RESET: &str = "\x1b[?1047l\x1b[?25h\x1b[m\x1b[?1l\x1b>\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\
    \x1b[?2004l\x1b[<u\x1b[>4m\r\n";

/// From whoever is attached, a line each.
#[derive(Deserialize, Serialize)]
enum Input {
    Keys(Vec<u8>),
    Size(Size),
}

/// Whether the run with that record's folder is detached, and still has its terminal.
pub fn is_kept(folder: &Path) -> bool {
    folder.join(SOCKET).exists()
}

/// Returns when the operator detaches, another attaches, or the run ends.
pub fn attach(folder: &Path) -> Result<()> {
    let keeper = Arc::new(socket::connect(&folder.join(SOCKET)).context("the sandbox's terminal is gone")?);
    let send = |keeper: &std::os::unix::net::UnixStream, input: &Input| {
        (&mut &*keeper).write_all((serde_json::to_string(input)? + "\n").as_bytes())
    };
    let for_keys = Arc::clone(&keeper);
    let send_keys = move |keys: &[u8]| {
        let detach = (0..keys.len()).find(|&at| DETACH_SEQUENCES.iter().any(|it| keys[at..].starts_with(it)));
        send(&for_keys, &Input::Keys(keys[..detach.unwrap_or(keys.len())].into()))?;
        detach.map_or(Ok(()), |_| for_keys.shutdown(Shutdown::Both))
    };
    let shown = pty::show(&*keeper, send_keys, |size| send(&keeper, &Input::Size(size)), || false);
    io::stdout().write_all(RESET.as_bytes())?;
    Ok(shown?)
}
