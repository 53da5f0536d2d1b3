//! Takes the redirected connections, and asks the proxy for a tunnel to where each was going.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use palisade_proxy::Destination;
use socket2::SockRef;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::timeout;

use super::GATEWAY;
use super::resolver::Resolver;
use crate::relay::{self, Address};

/// How long a client that has been refused gets to show that it speaks HTTP, and then to read why.
const LAST_WORDS: Duration = Duration::from_millis(500);

struct Gateway {
    proxy: Address,
    resolver: Mutex<Resolver>,
}

/// Returns once it listens. It runs until the process ends.
pub fn start(proxy: Address) -> Result<()> {
    let resolver = Resolver::new(nix::unistd::gethostname()?.to_string_lossy().into());
    let gateway = Arc::new(Gateway { proxy, resolver: Mutex::new(resolver) });
    relay::on_own_thread(async {
        let taken = || format!("cannot listen on {GATEWAY}");
        let questions = UdpSocket::bind(GATEWAY).await.with_context(taken)?;
        let listener = TcpListener::bind(GATEWAY).await.with_context(taken)?;
        SockRef::from(&listener).listen(libc::SOMAXCONN)?;
        tokio::spawn(gateway.clone().answer(questions));
        let listener = Arc::new(listener);
        let accept = move || {
            let listener = listener.clone();
            async move { listener.accept().await }
        };
        tokio::spawn(relay::serve_each(accept, move |(client, _)| gateway.clone().carry(client)));
        Ok(())
    })
}

impl Gateway {
    fn resolver(&self) -> MutexGuard<'_, Resolver> {
        self.resolver.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn answer(self: Arc<Self>, socket: UdpSocket) {
        let mut packet = [0; 1500];
        loop {
            let Ok((length, asker)) = socket.recv_from(&mut packet).await else { continue };
            let Some(reply) = self.resolver().answer(&packet[..length]) else { continue };
            let _ = socket.send_to(&reply, asker).await;
        }
    }

    fn destination_of(&self, client: &TcpStream) -> Option<Destination> {
        let asked = SockRef::from(client).original_dst_v4().ok()?.as_socket_ipv4()?;
        let address = Some(*asked.ip()).filter(|address| !Ipv4Addr::is_loopback(address))?;
        Some(Destination { host: self.resolver().host_at(address)?, port: asked.port() })
    }

    async fn carry(self: Arc<Self>, mut client: TcpStream) -> Result<()> {
        // A failure must not look like an orderly end.
        SockRef::from(&client).set_linger(Some(Duration::ZERO))?;
        client.set_nodelay(true)?;
        let to = self.destination_of(&client).context("the connection was not redirected")?;
        let mut proxy = BufReader::new(self.proxy.connect().await?);
        proxy.write_all(format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n\r\n").as_bytes()).await?;
        let mut answer = Vec::new();
        while !answer.ends_with(b"\r\n\r\n") {
            ensure!(proxy.read_until(b'\n', &mut answer).await? > 0, "the proxy did not answer");
        }
        if answer.starts_with(b"HTTP/1.1 200 ") {
            relay::join(&mut client, &mut proxy).await?;
        } else {
            timeout(LAST_WORDS, proxy.read_to_end(&mut answer)).await??;
            explain(&mut client, &answer).await?;
        }
        Ok(SockRef::from(&client).set_linger(None)?)
    }
}

/// Passes the proxy's `refusal` on to a client that can read it. Fails for any other.
async fn explain(client: &mut TcpStream, refusal: &[u8]) -> Result<()> {
    let mut start = [0; 4];
    timeout(LAST_WORDS, client.read_exact(&mut start)).await??;
    let methods = ["DELETE ", "GET ", "HEAD ", "OPTIONS ", "PATCH ", "POST ", "PUT "];
    ensure!(methods.iter().any(|method| method.as_bytes().starts_with(&start)), "the proxy's answer is not HTTP");
    client.write_all(refusal).await?;
    client.shutdown().await?;
    // Closing with input unread sends a reset, which can overtake the answer.
    let _ = timeout(LAST_WORDS, tokio::io::copy(client, &mut tokio::io::sink())).await;
    Ok(())
}
