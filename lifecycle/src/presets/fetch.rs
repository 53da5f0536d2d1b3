//! One bounded HTTP request, with no credentials, through the host's own proxy if it has one.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::Request;
use hyper::body::Bytes;
use hyper::header::{ACCEPT, HOST, LOCATION, USER_AGENT};
use hyper_util::rt::TokioIo;
use palisade_policies::hosts::Host;
use palisade_proxy::{Parent, connect_through};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};

use super::url::Url;

const MAX_PAGE: usize = 4 * 1024 * 1024;
/// npm's short listing, and Python's page of links.
const FORMATS: &str = "application/vnd.npm.install-v1+json, text/html, */*;q=0.5";

pub(super) enum Page {
    Found(String),
    Moved(String),
    /// It wants a login, or has no such page.
    Withheld,
}

pub(super) struct Fetcher {
    proxy: Option<Parent>,
    tls: OnceLock<Result<TlsConnector, rustls::Error>>,
}

impl Fetcher {
    pub(super) fn new() -> Result<Self> {
        Ok(Self { proxy: Parent::from_environment()?, tls: OnceLock::new() })
    }

    pub(super) fn is_proxied(&self, url: &Url) -> bool {
        self.proxy.as_ref().is_some_and(|proxy| proxy.carries(&url.destination))
    }

    pub(super) async fn fetch(&self, method: &str, url: &Url, addresses: &[IpAddr]) -> Result<Page> {
        let stream = match self.proxy.as_ref().filter(|_| self.is_proxied(url)) {
            Some(proxy) => {
                let (stream, early) = connect_through(proxy, &url.destination).await?;
                ensure!(early.is_empty(), "it spoke before it was asked");
                stream.set_nonblocking(true)?;
                TcpStream::from_std(stream)?
            }
            None => connect(addresses, url.destination.port).await?,
        };
        if !url.tls {
            return exchange(stream, method, url).await;
        }
        let name = match &url.destination.host {
            Host::Name(name) => ServerName::try_from(name.to_string())?,
            Host::Address(address) => ServerName::from(*address),
        };
        exchange(self.tls.get_or_init(system_trust).clone()?.connect(name, stream).await?, method, url).await
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, and these requests carry no secret")]
fn system_trust() -> Result<TlsConnector, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let config = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    Ok(Arc::new(config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth())
        .into())
}

/// There are only seconds to spend, so a few addresses of each family are tried at once.
async fn connect(addresses: &[IpAddr], port: u16) -> Result<TcpStream> {
    let family = |v6| addresses.iter().filter(move |address| address.is_ipv6() == v6).take(2);
    let mut attempts: JoinSet<_> =
        family(false).chain(family(true)).map(|&address| TcpStream::connect(SocketAddr::new(address, port))).collect();
    let mut problem = anyhow!("it has no address");
    while let Some(attempt) = attempts.join_next().await {
        match attempt? {
            Ok(stream) => return Ok(stream),
            Err(error) => problem = error.into(),
        }
    }
    Err(problem)
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    method: &str,
    url: &Url,
) -> Result<Page> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = Request::builder()
        .method(method)
        .uri(&url.path)
        .header(HOST, url.authority())
        .header(ACCEPT, FORMATS)
        .header(USER_AGENT, concat!("palisade/", env!("CARGO_PKG_VERSION")));
    let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
    match response.status().as_u16() {
        200..300 => {
            let body = Limited::new(response.into_body(), MAX_PAGE).collect().await.map_err(|error| anyhow!(error))?;
            Ok(Page::Found(String::from_utf8_lossy(&body.to_bytes()).into_owned()))
        }
        300..400 => {
            let location = response.headers().get(LOCATION).context("it redirects to nowhere")?;
            Ok(Page::Moved(location.to_str()?.into()))
        }
        400..429 | 501 => Ok(Page::Withheld),
        status => bail!("it answered {status}"),
    }
}
