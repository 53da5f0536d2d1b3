//! An HTTP server on loopback that records what it is asked, and misbehaves on request.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) method: String,
    pub(crate) url: url::Url,
    headers: HashMap<String, String>,
    pub(crate) body: Vec<u8>,
}

impl Request {
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub(crate) fn parameter(&self, name: &str) -> Option<String> {
        self.url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into())
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub(crate) fn segments(&self) -> Vec<&str> {
        self.url.path().split('/').filter(|segment| !segment.is_empty()).collect()
    }

    /// `pattern` is a method and the end of a path, or a method alone.
    fn is(&self, pattern: &str) -> bool {
        let (method, end) = pattern.split_once(' ').unwrap_or((pattern, ""));
        self.method == method && self.url.path().ends_with(end)
    }

    fn read(stream: &TcpStream) -> io::Result<Self> {
        let mut reader = BufReader::new(stream);
        let head: Vec<String> =
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let first: Vec<&str> = head.first().ok_or(io::ErrorKind::UnexpectedEof)?.split(' ').collect();
        let fields = head[1..].iter().filter_map(|line| line.split_once(':'));
        let headers: HashMap<_, _> =
            fields.map(|(name, value)| (name.to_lowercase(), value.trim().to_owned())).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body)?;
        while headers.contains_key("transfer-encoding") {
            let mut size = String::new();
            reader.read_line(&mut size)?;
            let mut chunk = vec![0; usize::from_str_radix(size.trim(), 16).unwrap() + 2];
            reader.read_exact(&mut chunk)?;
            if chunk.len() == 2 {
                break;
            }
            body.extend(&chunk[..chunk.len() - 2]);
        }
        let url = format!("http://{}{}", stream.local_addr()?, first[1]).parse().unwrap();
        Ok(Self { method: first[0].into(), url, headers, body })
    }
}

#[derive(Clone)]
pub(crate) struct Reply {
    status: u16,
    headers: Vec<(&'static str, String)>,
    body: Vec<u8>,
}

impl Reply {
    pub(crate) fn new(status: u16, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: vec![("Content-Type", content_type.into())], body: body.into() }
    }

    pub(crate) fn empty(status: u16) -> Self {
        Self::new(status, "text/plain", "")
    }

    pub(crate) fn json(status: u16, body: Value) -> Self {
        Self::new(status, "application/json", body.to_string())
    }

    /// An error that asks for no wait, which keeps the tests quick.
    pub(crate) fn busy(status: u16) -> Self {
        Self::empty(status).with("Retry-After", "0")
    }

    pub(crate) fn with(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.into()));
        self
    }
}

#[derive(Clone)]
pub(crate) enum Fault {
    /// In place of the work.
    Answer(Reply),
    /// The work is done, and the connection closed without an answer.
    Hangup,
    /// Nothing happens until the client gives up.
    Silence,
}

#[derive(Default)]
struct Record {
    requests: Vec<Request>,
    faults: Vec<(String, Fault)>,
}

pub(crate) struct Server {
    pub(crate) url: String,
    record: Arc<Mutex<Record>>,
}

impl Server {
    pub(crate) fn start(handle: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), record: Arc::default() };
        let shared = Arc::new((handle, Arc::clone(&server.record)));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = Arc::clone(&shared);
                thread::spawn(move || serve(stream, &shared.0, &shared.1));
            }
        });
        server
    }

    /// For the next requests that match `pattern`, one each.
    pub(crate) fn inject(&self, pattern: &str, faults: impl IntoIterator<Item = Fault>) {
        self.record.lock().unwrap().faults.extend(faults.into_iter().map(|fault| (pattern.into(), fault)));
    }

    pub(crate) fn answer(&self, pattern: &str, times: usize, reply: Reply) {
        self.inject(pattern, vec![Fault::Answer(reply); times]);
    }

    pub(crate) fn seen(&self, pattern: &str) -> Vec<Request> {
        self.record.lock().unwrap().requests.iter().filter(|request| request.is(pattern)).cloned().collect()
    }

    pub(crate) fn all(&self) -> Vec<Request> {
        self.record.lock().unwrap().requests.clone()
    }

    /// Drops the requests so far, and the faults to come.
    pub(crate) fn reset(&self) {
        *self.record.lock().unwrap() = Record::default();
    }
}

fn serve(mut stream: TcpStream, handle: &impl Fn(&Request) -> Reply, record: &Mutex<Record>) -> io::Result<()> {
    let request = Request::read(&stream)?;
    let mut record = record.lock().unwrap();
    record.requests.push(request.clone());
    let fault = record.faults.iter().position(|(pattern, _)| request.is(pattern)).map(|at| record.faults.remove(at).1);
    drop(record);
    let reply = match fault {
        None => handle(&request),
        Some(Fault::Answer(reply)) => reply,
        Some(Fault::Hangup) => {
            handle(&request);
            return Ok(());
        }
        Some(Fault::Silence) => return io::copy(&mut stream, &mut io::sink()).map(drop),
    };
    let headers: String = reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head = format!(
        "HTTP/1.1 {} X\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n",
        reply.status,
        reply.body.len()
    );
    stream.write_all(&[head.as_bytes(), &reply.body].concat())
}
