//! The verified connection to the origin that belongs to one client's connection. It is made again when it closes.

use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use palisade_policies::hosts::Host;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_rustls::rustls::pki_types::ServerName;

use super::tapped::ObservedStream;
use crate::dial::{Upstream, dial};
use crate::failure::Failure;
use crate::http::Io;
use crate::http::forward::retryable_copy;
use crate::http::framing::MAX_HEAD;
use crate::policy::Permit;
use crate::route::Route;
use crate::shared::Shared;
use crate::stream::{Stream, watchdog};
use crate::upload::Upload;

/// Room for several streams whose readers have stalled, each with hyper's 2 MiB, before the others wait too.
const CONNECTION_WINDOW: u32 = 16 * 1024 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Http2,
    Http1,
}

impl Protocol {
    pub(super) fn name(self) -> &'static [u8] {
        match self {
            Self::Http2 => b"h2",
            Self::Http1 => b"http/1.1",
        }
    }

    /// Those that a client offers, best first. One that names none speaks HTTP/1.1.
    pub(super) fn from_alpn<'a>(names: Option<impl Iterator<Item = &'a [u8]>>) -> Vec<Self> {
        let names: Vec<_> = names.into_iter().flatten().collect();
        let known: Vec<_> =
            [Self::Http2, Self::Http1].into_iter().filter(|ours| names.contains(&ours.name())).collect();
        if known.is_empty() { vec![Self::Http1] } else { known }
    }
}

enum Sender {
    Http1(http1::SendRequest<Upload>),
    Http2(http2::SendRequest<Upload>),
}

type Pending = Pin<Box<dyn Future<Output = Result<Response<Incoming>, TrySendError<Request<Upload>>>> + Send>>;

struct Link {
    sender: Sender,
    carrier: OriginSocket,
}

/// The connection that an answer came on.
#[derive(Clone)]
pub(super) struct OriginSocket {
    pub(super) route: Route,
    pub(super) stream: Arc<Stream>,
}

pub(super) struct Origin {
    shared: Arc<Shared>,
    permit: Permit,
    protocol: Protocol,
    link: Mutex<Option<Link>>,
}

impl Origin {
    /// A failure is not reported here: the first request tries again, and can explain it to the client.
    pub(super) async fn connect(
        shared: &Arc<Shared>,
        permit: &Permit,
        upstream: Upstream,
        offered: &[Protocol],
    ) -> Self {
        let link = Link::over(shared, permit, upstream, offered).await.ok();
        let protocol = link.as_ref().map(Link::protocol).or(offered.last().copied()).unwrap_or(Protocol::Http1);
        Self { shared: Arc::clone(shared), permit: permit.clone(), protocol, link: Mutex::new(link) }
    }

    /// For requests that come outside any tunnel. The first one dials.
    pub(super) fn unconnected(shared: &Arc<Shared>, permit: Permit) -> Self {
        Self { shared: Arc::clone(shared), permit, protocol: Protocol::Http1, link: Mutex::default() }
    }

    pub(super) fn protocol(&self) -> Protocol {
        self.protocol
    }

    pub(super) fn permit(&self) -> &Permit {
        &self.permit
    }

    /// An origin may close a kept connection just as we use it. What it never got, or may get twice, is sent again.
    pub(super) async fn send(&self, request: Request<Upload>) -> Result<(Response<Incoming>, OriginSocket), Failure> {
        let spare = retryable_copy(&request);
        let (pending, carrier) = self.start(request, false).await?;
        let mut failed = match pending.await {
            Ok(response) => return Ok((response, carrier)),
            Err(failed) => failed,
        };
        let bad_answer = |failed: TrySendError<_>| Failure::BadAnswer(failed.into_error().to_string());
        let Some(again) = failed.take_message().or(spare).filter(|_| !failed.error().is_parse()) else {
            return Err(bad_answer(failed));
        };
        let (pending, carrier) = self.start(again, true).await?;
        Ok((pending.await.map_err(bad_answer)?, carrier))
    }

    async fn start(&self, request: Request<Upload>, reconnect: bool) -> Result<(Pending, OriginSocket), Failure> {
        let mut slot = self.link.lock().await;
        let mut kept = slot.take().filter(|_| !reconnect);
        let is_ready = match kept.as_mut().map(|link| &mut link.sender) {
            Some(Sender::Http1(sender)) => sender.ready().await.is_ok(),
            Some(Sender::Http2(sender)) => !sender.is_closed(),
            None => false,
        };
        let link = slot.insert(match kept.filter(|_| is_ready) {
            Some(link) => link,
            None => Box::pin(self.redial()).await?,
        });
        let pending: Pending = match &mut link.sender {
            Sender::Http1(sender) => Box::pin(sender.try_send_request(request)),
            Sender::Http2(sender) => Box::pin(sender.try_send_request(request)),
        };
        Ok((pending, link.carrier.clone()))
    }

    async fn redial(&self) -> Result<Link, Failure> {
        Link::over(&self.shared, &self.permit, dial(&self.shared, &self.permit).await?, &[self.protocol]).await
    }
}

impl Link {
    async fn over(
        shared: &Arc<Shared>,
        permit: &Permit,
        upstream: Upstream,
        offered: &[Protocol],
    ) -> Result<Self, Failure> {
        let unverified = |error: &dyn std::fmt::Display| Failure::Unverified(error.to_string());
        let name = match &permit.destination().host {
            Host::Name(name) => ServerName::try_from(name.to_string()).map_err(|error| unverified(&error))?,
            Host::Address(address) => ServerName::from(*address),
        };
        let interception = shared.for_origins()?;
        let carrier = OriginSocket { route: upstream.route, stream: upstream.stream };
        let socket = TokioIo::new(Io::after(Arc::clone(&carrier.stream), upstream.early));
        let names = offered.iter().map(|protocol| protocol.name().into()).collect();
        let connecting = timeout(shared.limits.setup, interception.upstream().with_alpn(names).connect(name, socket));
        let stream = connecting.await.map_err(|_| Failure::TimedOut)?.map_err(|error| unverified(&error))?;

        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(Protocol::Http2.name());
        let stream = TokioIo::new(ObservedStream::new(Box::new(stream), None));
        let bad_answer = |error: hyper::Error| Failure::BadAnswer(error.to_string());
        let sender = if is_http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.initial_connection_window_size(CONNECTION_WINDOW).max_header_list_size(MAX_HEAD as u32);
            let (sender, connection) = builder.handshake(stream).await.map_err(bad_answer)?;
            drive(shared, permit, &carrier, connection);
            Sender::Http2(sender)
        } else if offered.contains(&Protocol::Http1) {
            let mut builder = http1::Builder::new();
            builder.preserve_header_case(true).title_case_headers(true);
            let (sender, connection) = builder.handshake(stream).await.map_err(bad_answer)?;
            drive(shared, permit, &carrier, connection.with_upgrades());
            Sender::Http1(sender)
        } else {
            return Err(Failure::BadAnswer("it does not speak HTTP/2, and the client spoke nothing else".into()));
        };
        Ok(Self { sender, carrier })
    }

    fn protocol(&self) -> Protocol {
        match self.sender {
            Sender::Http1(_) => Protocol::Http1,
            Sender::Http2(_) => Protocol::Http2,
        }
    }
}

fn drive(shared: &Arc<Shared>, permit: &Permit, carrier: &OriginSocket, connection: impl Future + Send + 'static) {
    let (shared, permit, OriginSocket { route, stream }) = (Arc::clone(shared), permit.clone(), carrier.clone());
    tokio::spawn(async move {
        tokio::select! {
            biased;
            () = shared.revoked(&permit, route) => {}
            _ = connection => return,
            () = watchdog([&stream], shared.limits.idle) => {}
        }
        // HTTP/2 has a task of its own, which only this ends.
        let _ = stream.socket().shutdown(Shutdown::Both);
    });
}
