//! Interception, with a TLS origin that the test plays by hand.
#![expect(deprecated, reason = "the test's own ends need no post-quantum key exchange")]

mod credentials;
mod http2;
mod rules;
mod streams;

use std::net::TcpStream;
use std::sync::Arc;
use std::thread;

use palisade_policies::hosts::{Entry, RequestRule, RequestRules};
use palisade_proxy::{Authority, Credential, Interception, LogFormat};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};

use crate::support::{End, Origin, Rig, allowing};

const REAL: &str = "key_the-real-value-0123";
const PLACEHOLDER: &str = "key_only-a-placeholder0";

type Near = End<StreamOwned<ClientConnection, TcpStream>>;
type Far = End<StreamOwned<ServerConnection, TcpStream>>;

/// `a.test` and `b.test` are allowed at one origin, and only the first has the credential.
struct Scene {
    rig: Rig,
    origin: Origin,
    /// `a.test:PORT`
    bound: String,
    authority: Arc<Authority>,
    /// The origin's certificate in PEM, which is its own root.
    certificate: String,
    server: ServerConfig,
}

fn self_signed(names: &[&str]) -> (String, ServerConfig) {
    use base64::Engine;
    let made = rcgen::generate_simple_self_signed(names.iter().map(|&name| name.into()).collect::<Vec<_>>()).unwrap();
    let encoded = base64::prelude::BASE64_STANDARD.encode(made.cert.der());
    let key = made.signing_key.serialize_der().try_into().unwrap();
    let config = ServerConfig::builder().with_no_client_auth().with_single_cert(vec![made.cert.into()], key).unwrap();
    (format!("-----BEGIN CERTIFICATE-----\n{encoded}\n-----END CERTIFICATE-----\n"), config)
}

fn trusting(pem: &str) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()).unwrap();
    ClientConfig::builder().with_root_certificates(roots).with_no_client_auth()
}

impl Scene {
    fn new(rules: &[&str]) -> Self {
        let origin = Origin::new();
        let (certificate, server) = self_signed(&["a.test", "b.test"]);
        let bound = origin.at("a.test");
        let rig = Rig::with(allowing(&[&bound, &origin.at("b.test")]), LogFormat::Json, |builder| builder);
        // As a proxy of its own would have it.
        let authority = Authority::from_secret_pem(&Authority::generate().unwrap().to_secret_pem()).unwrap().into();
        let scene = Self { rig, origin, bound, authority, certificate, server };
        scene.load(REAL, rules);
        scene
    }

    /// In `rules`, `PORT` is the origin's, and `!` marks one that denies.
    fn load(&self, value: &str, rules: &[&str]) {
        let of_kind = |denies: bool| -> Vec<RequestRule> {
            let chosen = rules.iter().filter(|rule| rule.starts_with('!') == denies);
            let port = self.origin.port.to_string();
            chosen.map(|rule| rule.trim_start_matches('!').replace("PORT", &port).parse().unwrap()).collect()
        };
        let Ok(Entry::Rule(host)) = self.bound.parse() else { panic!() };
        let credential = Credential::new(PLACEHOLDER, value, &[host], &["authorization", "x-key"]).unwrap();
        let rules = RequestRules::new(&of_kind(false), &of_kind(true)).unwrap();
        let interception = Interception::new(self.authority.clone(), &self.certificate, vec![credential], rules);
        self.rig.proxy.set_interception(interception.unwrap());
    }

    fn tunnel(&self, name: &str) -> TcpStream {
        let mut client = self.rig.connect(&self.origin.at(name));
        assert_eq!(client.response().0, 200);
        client.0
    }

    /// The origin's end of the next connection, if its handshake succeeds.
    fn accept(&self) -> Option<Far> {
        let mut stream = self.origin.accept().0;
        let mut connection = ServerConnection::new(self.server.clone().into()).unwrap();
        connection.complete_io(&mut stream).ok()?;
        Some(End(StreamOwned::new(connection, stream)))
    }

    fn shake_hands(&self, name: &'static str, root: &str) -> (Near, Option<Far>) {
        let mut stream = self.tunnel(name);
        thread::scope(|scope| {
            let far = scope.spawn(|| self.accept());
            let mut connection = ClientConnection::new(trusting(root).into(), name.try_into().unwrap()).unwrap();
            connection.complete_io(&mut stream).unwrap();
            (End(StreamOwned::new(connection, stream)), far.join().unwrap())
        })
    }

    /// A client that trusts only the sandbox's authority, so the connection is known to be intercepted.
    fn open(&self, name: &'static str) -> (Near, Far) {
        let (near, far) = self.shake_hands(name, &self.authority.certificate_pem());
        (near, far.unwrap())
    }

    /// A head for `a.test` with the placeholder in it. `more` is further lines.
    fn request(&self, line: &str, more: &str) -> String {
        format!("{line} HTTP/1.1\r\nHost: {}\r\nX-Key: {PLACEHOLDER}\r\n{more}\r\n", self.bound)
    }

    /// Opens a connection, and has a GET reach the origin.
    fn get(&self, more: &str) -> (Near, Far, String) {
        let (mut near, mut far) = self.open("a.test");
        near.send(self.request("GET /", more));
        let head = far.head();
        (near, far, head)
    }
}

const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
const SWITCHING: &str = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";

/// The data of the next chunk, which is empty for the last.
fn chunk(near: &mut Near) -> String {
    let mut line = Vec::new();
    while !line.ends_with(b"\r\n") {
        line.extend(near.take(1));
    }
    let size = usize::from_str_radix(str::from_utf8(&line).unwrap().trim(), 16).unwrap();
    let data = String::from_utf8(near.take(size)).unwrap();
    if size > 0 {
        near.expect("\r\n");
    }
    data
}
