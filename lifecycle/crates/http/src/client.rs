//! Connects, directly or through the proxy, and sends one request.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use palisade_policies::hosts::Host;
use palisade_proxy::{Destination, Parent, connect_through, lookup};
use palisade_system::{loopback, variables};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};

use crate::error::Error;
use crate::interruptible::interruptible;
use crate::request::Request;
use crate::response::{BufferedResponse, Response};
use crate::url::Url;

const TIMEOUT_VARIABLE: &str = "PALISADE_HTTP_TIMEOUT";

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

pub struct Client {
    proxy: Option<Parent>,
    tls: OnceLock<Result<TlsConnector, rustls::Error>>,
    /// For making a connection, and then for the answer.
    pub(super) timeout: Duration,
}

impl Client {
    pub fn new() -> Result<Self> {
        let timeout = variables::seconds(TIMEOUT_VARIABLE)?.unwrap_or(DEFAULT_TIMEOUT);
        Ok(Self { proxy: Parent::from_environment()?, tls: OnceLock::new(), timeout })
    }

    /// One that trusts `roots`, which are certificates in PEM, in place of the system's.
    pub fn trusting(roots: &str) -> Result<Self> {
        let tls = tls_with_roots(CertificateDer::pem_slice_iter(roots.as_bytes()).flatten().collect());
        Ok(Self { tls: tls.into(), ..Self::new()? })
    }

    /// A proxy's loopback is not ours, and it would see a credential that is sent there in the clear.
    fn proxy_for(&self, destination: &Destination) -> Option<&Parent> {
        self.proxy.as_ref().filter(|proxy| proxy.carries(destination) && !loopback::is_loopback(&destination.host))
    }

    pub fn is_proxied(&self, destination: &Destination) -> bool {
        self.proxy_for(destination).is_some()
    }

    /// Sends once, and reads the whole answer.
    pub fn send(&self, request: &Request) -> Result<BufferedResponse, Error> {
        self.open(request)?.into_buffered()
    }

    /// Sends once, and leaves the body to be read. It blocks, so it is not for use inside a runtime.
    pub fn open(&self, request: &Request) -> Result<Response, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Error::Unsent(error.into()))?;
        let outcome = runtime.block_on(interruptible(self.exchange(request, None)));
        let (response, deadline) = outcome.map_err(|signal| Error::Unanswered(signal.into()))??;
        Ok(Response::new(runtime, response, deadline))
    }

    /// As [`Self::open`], inside a runtime, for a caller that has looked the host up and judged its addresses.
    pub async fn open_at(&self, request: &Request, addresses: &[IpAddr]) -> Result<hyper::Response<Incoming>, Error> {
        Ok(self.exchange(request, Some(addresses)).await?.0)
    }

    async fn exchange(
        &self,
        request: &Request,
        addresses: Option<&[IpAddr]>,
    ) -> Result<(hyper::Response<Incoming>, tokio::time::Instant), Error> {
        let message = request.to_message().map_err(Error::Unsent)?;
        let destination = request.url().destination();
        // A path or a query may hold a token, so neither is logged.
        tracing::info!(through_proxy = self.is_proxied(destination), "{} request to {destination}", request.method());
        let connection = timeout(self.timeout, self.connect(request.url(), addresses))
            .await
            .unwrap_or_else(|_| Err(anyhow!("the connection timed out")))
            .with_context(|| format!("cannot connect to {destination}"))
            .map_err(Error::Unsent)?;
        let deadline = tokio::time::Instant::now() + self.timeout + request.extra_time();
        let answer = async {
            let (mut sender, driver) = hyper::client::conn::http1::handshake(TokioIo::new(connection)).await?;
            tokio::spawn(driver);
            sender.send_request(message).await
        };
        match tokio::time::timeout_at(deadline, answer).await {
            Ok(Ok(response)) => {
                tracing::info!("{destination} answered {}", response.status());
                Ok((response, deadline))
            }
            Ok(Err(error)) => Err(Error::Unanswered(anyhow!(error).context(format!("{destination} gave no answer")))),
            Err(_) => Err(Error::Unanswered(anyhow!("{destination} did not answer in time"))),
        }
    }

    async fn connect(&self, url: &Url, addresses: Option<&[IpAddr]>) -> Result<Box<dyn Connection>> {
        let destination = url.destination();
        let stream = match (self.proxy_for(destination), addresses) {
            (Some(proxy), _) => {
                let (stream, early) = connect_through(proxy, destination).await?;
                ensure!(early.is_empty(), "the server sent unexpected data before the request");
                stream.set_nonblocking(true)?;
                TcpStream::from_std(stream)?
            }
            (None, Some(addresses)) => connect_to_first(addresses, destination.port).await?,
            (None, None) => connect_to_first(&lookup(&destination.host).await?, destination.port).await?,
        };
        if !url.is_tls() {
            return Ok(Box::new(stream));
        }
        let name = match &destination.host {
            Host::Name(name) => ServerName::try_from(name.to_string())?,
            Host::Address(address) => ServerName::from(*address),
        };
        let tls = self.tls.get_or_init(|| tls_with_roots(rustls_native_certs::load_native_certs().certs));
        Ok(Box::new(tls.clone()?.connect(name, stream).await?))
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange")]
fn tls_with_roots(certificates: Vec<CertificateDer>) -> Result<TlsConnector, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    let config = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    Ok(Arc::new(config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth())
        .into())
}

/// A few addresses of each family are tried at once, so that a dead one costs no time.
async fn connect_to_first(addresses: &[IpAddr], port: u16) -> Result<TcpStream> {
    let family = |v6| addresses.iter().filter(move |address| address.is_ipv6() == v6).take(2);
    let mut attempts: JoinSet<_> =
        family(false).chain(family(true)).map(|&address| TcpStream::connect(SocketAddr::new(address, port))).collect();
    let mut problem = anyhow!("the host name has no address");
    while let Some(attempt) = attempts.join_next().await {
        match attempt? {
            Ok(stream) => return Ok(stream),
            Err(error) => problem = error.into(),
        }
    }
    Err(problem)
}
