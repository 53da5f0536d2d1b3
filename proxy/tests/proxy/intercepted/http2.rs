//! HTTP/2 on both sides, as gRPC uses it.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Channel};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::*;

fn adopt(stream: TcpStream) -> tokio::net::TcpStream {
    stream.set_nonblocking(true).unwrap();
    tokio::net::TcpStream::from_std(stream).unwrap()
}

/// Echoes each piece of the request as it comes, and then its key as a trailer.
async fn echo(request: Request<Incoming>) -> Result<Response<Channel<Bytes>>, Infallible> {
    let (head, mut body) = request.into_parts();
    let (mut sender, answer) = Channel::new(1);
    let seen = format!("{} {} {:?}", head.uri, head.headers["x-key"] == REAL, head.headers["te"]);
    tokio::spawn(async move {
        while let Some(Ok(frame)) = body.frame().await {
            sender.send(frame).await.unwrap();
        }
        let trailers = HeaderMap::from_iter([("x-echo".parse().unwrap(), head.headers["x-key"].clone())]);
        sender.send_trailers(trailers).await.unwrap();
    });
    Ok(Response::builder().header("x-seen", seen).body(answer).unwrap())
}

#[test]
fn streams_run_both_ways_side_by_side_and_each_is_judged() {
    let mut scene = Scene::new(&["POST a.test:PORT/rpc/*"]);
    scene.server.alpn_protocols = vec![b"h2".into()];
    let (near, far) = (scene.tunnel("a.test"), scene.origin.accept().0);
    let exchange = async {
        let accepting = TlsAcceptor::from(Arc::new(scene.server.clone())).accept(adopt(far));
        tokio::spawn(async {
            let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            server.serve_connection(TokioIo::new(accepting.await.unwrap()), service_fn(echo)).await
        });
        let connector = TlsConnector::from(Arc::new(trusting(&scene.authority.certificate_pem())));
        let connector = connector.with_alpn(vec![b"h2".into(), b"http/1.1".into()]);
        let stream = connector.connect("a.test".try_into().unwrap(), adopt(near)).await.unwrap();
        assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
        let (client, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        let call = async |url: String| {
            let (sender, body) = Channel::<Bytes>::new(1);
            let request = Request::post(url).header("x-key", PLACEHOLDER).header("te", "trailers");
            (sender, client.clone().send_request(request.body(body).unwrap()).await.unwrap())
        };

        let url = format!("https://{}/rpc/call", scene.bound);
        let mut calls = [call(url.clone()).await, call(url.clone()).await];
        assert_eq!(call(format!("https://{}/other", scene.bound)).await.1.status(), 403);
        assert_eq!(call(url.replace("a.test", "b.test")).await.1.status(), 403);
        for (sender, response) in calls.iter_mut().rev() {
            assert_eq!(response.headers()["x-seen"], format!("{url} true \"trailers\""));
            sender.send_data("ping\n".into()).await.unwrap();
            assert_eq!(response.frame().await.unwrap().unwrap().into_data().unwrap(), "ping\n");
        }
        for (sender, response) in calls {
            drop(sender);
            assert_eq!(response.collect().await.unwrap().trailers().unwrap()["x-echo"], PLACEHOLDER);
        }
    };
    scene.rig.runtime.block_on(async { tokio::time::timeout(Duration::from_secs(20), exchange).await }).unwrap();
}
