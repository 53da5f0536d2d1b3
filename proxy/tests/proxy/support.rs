//! A proxy, an origin that the test plays by hand, and the two ends of a connection.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use palisade_proxy::{AccessLog, LogFormat, Policy, PolicyBuilder, Proxy, ProxyBuilder};
use tempfile::NamedTempFile;
use tokio::runtime::Runtime;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(20);

pub(crate) fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "it never happened");
        sleep(Duration::from_millis(2));
    }
}

/// These entries, with 127.0.0.1 exempt.
pub(crate) fn allowing(entries: &[&str]) -> PolicyBuilder {
    let entries = entries.iter().map(|entry| entry.parse().unwrap());
    Policy::builder().allow(entries).allow_addresses(["127.0.0.1/32".parse().unwrap()])
}

pub(crate) struct Rig {
    pub(crate) proxy: Proxy,
    pub(crate) runtime: Runtime,
    pub(crate) address: SocketAddr,
    log: NamedTempFile,
}

impl Rig {
    pub(crate) fn new(policy: PolicyBuilder) -> Self {
        Self::with(policy, LogFormat::Squid, |builder| builder)
    }

    /// `a.test` and `b.test` are at 127.0.0.1. No other name leaves loopback either.
    pub(crate) fn with(
        policy: PolicyBuilder,
        format: LogFormat,
        configure: impl FnOnce(ProxyBuilder) -> ProxyBuilder,
    ) -> Self {
        let log = NamedTempFile::new().unwrap();
        let mut builder =
            Proxy::builder(policy.build().unwrap()).access_log(AccessLog::open(log.path(), format).unwrap());
        for name in ["a.test", "b.test"] {
            builder = builder.resolve(name.parse().unwrap(), [127, 0, 0, 1].into());
        }
        let proxy = configure(builder).build();
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        runtime.block_on(async { proxy.serve(listener) }).unwrap();
        Self { proxy, runtime, address, log }
    }

    /// A new connection that has sent these bytes.
    pub(crate) fn send(&self, bytes: impl AsRef<[u8]>) -> End {
        let mut client = End::new(TcpStream::connect(self.address).unwrap());
        client.send(bytes);
        client
    }

    pub(crate) fn connect(&self, authority: &str) -> End {
        self.send(format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n"))
    }

    /// The client's end and the origin's.
    pub(crate) fn tunnel(&self, authority: &str, origin: &Origin) -> (End, End) {
        let mut client = self.connect(authority);
        assert_eq!(client.head(), "HTTP/1.1 200 Connection established\r\n\r\n");
        (client, origin.accept())
    }

    /// The log, once it has this many lines.
    pub(crate) fn log(&self, lines: usize) -> Vec<String> {
        eventually(|| {
            let text = std::fs::read_to_string(&self.log).unwrap();
            (text.matches('\n').count() >= lines).then(|| text.lines().map(String::from).collect())
        })
    }
}

/// A port that refuses connections, and that no other test is given while the socket lives.
pub(crate) fn closed_port() -> (socket2::Socket, u16) {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let port = socket.local_addr().unwrap().as_socket().unwrap().port();
    (socket, port)
}

pub(crate) struct Origin {
    listener: TcpListener,
    pub(crate) port: u16,
}

impl Origin {
    pub(crate) fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { port: listener.local_addr().unwrap().port(), listener }
    }

    /// An origin, its authority under the name `a.test`, and a proxy that allows just that.
    pub(crate) fn allowed() -> (Self, String, Rig) {
        let origin = Self::new();
        let authority = origin.at("a.test");
        let rig = Rig::new(allowing(&[&authority]));
        (origin, authority, rig)
    }

    pub(crate) fn at(&self, name: &str) -> String {
        format!("{name}:{}", self.port)
    }

    pub(crate) fn accept(&self) -> End {
        End::new(eventually(|| self.listener.accept().ok()).0)
    }

    pub(crate) fn assert_untouched(&self) {
        assert!(self.listener.accept().is_err(), "the origin was dialled");
    }
}

pub(crate) struct End<S = TcpStream>(pub(crate) S);

impl End {
    pub(crate) fn new(stream: TcpStream) -> Self {
        stream.set_nonblocking(false).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    pub(crate) fn finish(&mut self) {
        self.0.shutdown(Shutdown::Write).unwrap();
    }

    #[track_caller]
    pub(crate) fn expect_reset(&mut self) {
        assert_eq!(self.0.read(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));
    }
}

impl<S: Read + Write> End<S> {
    pub(crate) fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).and_then(|()| self.0.flush()).unwrap();
    }

    pub(crate) fn take(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    #[track_caller]
    pub(crate) fn expect(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        assert_eq!(self.take(bytes.len()).escape_ascii().to_string(), bytes.escape_ascii().to_string());
    }

    /// Sends bytes, and sees them arrive.
    #[track_caller]
    pub(crate) fn reaches(&mut self, other: &mut Self) {
        self.send("ping");
        other.expect("ping");
    }

    /// Up to and with the blank line.
    pub(crate) fn head(&mut self) -> String {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.extend(self.take(1));
        }
        String::from_utf8(head).unwrap()
    }

    /// The status and the body of a response that has a length.
    pub(crate) fn response(&mut self) -> (u16, String) {
        let head = self.head();
        let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
        (head[9..12].parse().unwrap(), String::from_utf8(self.take(length.unwrap_or(0))).unwrap())
    }

    pub(crate) fn respond(&mut self, body: &str) {
        self.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()));
    }

    /// All that comes before a clean end.
    pub(crate) fn rest(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.0.read_to_end(&mut bytes).unwrap();
        bytes
    }
}

fn counted(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&bytes.len().to_be_bytes()[size_of::<usize>() - width..], bytes].concat()
}

pub(crate) fn extension(kind: u16, body: &[u8]) -> Vec<u8> {
    [&kind.to_be_bytes()[..], &counted(2, body)].concat()
}

pub(crate) fn server_names(names: &[&str]) -> Vec<u8> {
    let list: Vec<u8> = names.iter().flat_map(|name| [vec![0], counted(2, name.as_bytes())].concat()).collect();
    extension(0, &counted(2, &list))
}

/// A ClientHello with these extensions, in records of at most `record_size` bytes.
pub(crate) fn hello_with(extensions: &[Vec<u8>], record_size: usize) -> Vec<u8> {
    let body = [&[3, 3][..], &[7; 32], &[0, 0, 2, 0x13, 1, 1, 0], &counted(2, &extensions.concat())].concat();
    let message = [vec![1], counted(3, &body)].concat();
    message.chunks(record_size).flat_map(|fragment| [vec![22, 3, 1], counted(2, fragment)].concat()).collect()
}

pub(crate) fn hello(name: &str) -> Vec<u8> {
    hello_with(&[server_names(&[name])], 16384)
}

/// A SOCKS5 greeting and a CONNECT to a name, in one piece.
pub(crate) fn socks(name: &str, port: u16) -> Vec<u8> {
    [&[5, 1, 0, 5, 1, 0, 3][..], &counted(1, name.as_bytes()), &port.to_be_bytes()].concat()
}
