//! A listener in a container of our own, for the probes to aim at.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::process::{Child, Stdio};
use std::thread;

use anyhow::{Context, Result, bail};
use palisade_process::Process;
use serde::{Deserialize, Serialize};

use super::CANARY_VERB;
use crate::containers::Engine;

/// It says this to whoever connects, so that it cannot be mistaken for a server in the sandbox.
pub(super) const SONG: &[u8] = b"HTTP/1.1 200 palisade-canary\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";

/// Where a canary listens.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct Place {
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) port: u16,
}

/// It lives until its input is closed, so it ends with us.
pub(crate) struct Canary {
    process: Child,
    pub(crate) place: Place,
}

impl Canary {
    pub(crate) fn start(engine: Engine, image: &str, network: &str) -> Result<Self> {
        let mut run = engine.command()?;
        run.args([
            "run",
            "--rm",
            "--interactive",
            "--read-only",
            "--cap-drop=ALL",
            &format!("--network={network}"),
            image,
            CANARY_VERB,
        ]);
        let mut process =
            Process::new(run.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped())).spawn()?;
        let mut line = String::new();
        BufReader::new(process.stdout.take().context("no output")?).read_line(&mut line)?;
        match serde_json::from_str(&line) {
            Ok(place) => Ok(Self { process, place }),
            Err(_) => {
                let said = process.wait_with_output()?.stderr;
                bail!("cannot start a canary on the network {network}: {}", String::from_utf8_lossy(&said).trim())
            }
        }
    }
}

impl Drop for Canary {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.process.wait();
    }
}

/// In the canary's container.
pub(crate) fn canary() -> Result<()> {
    let listener =
        TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0)).or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)))?;
    let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        address.as_sockaddr_in().map(|it| it.ip().into()).or(address.as_sockaddr_in6().map(|it| it.ip().into()))
    });
    let place = Place { addresses: addresses.collect(), port: listener.local_addr()?.port() };
    thread::Builder::new()
        .spawn(move || listener.incoming().flatten().for_each(|mut client| drop(client.write_all(SONG))))?;
    writeln!(io::stdout(), "{}", serde_json::to_string(&place)?)?;
    Ok(io::stdin().read_to_end(&mut Vec::new()).map(drop)?)
}
