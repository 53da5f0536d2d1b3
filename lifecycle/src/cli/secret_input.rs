//! Takes a secret from the operator without showing it.

use std::io::{self, IsTerminal, Read, Write};

use anyhow::{Context, Result, bail};
use nix::sys::termios::{LocalFlags, SetArg, SpecialCharacterIndices, tcgetattr, tcsetattr};
use palisade_access::secrets::{Key, Secret, VALUE_LIMIT};
use palisade_policies::text::decode;

/// Typed unseen on a terminal, and otherwise all of standard input. Space around it is dropped.
pub(crate) fn read_value(key: &Key) -> Result<Secret> {
    let bytes = if io::stdin().is_terminal() { read_hidden(key)? } else { read_piped()? };
    let text = decode(&bytes).strict().ok().context("the value is not UTF-8; encode it first, as with base64")?;
    Secret::new(text.trim())
}

fn read_piped() -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    io::stdin().take(2 * VALUE_LIMIT as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Keys are read one by one: a terminal's own line editor cuts long tokens, and a signal would leave echo off.
fn read_hidden(key: &Key) -> Result<Vec<u8>> {
    let before = tcgetattr(io::stdin())?;
    let mut hidden = before.clone();
    hidden.local_flags.remove(LocalFlags::ECHO | LocalFlags::ICANON | LocalFlags::ISIG);
    hidden.control_chars[SpecialCharacterIndices::VMIN as usize] = 1;
    tcsetattr(io::stdin(), SetArg::TCSANOW, &hidden)?;
    let _ = write!(io::stderr(), "Value for {key} (hidden): ");
    let line = edit_line(io::stdin().lock().bytes());
    // Flushed, so that the rest of a paste does not reach the shell.
    tcsetattr(io::stdin(), SetArg::TCSAFLUSH, &before)?;
    let _ = writeln!(io::stderr());
    line
}

fn edit_line(keys: impl Iterator<Item = io::Result<u8>>) -> Result<Vec<u8>> {
    const INTERRUPT: u8 = 3;
    const END: u8 = 4;
    const KILL_LINE: u8 = 21;
    let mut line = Vec::new();
    for key in keys {
        match key? {
            b'\r' | b'\n' | END => return Ok(line),
            INTERRUPT => break,
            KILL_LINE => line.clear(),
            8 | 127 => while line.pop().is_some_and(|byte| byte & 0xc0 == 0x80) {},
            byte if line.len() <= VALUE_LIMIT => line.push(byte),
            _ => {}
        }
    }
    bail!("interrupted")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typing_can_be_corrected_or_given_up() {
        assert_eq!(edit_line("x\x15aé\x7fb\rrest".bytes().map(Ok)).unwrap(), b"ab");
        assert!(edit_line("half\x03\r".bytes().map(Ok)).is_err());
        assert!(edit_line("hung up".bytes().map(Ok)).is_err());
    }
}
