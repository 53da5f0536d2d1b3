//! A WebSocket inside opened TLS. A server's frames are not masked, so they are scrubbed as they stand.

use std::io;

use bytes::{Bytes, BytesMut};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};

use super::origin::OriginSocket;
use crate::client::Client;
use crate::interception::Scrubber;
use crate::lock::lock;
use crate::policy::Permit;
use crate::record::Record;
use crate::stream::watchdog;

const PIECE: usize = 16 * 1024;

/// A WebSocket that the origin has accepted. The 101 answer has not reached the client yet.
pub(super) struct UpgradedWebSocket {
    pub(super) near: OnUpgrade,
    pub(super) far: OnUpgrade,
    pub(super) permit: Permit,
    pub(super) carrier: OriginSocket,
    pub(super) scrubber: Option<Scrubber>,
    pub(super) record: Record,
}

impl UpgradedWebSocket {
    pub(super) async fn relay(self, client: &Client) {
        let Self { near, far, permit, carrier, scrubber, record } = self;
        let (Ok(near), Ok(far)) = (near.await, far.await) else { return };
        let ((from_near, to_near), (from_far, to_far)) = (split(TokioIo::new(near)), split(TokioIo::new(far)));
        let record = std::sync::Mutex::new(record);
        let both_ways = async {
            tokio::try_join!(
                pass(from_near, to_far, None, |count| lock(&record).count(count, 0)),
                pass(from_far, to_near, scrubber, |count| lock(&record).count(0, count)),
            )
        };
        let cut = tokio::select! {
            biased;
            () = client.shared.revoked(&permit, carrier.route) => "cut by a reload or a shutdown",
            _ = both_ways => return,
            () = watchdog([&carrier.stream], client.shared.limits.idle) => "cut as idle or dead",
        };
        client.stream.reset_on_close();
        lock(&record).note(cut);
    }
}

async fn pass(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut scrubber: Option<Scrubber>,
    count: impl Fn(u64),
) -> io::Result<()> {
    let mut buffer = BytesMut::new();
    loop {
        buffer.reserve(PIECE);
        let read = from.read_buf(&mut buffer).await?;
        let piece: Bytes = buffer.split().freeze();
        to.write_all(&match &mut scrubber {
            Some(scrubber) if read == 0 => scrubber.finish(),
            Some(scrubber) => scrubber.push(piece),
            None => piece,
        })
        .await?;
        count(read as u64);
        if read == 0 {
            return to.shutdown().await;
        }
        to.flush().await?;
    }
}
