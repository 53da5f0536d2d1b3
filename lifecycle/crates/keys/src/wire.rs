//! What passes between the helper and the host: frames, each a kind, a length and that many bytes.

use std::fmt;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::num::ParseIntError;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::str::FromStr;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use socket2::Socket;

use crate::FOLDER;

pub const SOCKET: &str = "socket";
/// No resolver knows this name, and the proxy asks none.
pub(crate) const HOST: &str = "keys.palisade.invalid";
pub(crate) const PORT: u16 = 1;
const FRAME_LIMIT: usize = 64 * 1024;

#[derive(Deserialize, Serialize)]
pub(crate) enum Request {
    /// The object follows as data.
    Sign,
    PublicKey,
    Ssh(SshRequest),
}

/// What git asked of ssh. The host only compares it with its own list.
#[derive(Deserialize, Serialize)]
pub(crate) struct SshRequest {
    /// `[USER@]HOST`.
    pub(crate) login: String,
    pub(crate) port: Option<u16>,
    pub(crate) command: String,
    pub(crate) wants_version_2: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Request,
    /// Standard input or output. An empty one ends the input.
    Data,
    /// Standard error.
    Message,
    /// The last: one byte, the exit status.
    Exit,
    /// The last: the sandbox has a tunnel there, and is to use its own ssh.
    Direct,
}

pub(crate) struct Channel<'a> {
    socket: &'a Socket,
    sending: Mutex<()>,
}

/// Where the helper finds the host's side.
#[derive(Clone, Copy)]
pub enum Endpoint {
    /// A run's proxy, on this port, is in the process that has the keys.
    Proxy(u16),
    /// [`SOCKET`], in the helpers' folder.
    Socket,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Proxy(port) => port.fmt(f),
            Self::Socket => f.write_str(SOCKET),
        }
    }
}

impl FromStr for Endpoint {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        if text == SOCKET { Ok(Self::Socket) } else { text.parse().map(Self::Proxy) }
    }
}

pub(crate) fn connect(endpoint: Endpoint) -> Result<Socket> {
    let Endpoint::Proxy(proxy_port) = endpoint else {
        let absent =
            "no process on the host is serving the operator's keys to this sandbox; on the host, run: palisade start";
        return Ok(UnixStream::connect(Path::new(FOLDER).join(SOCKET)).context(absent)?.into());
    };
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, proxy_port)).context("cannot reach the proxy")?;
    stream.set_nodelay(true)?;
    stream.write_all(format!("CONNECT {HOST}:{PORT} HTTP/1.1\r\nHost: {HOST}:{PORT}\r\n\r\n").as_bytes())?;
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte).context("the proxy did not answer")?;
        head.extend(byte);
    }
    ensure!(head.starts_with(b"HTTP/1.1 200"), "the proxy does not offer the operator's keys");
    Ok(stream.into())
}

impl<'a> Channel<'a> {
    pub(crate) fn new(socket: &'a Socket) -> Self {
        Self { socket, sending: Mutex::new(()) }
    }

    pub(crate) fn send(&self, kind: Kind, bytes: &[u8]) -> io::Result<()> {
        let (_sending, mut socket) = (self.sending.lock().unwrap_or_else(PoisonError::into_inner), self.socket);
        let mut pieces = bytes.chunks(FRAME_LIMIT).chain(bytes.is_empty().then_some(bytes));
        pieces.try_for_each(|it| socket.write_all(&[&[kind as u8][..], &(it.len() as u32).to_be_bytes(), it].concat()))
    }

    pub(crate) fn receive(&self) -> Result<(Kind, Vec<u8>)> {
        let (mut socket, mut header) = (self.socket, [0; 5]);
        socket.read_exact(&mut header).context("the connection was cut")?;
        let [kind, length @ ..] = header;
        let kinds = [Kind::Request, Kind::Data, Kind::Message, Kind::Exit, Kind::Direct];
        let length = u32::from_be_bytes(length) as usize;
        let kind = kinds.into_iter().find(|known| *known as u8 == kind && length <= FRAME_LIMIT);
        let (kind, mut bytes) =
            (kind.context("the key relay received a malformed frame")?, vec![0; length.min(FRAME_LIMIT)]);
        socket.read_exact(&mut bytes).context("the connection was cut")?;
        Ok((kind, bytes))
    }

    pub(crate) fn ask(&self, request: &Request) -> Result<()> {
        Ok(self.send(Kind::Request, &serde_json::to_vec(request)?)?)
    }

    pub(crate) fn request(&self) -> Result<Request> {
        let (Kind::Request, bytes) = self.receive()? else { bail!("the key relay received a malformed request") };
        serde_json::from_slice(&bytes).ok().context("the key relay received a malformed request")
    }

    /// The next piece of the input, or `None` at its end.
    pub(crate) fn input(&self) -> Result<Option<Vec<u8>>> {
        let (Kind::Data, bytes) = self.receive()? else {
            bail!("the key relay expected data, and received something else")
        };
        Ok(Some(bytes).filter(|bytes| !bytes.is_empty()))
    }

    /// Sends all that `source` gives. Adds how much that was to `sum`.
    pub(crate) fn send_from(&self, mut source: impl Read, sum: &mut u64) -> io::Result<()> {
        let mut buffer = vec![0; FRAME_LIMIT];
        loop {
            match source.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Ok(count) => {
                    *sum += count as u64;
                    self.send(Kind::Data, &buffer[..count])?;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub(crate) fn send_input(&self, source: impl Read) -> io::Result<()> {
        self.send_from(source, &mut 0)?;
        self.send(Kind::Data, &[])
    }

    pub(crate) fn end(&self, status: i32, message: &[u8]) -> Result<()> {
        self.send(Kind::Message, message)?;
        Ok(self.send(Kind::Exit, &[u8::try_from(status).unwrap_or(1)])?)
    }
}

#[derive(Default)]
pub(crate) struct Answer {
    pub(crate) status: u8,
    pub(crate) output: Vec<u8>,
    pub(crate) message: Vec<u8>,
}

/// One request with all of its input, and all of the answer.
pub(crate) fn exchange(endpoint: Endpoint, request: &Request, input: Option<&[u8]>) -> Result<Answer> {
    let socket = connect(endpoint)?;
    let (channel, mut answer) = (Channel::new(&socket), Answer::default());
    channel.ask(request)?;
    // If the host stops reading, its answer says why.
    let _ = input.map(|input| channel.send_input(input));
    loop {
        match channel.receive()? {
            (Kind::Data, bytes) => answer.output.extend(bytes),
            (Kind::Message, bytes) => answer.message.extend(bytes),
            (Kind::Exit, status) => return Ok(Answer { status: status.first().copied().unwrap_or(1), ..answer }),
            (Kind::Request | Kind::Direct, _) => bail!("the host does not support that request"),
        }
    }
}
