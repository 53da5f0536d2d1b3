//! Lends a sandbox the use of the operator's keys: signatures on git objects, and git over SSH to the project's remotes.
//!
//! Inside, git runs this program in place of its signing program and of ssh. That asks the host, which
//! decides everything that matters from the git settings which it read at the start.
#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "tests set their scenes with plain calls"))]

mod config;
pub mod helper;
mod inside;
pub mod probes;
mod relay;
mod signing;
pub mod ssh_config;
mod trusted;
mod wire;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use palisade_access::credentials::Credentials;
use palisade_policies::hosts::RequestRules;
use palisade_proxy::{Destination, LocalService, LocalSession, ProxyBuilder};
use palisade_system::host::Host;

use self::config::Config;
pub use self::inside::{FOLDER, Inside};
use self::relay::Relay;
use self::signing::Signer;
pub use self::signing::object::Object;
use self::trusted::Trusted;
use self::wire::{Channel, Request};
pub use self::wire::{Endpoint, SOCKET};

/// Each may have a process on the host.
const MOST_SESSIONS: usize = 64;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub struct KeyInputs<'a> {
    pub host: &'a Host,
    /// The project's.
    pub root: &'a Path,
    /// The folders of the host that the sandbox writes.
    pub writable: &'a [PathBuf],
    pub rules: RequestRules,
    /// Whether GitHub's credential is bound.
    pub has_github: bool,
    /// Whether the sandbox has the default list, of which the project's remotes are a part.
    pub has_defaults: bool,
}

/// The host's side.
pub struct Keys {
    signer: Option<Signer>,
    relay: Option<Relay>,
    sessions: AtomicUsize,
}

impl Keys {
    pub fn resolve(inputs: KeyInputs) -> (Self, Inside) {
        let (trusted, mut inside) = (Trusted::new(inputs.host, inputs.writable), Inside::default());
        let config = Config::read(inputs.host, inputs.root, inputs.writable);
        inside.warnings.extend(config.problem.clone());
        let signer = Signer::resolve(&config, &trusted, &mut inside);
        let relay = Relay::resolve(inputs, &config, &trusted, &mut inside);
        (Self { signer, relay, sessions: AtomicUsize::new(0) }, inside)
    }

    pub fn serve_in(self, proxy: ProxyBuilder) -> Result<ProxyBuilder> {
        if self.signer.is_none() && self.relay.is_none() {
            return Ok(proxy);
        }
        let address = Destination { host: wire::HOST.parse()?, port: wire::PORT };
        Ok(proxy.local_service(address, self.into_service()))
    }

    pub fn into_service(self) -> LocalService {
        Arc::new(move |session| self.serve(session))
    }

    fn serve(&self, session: &LocalSession) {
        let (channel, others) = (Channel::new(session.socket()), self.sessions.fetch_add(1, Relaxed));
        if let Err(error) = self.answer(session, &channel, others) {
            let _ = channel.end(1, format!("Palisade: {error:#}\n").as_bytes());
        }
        self.sessions.fetch_sub(1, Relaxed);
        // Closing with input unread sends a reset, which can overtake the answer.
        let _ = session.socket().set_read_timeout(Some(REQUEST_TIMEOUT));
        let _ = io::copy(&mut session.socket(), &mut io::sink());
    }

    fn answer(&self, session: &LocalSession, channel: &Channel, others: usize) -> Result<()> {
        session.socket().set_read_timeout(Some(REQUEST_TIMEOUT))?;
        let request = channel.request()?;
        ensure!(
            others < MOST_SESSIONS,
            "{MOST_SESSIONS} git commands are already using the operator's keys; try again"
        );
        let signer = || self.signer.as_ref().context("the operator's git settings do not sign commits or tags");
        match request {
            Request::Sign => {
                signer().inspect(|_| session.used_credential("your signing key", "a commit or a tag"))?.sign(channel)
            }
            Request::PublicKey => signer()?.export(channel),
            Request::Ssh(asked) => {
                session.socket().set_read_timeout(None)?;
                self.relay.as_ref().context("the project has no remote over SSH")?.serve(session, channel, &asked)
            }
        }
    }
}

/// What the operator should hear about a sandbox that has no process on the host to use the keys for it.
pub fn notices_of_absence(
    host: &Host,
    root: &Path,
    writable: &[PathBuf],
    credentials: Option<&Credentials>,
) -> Vec<String> {
    let config = Config::read(host, root, writable);
    let signing = signing::is_wanted(&config).then(|| {
        let outcome = match signing::is_wanted_by_repository(&config) {
            true => "this repository's settings make `git commit` fail there without --no-gpg-sign",
            false => "its commits are unsigned",
        };
        format!(
            "this kind of sandbox cannot use your signing key, so {outcome}. Commits made under `palisade run` are \
             signed"
        )
    });
    let relay = relay::is_needed(&config, credentials.is_some_and(Credentials::has_github)).then(|| {
        "this kind of sandbox cannot use your SSH keys, so git cannot reach your remotes with them. \
         Use HTTPS with --credential, or `palisade run`"
            .into()
    });
    signing.into_iter().chain(relay).collect()
}
