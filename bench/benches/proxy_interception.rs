//! What interception costs: the time of a request on a kept connection, the rate of a download, and memory.
//!
//! Each proxy is a process of its own with one thread, as `proxy serve` has. Client and origin share another thread.
//! The routes take turns request by request, so load on the machine falls on all alike. It exits 1 on a missed target.
#![allow(clippy::disallowed_methods, reason = "tests set their scenes with plain calls")]
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]
#![expect(deprecated, reason = "the benchmark's own ends need no post-quantum key exchange")]

use std::convert::Infallible;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http_body_util::{BodyExt, Channel, Either, Full};
use hyper::body::Incoming;
use hyper::client::conn as client;
use hyper::server::conn as server;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use palisade_policies::hosts::{Entry, RequestRules};
use palisade_proxy::{AccessLog, Authority, Credential, Interception, LogFormat, Policy, Proxy};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

const VALUE: &str = "ghp_madeUpRealValue0123456789abcdefghijk";
const PLACEHOLDER: &str = "ghp_madeUpStandIn00123456789abcdefghijkl";
const REQUESTS: usize = 5000;
const MIB: usize = 1024 * 1024;
const ADDED_AT_MOST_MICROSECONDS: f64 = 1000.0;
/// From the peak after 64 MiB to the peak after 1 GiB more.
const GROWTH_AT_MOST_MIB: f64 = 4.0;
const DOWNLOAD_AT_LEAST: f64 = 0.8;
const IDLE_AT_MOST_KIB: f64 = 30.0;
/// Two descriptors each here and in the proxy, within the usual limit of 1,024.
const IDLE_CONNECTIONS: usize = 400;
const ROUNDS: usize = 5;
/// One with a credential, one with only request rules, and one with neither.
const NAMES: [&str; 3] = ["bound.test", "ruled.test", "other.test"];

type Body = Either<Full<Bytes>, Channel<Bytes>>;

/// Small, or for `mebibytes`, a stream of text that is not all alike.
fn body(mebibytes: usize) -> Body {
    let text = |length| Bytes::from_iter((0..length).map(|at: usize| b' ' + (at * at % 251 % 95) as u8));
    if mebibytes == 0 {
        return Either::Left(Full::new(text(1024)));
    }
    let ((mut sender, body), piece) = (Channel::new(1), text(MIB / 16));
    tokio::spawn(async move {
        for _ in 0..mebibytes * 16 {
            sender.send_data(piece.clone()).await.unwrap();
        }
    });
    Either::Right(body)
}

async fn length(mut body: Incoming) -> usize {
    let mut total = 0;
    while let Some(frame) = body.frame().await {
        total += frame.unwrap().data_ref().map_or(0, Bytes::len);
    }
    total
}

async fn answer(request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
    let (has_value, mebibytes) =
        (request.headers()["x-api-key"] == VALUE, request.uri().query().unwrap().parse().unwrap());
    let received = length(request.into_body()).await;
    Ok(Response::builder().header("x-seen", format!("{has_value} {received}")).body(body(mebibytes)).unwrap())
}

/// Its port, and its certificate in PEM.
async fn start_origin() -> (u16, String) {
    let made = rcgen::generate_simple_self_signed(NAMES.map(String::from)).unwrap();
    let pem = format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        BASE64_STANDARD.encode(made.cert.der())
    );
    let key = made.signing_key.serialize_der().try_into().unwrap();
    let mut config =
        ServerConfig::builder().with_no_client_auth().with_single_cert(vec![made.cert.into()], key).unwrap();
    config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
    let (acceptor, listener) = (TlsAcceptor::from(Arc::new(config)), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            let stream = acceptor.accept(stream).await.unwrap();
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            let (stream, service) = (TokioIo::new(stream), service_fn(answer));
            match is_http2 {
                true => {
                    tokio::spawn(server::http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service))
                }
                false => tokio::spawn(server::http1::Builder::new().serve_connection(stream, service)),
            };
        }
    });
    (port, pem)
}

/// The child's side. It prints its port and its authority, and ends with its input.
async fn be_proxy(port: u16, root: &str, intercepts: bool) {
    let entries = NAMES.map(|name| format!("{name}:{port}").parse::<Entry>().unwrap());
    let policy = Policy::builder().allow(entries.clone()).allow_addresses(["127.0.0.1/32".parse().unwrap()]);
    let log = AccessLog::open("/dev/null".as_ref(), LogFormat::Squid).unwrap();
    let mut proxy = Proxy::builder(policy.tls_ports([port]).build().unwrap()).access_log(log.rotate_at(None));
    for name in NAMES {
        proxy = proxy.resolve(name.parse().unwrap(), [127, 0, 0, 1].into());
    }
    let (authority, [Entry::Rule(bound), ruled, _]) = (Arc::new(Authority::generate().unwrap()), entries) else {
        panic!()
    };
    if intercepts {
        let allow = [format!("read-only {bound}"), format!("POST {bound}/v1/*"), format!("POST {ruled}/v1/*")]
            .map(|rule| rule.parse().unwrap());
        let credential = Credential::new(PLACEHOLDER, VALUE, &[bound], &[]).unwrap();
        let rules = RequestRules::new(&allow, &[]).unwrap();
        proxy = proxy.interception(Interception::new(authority.clone(), root, vec![credential], rules).unwrap());
    }
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    println!("{} {}", listener.local_addr().unwrap().port(), authority.certificate_pem().replace('\n', "|"));
    proxy.build().serve(listener).unwrap();
    let _ = tokio::task::spawn_blocking(|| std::io::stdin().read(&mut [0])).await;
}

struct Running {
    child: Child,
    port: u16,
    authority: String,
}

impl Running {
    fn start((port, root): &(u16, String), intercepts: bool) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["be-proxy", &port.to_string(), root, &intercepts.to_string()]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (port, authority) = line.split_once(' ').unwrap();
        Self { child, port: port.parse().unwrap(), authority: authority.replace('|', "\n") }
    }

    /// `field` is `VmHWM:` for the peak, or `VmRSS:` for the present.
    fn mebibytes(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).expect("this needs Linux");
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}

enum Sender {
    Http1(client::http1::SendRequest<Body>),
    Http2(client::http2::SendRequest<Body>),
}

struct Route {
    sender: Sender,
    authority: String,
    is_bound: bool,
}

impl Route {
    async fn open(origin: &(u16, String), proxy: Option<&Running>, name: &'static str, protocol: &str) -> Self {
        let (authority, is_intercepted) = (format!("{name}:{}", origin.0), name != "other.test");
        let mut stream = TcpStream::connect(("127.0.0.1", proxy.map_or(origin.0, |proxy| proxy.port))).await.unwrap();
        stream.set_nodelay(true).unwrap();
        if proxy.is_some() {
            stream.write_all(format!("CONNECT {authority} HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
            stream.read_exact(&mut [0; "HTTP/1.1 200 Connection established\r\n\r\n".len()]).await.unwrap();
        }
        let root = proxy.filter(|_| is_intercepted).map_or(&origin.1, |proxy| &proxy.authority);
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(root.as_bytes()).unwrap()).unwrap();
        let connector =
            TlsConnector::from(Arc::new(ClientConfig::builder().with_root_certificates(roots).with_no_client_auth()));
        let stream =
            connector.with_alpn(vec![protocol.into()]).connect(name.try_into().unwrap(), stream).await.unwrap();
        let sender = if protocol == "h2" {
            let (sender, connection) =
                client::http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
            tokio::spawn(connection);
            Sender::Http2(sender)
        } else {
            let (sender, connection) = client::http1::handshake(TokioIo::new(stream)).await.unwrap();
            tokio::spawn(connection);
            Sender::Http1(sender)
        };
        Self { sender, authority, is_bound: name == "bound.test" }
    }

    /// The seconds that it takes to send and fetch so many MiB. For 0, that is 1 KiB.
    async fn exchange(&mut self, up: usize, down: usize) -> f64 {
        let size = |mebibytes: usize| (mebibytes * MIB).max(1024);
        let request =
            Request::post(format!("https://{}/v1/messages?{down}", self.authority)).header("host", &self.authority);
        let request =
            request.header("x-api-key", PLACEHOLDER).header("content-length", size(up)).body(body(up)).unwrap();
        let start = Instant::now();
        let response = match &mut self.sender {
            Sender::Http1(sender) => {
                sender.ready().await.unwrap();
                sender.send_request(request).await.unwrap()
            }
            Sender::Http2(sender) => sender.send_request(request).await.unwrap(),
        };
        assert_eq!(response.headers()["x-seen"], format!("{} {}", self.is_bound, size(up)));
        assert_eq!(length(response.into_body()).await, size(down));
        start.elapsed().as_secs_f64()
    }
}

async fn compare(origin: &(u16, String), protocol: &str) -> bool {
    let (plain, intercepting) = (Running::start(origin, false), Running::start(origin, true));
    let mut routes = Vec::new();
    for (title, proxy, name) in [
        ("no proxy", None, "other.test"),
        ("tunnel", Some(&plain), "other.test"),
        ("tunnel beside an intercepted host", Some(&intercepting), "other.test"),
        ("intercepted", Some(&intercepting), "bound.test"),
    ] {
        routes.push((title, Route::open(origin, proxy, name, protocol).await, Vec::new()));
    }
    for round in 0..REQUESTS {
        // Each round in another order, so that no route always finds its proxy awake.
        for turn in 0..4 {
            let (_, route, times) = &mut routes[turn ^ (round % 4)];
            times.push(route.exchange(0, 0).await * 1e6);
        }
    }
    println!("\n| {protocol} | Median, µs | 99th percentile, µs |\n|---|---|---|");
    for (title, _, times) in &mut routes {
        times.sort_by(f64::total_cmp);
        println!("| {title} | {:.0} | {:.0} |", times[REQUESTS / 2], times[REQUESTS * 99 / 100]);
    }
    let added = routes[3].2[REQUESTS / 2] - routes[0].2[REQUESTS / 2];
    println!("\nInterception adds {added:.0} µs to no proxy at all (target: under {ADDED_AT_MOST_MICROSECONDS}).");

    let fresh = Running::start(origin, true);
    let mut route = Route::open(origin, Some(&fresh), "bound.test", protocol).await;
    route.exchange(64, 64).await;
    let before = fresh.mebibytes("VmHWM:");
    route.exchange(1024, 1024).await;
    let after = fresh.mebibytes("VmHWM:");
    println!(
        "Peak memory: {before:.1} MiB after 64 MiB each way, {after:.1} MiB after 1 GiB (target: at most {GROWTH_AT_MOST_MIB} more)."
    );
    let met = [downloads(origin, protocol).await, idle_connections(origin, protocol).await];
    added < ADDED_AT_MOST_MICROSECONDS && after - before <= GROWTH_AT_MOST_MIB && met == [true; 2]
}

/// A registry on the default list is intercepted, but has no credential to be scrubbed for.
async fn downloads(origin: &(u16, String), protocol: &str) -> bool {
    let proxy = Running::start(origin, true);
    let mut direct = Route::open(origin, None, "other.test", protocol).await;
    let mut medians = Vec::new();
    for (title, name) in [("intercepted", "ruled.test"), ("intercepted and scrubbed", "bound.test")] {
        let (mut route, mut ratios) = (Route::open(origin, Some(&proxy), name, protocol).await, Vec::new());
        for _ in 0..ROUNDS {
            ratios.push(direct.exchange(0, 256).await / route.exchange(0, 256).await);
        }
        ratios.sort_by(f64::total_cmp);
        let (least, median, most) = (ratios[0], ratios[ROUNDS / 2], ratios[ROUNDS - 1]);
        println!(
            "A download, {title}, over no proxy: {median:.2} ({least:.2} to {most:.2}; target: {DOWNLOAD_AT_LEAST})."
        );
        medians.push(median);
    }
    medians[0] >= DOWNLOAD_AT_LEAST
}

async fn idle_connections(origin: &(u16, String), protocol: &str) -> bool {
    let (proxy, mut routes) = (Running::start(origin, true), Vec::new());
    Route::open(origin, Some(&proxy), "bound.test", protocol).await.exchange(0, 0).await;
    let before = proxy.mebibytes("VmRSS:");
    let each = || (proxy.mebibytes("VmRSS:") - before) * 1024.0 / IDLE_CONNECTIONS as f64;
    for _ in 0..IDLE_CONNECTIONS {
        let mut route = Route::open(origin, Some(&proxy), "bound.test", protocol).await;
        route.exchange(0, 0).await;
        routes.push(route);
    }
    let idle = each();
    drop(routes);
    tokio::time::sleep(Duration::from_secs(5)).await;
    println!(
        "An idle connection takes {idle:.1} KiB, of which {:.1} stay once it is closed (target: {IDLE_AT_MOST_KIB}).",
        each()
    );
    idle <= IDLE_AT_MOST_KIB && each() <= idle / 10.0
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    if let [_, verb, port, root, intercepts] = &env::args().collect::<Vec<_>>()[..]
        && verb == "be-proxy"
    {
        be_proxy(port.parse().unwrap(), root, intercepts == "true").await;
        return ExitCode::SUCCESS;
    }
    let origin = start_origin().await;
    let met = [compare(&origin, "http/1.1").await, compare(&origin, "h2").await];
    if met == [true; 2] { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
