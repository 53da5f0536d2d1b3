//! Sends a request again, when that can do no harm.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::time::Duration;

use palisade_process::interrupt;
use tokio_rustls::rustls;

use super::{BufferedResponse, Client, Error, Request};

/// A server that asks for a longer wait gets no second request.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    /// Sending twice is the same as once: a read, a delete, or a request with an idempotency key.
    Idempotent,
    /// As `Idempotent`, with one retry only, where a quick failure is better than a slow success.
    IdempotentOnce,
    /// Only if the server cannot have acted: it was not reached, or it answered 429.
    IfNotProcessed,
}

impl Client {
    /// The last answer, whatever its status.
    pub fn send_with_retry(&self, request: &Request, retry: Retry) -> Result<BufferedResponse, Error> {
        request.to_message().map_err(Error::Unsent)?;
        let is_harmless = retry != Retry::IfNotProcessed;
        // Half a second at first, with the usual time limit.
        let mut backoff = self.timeout / 60;
        for _ in 0..if retry == Retry::IdempotentOnce { 1 } else { 4 } {
            let outcome = self.send(request);
            let asked = match &outcome {
                Ok(reply) if reply.status == 429 || (is_harmless && reply.status >= 500) => {
                    reply.header("Retry-After").and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs)
                }
                Err(Error::Unsent(why)) if !is_tls_refusal(why) => None,
                Err(Error::Unanswered(_)) if is_harmless => None,
                _ => return outcome,
            };
            let wait = asked.unwrap_or_else(|| jittered(backoff.min(LONGEST_WAIT)));
            if wait > LONGEST_WAIT || interrupt::sleep(wait).is_err() {
                return outcome;
            }
            tracing::info!("trying {} again after {wait:.1?}", request.url().origin());
            backoff *= 2;
        }
        self.send(request)
    }
}

/// A certificate that is wrong will be wrong in a second too.
fn is_tls_refusal(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().and_then(io::Error::get_ref).is_some_and(|cause| cause.is::<rustls::Error>())
}

/// Between a half and the whole, so that clients that failed together do not come back together.
fn jittered(wait: Duration) -> Duration {
    let random = RandomState::new().hash_one(()) % 500;
    wait.mul_f64(0.5 + random as f64 / 1000.0)
}
