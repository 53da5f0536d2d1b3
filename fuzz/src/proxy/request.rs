//! The whole request path: bytes go to a real proxy, and a stand-in parent on loopback checks all that comes out.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};
use std::thread;
use std::time::Duration;

use palisade_proxy::{AccessLog, LogFormat, Policy, Proxy};
use tokio::runtime::{Builder, Runtime};

static PROXY: LazyLock<(Runtime, SocketAddr)> = LazyLock::new(|| start().expect("loopback works"));
static VIOLATION: OnceLock<String> = OnceLock::new();
static FORWARDED: AtomicUsize = AtomicUsize::new(0);

/// Whatever a client sends, only well-framed traffic for the allowed host comes out, and the connection ends.
pub(crate) fn request(input: &[u8]) {
    let send = || {
        let mut client = TcpStream::connect(PROXY.1)?;
        client.set_read_timeout(Some(Duration::from_secs(20)))?;
        client.write_all(input)?;
        client.shutdown(Shutdown::Write)?;
        io::copy(&mut client, &mut io::sink())
    };
    assert!(!send().is_err_and(|error| error.kind() == ErrorKind::WouldBlock), "the proxy hung");
    assert_eq!(VIOLATION.get(), None);
}

#[cfg(test)]
pub(crate) fn forwarded() -> usize {
    FORWARDED.load(Relaxed)
}

fn start() -> Result<(Runtime, SocketAddr), Box<dyn std::error::Error>> {
    let (parent, listener) = (TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?);
    let address = listener.local_addr()?;
    let allowed = [".allowed.test".parse()?, "allowed.test:22".parse()?];
    let proxy = Proxy::builder(Policy::builder().allow(allowed).deny(["**.allowed.test".parse()?]).build()?)
        .parent(parent.local_addr()?.to_string().parse()?)
        .access_log(AccessLog::open(Path::new("/dev/null"), LogFormat::Squid)?)
        .build();
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    runtime.block_on(async { proxy.serve(listener) })?;
    thread::spawn(move || {
        for stream in parent.incoming().flatten() {
            thread::spawn(move || act_as_parent(&stream));
        }
    });
    Ok((runtime, address))
}

fn require(holds: bool, evidence: &dyn std::fmt::Debug) {
    if !holds {
        let _ = VIOLATION.set(format!("{evidence:?}"));
    }
}

fn line(reader: &mut impl BufRead) -> io::Result<String> {
    let mut bytes = Vec::new();
    reader.read_until(b'\n', &mut bytes)?;
    let text = String::from_utf8_lossy(bytes.strip_suffix(b"\n").ok_or(ErrorKind::UnexpectedEof)?);
    require(text.ends_with('\r') && text.matches(['\r', '\0']).count() == 1, &text);
    Ok(text.trim_end_matches('\r').to_ascii_lowercase())
}

fn block(reader: &mut impl BufRead) -> io::Result<Vec<String>> {
    std::iter::repeat_with(|| line(reader)).take_while(|line| !line.as_ref().is_ok_and(String::is_empty)).collect()
}

fn skip(reader: &mut impl BufRead, count: u64) -> io::Result<u64> {
    io::copy(&mut reader.take(count), &mut io::sink())
}

/// It shares no code with the proxy or with hyper.
fn act_as_parent(mut stream: &TcpStream) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let head = block(&mut reader)?;
        FORWARDED.fetch_add(1, Relaxed);
        let values = |name| head.iter().filter_map(|line| line.strip_prefix(name)).collect::<Vec<_>>();
        let words: Vec<_> = head.first().into_iter().flat_map(|line| line.split(' ')).collect();
        let (&[method, target, "http/1.1"], &[host]) = (&words[..], &values("host: ")[..]) else {
            require(false, &head);
            return Ok(());
        };
        if method == "connect" && !target.starts_with("http://") {
            require(matches!(target, "allowed.test:443" | "allowed.test:22"), &head);
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            let mut sent = Vec::new();
            reader.read_to_end(&mut sent)?;
            require(target.ends_with(":22") || sent.is_empty() || sent.starts_with(&[22, 3]), &sent);
            return Ok(());
        }
        require(matches!(host, "allowed.test" | "allowed.test:22"), &head);
        require(target.starts_with(&format!("http://{host}/")), &head);
        match (&values("content-length: ")[..], &values("transfer-encoding: ")[..]) {
            ([], []) => {}
            ([length], []) => drop(skip(&mut reader, length.parse().unwrap_or_default())?),
            ([], ["chunked"]) => {
                while let Ok(size @ 1..) = u64::from_str_radix(&line(&mut reader)?, 16) {
                    skip(&mut reader, size.saturating_add(2))?;
                }
                block(&mut reader)?;
            }
            _ => require(false, &head),
        }
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n")?;
    }
}
