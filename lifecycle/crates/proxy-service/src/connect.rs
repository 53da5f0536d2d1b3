//! Standard input and output as a tunnel.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::thread;

use anyhow::{Context, Result, anyhow};
use palisade_policies::text::printable;
use palisade_proxy::{Destination, Parent, connect_through};

/// Ends when the far side has finished. The end of standard input is passed on as a half-close.
pub fn connect(destination: &Destination) -> Result<()> {
    let proxy = Parent::from_environment()?.context("no proxy is set; try HTTPS_PROXY=http://127.0.0.1:3128")?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (tunnel, early) = runtime
        .block_on(connect_through(&proxy, destination))
        .map_err(|error| anyhow!("{}", printable(&error.to_string())))?;
    let sending = tunnel.try_clone()?;
    thread::spawn(move || {
        // If the tunnel has failed, the other direction reports it.
        let _ = pump(io::stdin(), &sending);
        let _ = sending.shutdown(Shutdown::Write);
    });
    // The standard library's own handle would hold bytes back until a line ends.
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    match pump(early.chain(&tunnel), output) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(error).with_context(|| format!("the tunnel to {destination} broke"))
        }
        _ => Ok(()),
    }
}

/// `io::copy` would splice, and a splice that waits for a socket keeps the pipe locked against its reader.
fn pump(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => to.write_all(&buffer[..count])?,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
