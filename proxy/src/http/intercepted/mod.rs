//! A tunnel whose TLS we open. The client gets whichever version of HTTP the origin agrees to, so none is translated.

mod exchange;
mod forge;
mod local;
mod origin;
mod scrubbed;
mod tapped;
mod untunnelled;
mod websocket;

use std::pin::pin;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::rustls::server::Acceptor;
use tokio_rustls::server::TlsStream;

pub(super) use self::exchange::Reply;
use self::exchange::Session;
use self::origin::{Origin, Protocol};
use self::tapped::ObservedStream;
pub(super) use self::untunnelled::Untunnelled;
use super::Io;
use super::framing::MAX_HEAD;
use crate::client::Client;
use crate::dial::Upstream;
use crate::failure::Failure;
use crate::lock::lock;
use crate::policy::{Permit, Traffic};
use crate::shared::Stage;
use crate::stream::watchdog;
use crate::tunnel::{Handover, InterceptedTunnel, admit_hello};

type Socket = TokioIo<Io>;

const TLS_HANDSHAKE: u8 = 22;

impl InterceptedTunnel {
    /// Gives the connection back only if it turns out to carry plain HTTP.
    pub(crate) async fn serve(mut self, client: &Arc<Client>, early: Bytes) -> Option<(Handover, Bytes)> {
        let (shared, mut received) = (&client.shared, early.to_vec());
        if self.permit.traffic() == Traffic::InterceptedWeb {
            if received.is_empty() {
                let _ = timeout(shared.limits.setup, client.stream.read_more(&mut received)).await;
            }
            if *received.first()? != TLS_HANDSHAKE {
                self.record.discard();
                return Some((Handover::Http(self.permit.destination().clone()), received.into()));
            }
        }
        if !admit_hello(client, &self.permit, &mut self.record, &mut received).await {
            return None;
        }
        let Self { permit, upstream, mut record } = self;
        let route = upstream.route;
        let serving = async {
            // The origin's handshake has a limit of its own within this one.
            let shaking = Box::pin(handshake(client, &permit, upstream, received.into()));
            match timeout(2 * shared.limits.setup, shaking).await.unwrap_or(Err(Failure::TimedOut)) {
                Ok((stream, origin)) => {
                    record.discard();
                    serve_requests(Session::new(client, origin), stream).await;
                }
                Err(failure) => drop(record.fail(&failure)),
            }
        };
        tokio::select! {
            biased;
            () = shared.revoked(&permit, route) => client.stream.reset_on_close(),
            () = serving => {}
            () = watchdog([&client.stream], shared.limits.idle) => client.stream.reset_on_close(),
        }
        None
    }
}

async fn handshake(
    client: &Client,
    permit: &Permit,
    upstream: Upstream,
    hello: Bytes,
) -> Result<(Box<TlsStream<Socket>>, Origin), Failure> {
    let failed = |error: &dyn std::fmt::Display| Failure::Handshake(error.to_string());
    let socket = TokioIo::new(Io::after(Arc::clone(&client.stream), hello));
    let start = LazyConfigAcceptor::new(Acceptor::default(), socket).await.map_err(|error| failed(&error))?;
    let offered = Protocol::from_alpn(start.client_hello().alpn());
    let origin = Origin::connect(&client.shared, permit, upstream, &offered).await;
    let interception = client.shared.interception().ok_or_else(|| failed(&"interception has ended"))?;
    let mut config = interception.authority().serving(&permit.destination().host).map_err(|error| failed(&error))?;
    config.alpn_protocols = vec![origin.protocol().name().into()];
    // Boxed, since each future that it passes through would otherwise keep room for it.
    Ok((Box::new(start.into_stream(config.into()).await.map_err(|error| failed(&error))?), origin))
}

async fn serve_requests(session: Arc<Session>, stream: Box<TlsStream<Socket>>) {
    let (client, shared) = (&session.client, &session.client.shared);
    let service = service_fn(|request| Box::pin(Arc::clone(&session).answer(request)));
    let stream = TokioIo::new(ObservedStream::new(stream, session.tap.clone()));
    let ended = match session.origin.protocol() {
        Protocol::Http1 => {
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(shared.limits.setup).max_buf_size(MAX_HEAD);
            builder.auto_date_header(false).preserve_header_case(true).title_case_headers(true);
            let connection = builder.serve_connection(stream, service).with_upgrades();
            until_drained(client, connection, http1::UpgradeableConnection::graceful_shutdown).await
        }
        Protocol::Http2 => {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.auto_date_header(false).max_header_list_size(MAX_HEAD as u32);
            until_drained(client, builder.serve_connection(stream, service), http2::Connection::graceful_shutdown).await
        }
    };
    let switched = take(&session.switched);
    match (ended, switched) {
        (Ok(()), Some(websocket)) => Box::pin(websocket.relay(client)).await,
        (Err(error), _) => crate::http::errors::note_broken(client, &error),
        (Ok(()), None) => {}
    }
}

fn take<T>(slot: &Mutex<Option<T>>) -> Option<T> {
    lock(slot).take()
}

async fn until_drained<C: Future>(
    client: &Client,
    connection: C,
    finish_up: impl FnOnce(std::pin::Pin<&mut C>),
) -> C::Output {
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        ended = &mut connection => return ended,
        () = client.shared.wait_for_stage(Stage::Draining) => finish_up(connection.as_mut()),
    }
    connection.await
}
