//! Health, metrics and reload, for the operator.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue, ORIGIN};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioTimer;
use tokio::sync::Semaphore;

use crate::http::Io;
use crate::listener::{Acceptor, Listener};
use crate::log::AccessLog;
use crate::shared::{Shared, Stage};
use crate::stream::Stream;

const MAX_CONNECTIONS: usize = 16;

type Reload = Arc<dyn Fn() -> Result<String, String> + Send + Sync>;

pub(crate) fn start(shared: Arc<Shared>, listener: Listener, reload: Reload) -> io::Result<()> {
    let invalid = |problem| io::Error::new(ErrorKind::InvalidInput, problem);
    if let Some(address) = listener.tcp_address()? {
        if address.ip().to_canonical().is_unspecified() {
            return Err(invalid(
                "an admin listener cannot listen on every address, since clients could reach it; name one, such as \
                 127.0.0.1",
            ));
        }
        shared.admin.set(address).map_err(|_| invalid("there is already an admin listener"))?;
    }
    let acceptor = listener.register()?;
    tokio::spawn(async move {
        tokio::select! {
            () = accept(&shared, acceptor, reload) => {}
            () = shared.wait_for_stage(Stage::Closed) => {}
        }
    });
    Ok(())
}

async fn accept(shared: &Arc<Shared>, acceptor: Acceptor, reload: Reload) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = Arc::clone(&slots).acquire_owned().await {
        let Ok(stream) = Stream::new(acceptor.accept(|| shared.metrics.note_accept_error()).await.0) else { continue };
        let (shared, reload) = (Arc::clone(shared), Arc::clone(&reload));
        let service = service_fn(move |request| answer(request.map(drop), Arc::clone(&shared), Arc::clone(&reload)));
        tokio::spawn(async move {
            let mut server = http1::Builder::new();
            server.timer(TokioTimer::new()).keep_alive(false).half_close(true);
            let _ = server.serve_connection(Io::new(stream.into()), service).await;
            drop(slot);
        });
    }
}

async fn answer(
    request: Request<()>,
    shared: Arc<Shared>,
    reload: Reload,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (status, text) = match (request.method(), request.uri().path()) {
        _ if request.headers().contains_key(ORIGIN) => (StatusCode::FORBIDDEN, "not for web pages".into()),
        (&Method::GET | &Method::HEAD, "/health") => match health_problem(&shared) {
            // It still serves, and a restart would find no list at all.
            None if shared.metrics.is_list_stale.load(Ordering::Relaxed) => {
                (StatusCode::OK, "ok, with the old list: the last reload failed".into())
            }
            None => (StatusCode::OK, "ok".into()),
            Some(health_problem) => (StatusCode::SERVICE_UNAVAILABLE, health_problem.into()),
        },
        (&Method::GET, "/metrics") => {
            (StatusCode::OK, shared.metrics.render(shared.log.as_ref().map_or(0, AccessLog::dropped)))
        }
        (&Method::POST, "/reload") => match tokio::task::spawn_blocking(move || reload()).await {
            Ok(Ok(report)) => (StatusCode::OK, report),
            Ok(Err(problem)) => (StatusCode::UNPROCESSABLE_ENTITY, problem),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
        },
        _ => (StatusCode::NOT_FOUND, "there are GET /health, GET /metrics and POST /reload".into()),
    };
    let mut response = Response::new(Full::from(format!("{}\n", text.trim_end())));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    Ok(response)
}

/// Why a new client would not be served.
fn health_problem(shared: &Shared) -> Option<&'static str> {
    let metrics = &shared.metrics;
    if shared.state.borrow().stage != Stage::Serving {
        Some("shutting down")
    } else if metrics.listeners.get() == 0 {
        Some("not listening")
    } else if metrics.cannot_accept() {
        Some("cannot accept connections: out of file descriptors or memory")
    } else if metrics.open_connections.get() >= shared.limits.connections as u64 {
        Some("at the cap on connections")
    } else {
        None
    }
}
