//! A client's connection, from accepting it to the tunnel or the last request.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::timeout;

use crate::client::Client;
use crate::destination::Destination;
use crate::failure::Failure;
use crate::listener::Acceptor;
use crate::record::Record;
use crate::shared::{Shared, Stage};
use crate::stream::Stream;
use crate::tunnel::{self, Handover, Tunnel};
use crate::wire::Stop;
use crate::wire::socks::{self, Reply};
use crate::{http, memory};

pub(crate) fn accept_clients<S: Future<Output = ()> + Send + 'static>(
    shared: Arc<Shared>,
    acceptor: Acceptor,
    serve: impl Fn(Arc<Client>) -> S,
) -> impl Future<Output = ()> {
    // Counted before the task first runs, so that an early health check sees it.
    shared.metrics.listeners.add(1);
    async move {
        let accepting = async {
            loop {
                let (socket, address) = acceptor.accept(|| shared.metrics.note_accept_error()).await;
                if let Some(client) = Client::admit(&shared, socket, address) {
                    tokio::spawn(serve(client));
                }
                tokio::task::coop::consume_budget().await;
            }
        };
        tokio::select! {
            () = accepting => {}
            () = shared.pool.expire_idle() => {}
            () = memory::give_back_when_quiet(&shared.metrics) => {}
            () = shared.cut_expired() => {}
            () = shared.wait_for_stage(Stage::Draining) => {}
        }
        shared.metrics.listeners.subtract(1);
    }
}

pub(crate) async fn serve(client: Arc<Client>) {
    // Setting up needs far more state than relaying. Boxed, it is freed before the tunnel's long life begins.
    let set_up = Box::pin(async {
        tokio::select! {
            biased;
            tunnel = negotiate(&client) => tunnel,
            () = client.shared.wait_for_stage(Stage::Closed) => {
                client.stream.reset_on_close();
                None
            }
        }
    });
    let Some(mut tunnel) = set_up.await else { return };
    tunnel.run(&client).await;
}

async fn negotiate(client: &Arc<Client>) -> Option<Box<Tunnel>> {
    let mut received = Vec::new();
    // A connection that says nothing, such as a port check, is not logged.
    tokio::select! {
        biased;
        read = timeout(client.shared.limits.setup, client.stream.read_more(&mut received)) => read.ok()?.ok()?,
        () = client.shared.wait_for_stage(Stage::Draining) => return None,
    }
    let mut next = match received[0] {
        socks::VERSION => Box::pin(negotiate_socks(client, received)).await,
        _ => http::serve(client, received.into(), None).await,
    };
    while let Some((handover, early)) = next {
        next = match handover {
            Handover::Http(destination) => Box::pin(http::serve(client, early, Some(destination))).await,
            Handover::Intercept(opening) => Box::pin(opening.serve(client, early)).await,
            // Its client waits for our answer before it says more.
            Handover::Local(_) if !early.is_empty() => None,
            Handover::Local(service) => {
                crate::local::serve(client, service).await;
                return None;
            }
            Handover::Relay(mut tunnel) => match tunnel.admit(client, early).await {
                true => return Some(tunnel),
                false => None,
            },
        };
    }
    client.stream.linger().await;
    None
}

async fn negotiate_socks(client: &Client, mut received: Vec<u8>) -> Option<(Handover, Bytes)> {
    let mut record = Record::socks(client);
    let request = timeout(client.shared.limits.setup, read_socks_request(&client.stream, &mut received)).await;
    let destination = match request.unwrap_or(Err("the SOCKS5 request came too slowly")) {
        Ok(destination) => destination,
        Err(problem) => {
            record.fail(&Failure::malformed(problem));
            return None;
        }
    };
    let (reply, handover) = match tunnel::open(client, destination, record).await {
        Ok(handover) => (Reply::Succeeded, Some(handover)),
        Err((mut record, failure)) => {
            record.fail(&failure);
            match failure {
                Failure::Refused(_) => (Reply::NotAllowed, None),
                Failure::Unreachable(_) => (Reply::ConnectionRefused, None),
                _ => (Reply::HostUnreachable, None),
            }
        }
    };
    client.stream.write_all(&reply.bytes()).await.ok()?;
    Some((handover?, received.into()))
}

async fn read_socks_request(stream: &Stream, received: &mut Vec<u8>) -> Result<Destination, &'static str> {
    read_socks_message(stream, received, socks::greeting, &[socks::VERSION, socks::NO_ACCEPTABLE_METHOD]).await?;
    stream.write_all(&[socks::VERSION, socks::NO_AUTHENTICATION]).await.map_err(|_| "the client went away")?;
    read_socks_message(stream, received, socks::request, &Reply::Failed.bytes()).await
}

/// Takes one message off the front of `received`, and answers an invalid one with `rejection`.
async fn read_socks_message<T>(
    stream: &Stream,
    received: &mut Vec<u8>,
    parse: impl Fn(&[u8]) -> Result<(T, usize), Stop>,
    rejection: &[u8],
) -> Result<T, &'static str> {
    loop {
        match parse(received) {
            Ok((message, length)) => {
                received.drain(..length);
                return Ok(message);
            }
            Err(Stop::Incomplete) => stream.read_more(received).await.map_err(|_| "the client went away")?,
            Err(Stop::Invalid(problem)) => {
                let _ = stream.write_all(rejection).await;
                return Err(problem);
            }
        }
    }
}
