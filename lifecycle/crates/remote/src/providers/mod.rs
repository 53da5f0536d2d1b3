//! One interface to everyone who hosts machines.

mod adapter;
mod api;
pub mod boat;
mod catalog;
mod console;
pub mod e2b;
pub mod envd;
pub mod exedev;
mod openssh;
mod ssh;
pub mod vercel;

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use palisade_http::{Client, Repeat, Request, Url};
use palisade_system::display::quoted;

pub use self::catalog::Catalog;
use super::Usage;
use super::check::outcome::{Outcome, Status};
use crate::streams::Streams;

/// Some providers break a longer call off.
const EXEC_LIMIT: Duration = Duration::from_secs(120);
/// In base64, this fits one argument of a program, and one request of any provider.
const PART_IN_A_COMMAND: usize = 45 * 1024;
pub(super) const SSH_ROW: &str = "R10-ssh-inbound";
pub(super) const HTTPS_ROW: &str = "R11-https-port";
/// Where the hosting matrix leaves a web server.
const WEB_PORT: u16 = 8000;

/// What not every provider can do.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Ability {
    Probe,
    /// And resume.
    Pause,
    Gate,
    KeepAlive,
    Restart,
    /// Publish a port, gated or not.
    Https,
    Image,
    Size,
    Lifetime,
    /// Its machines are nobody's computer, so a check may wreck them.
    Throwaway,
}

impl Ability {
    pub fn description(self) -> &'static str {
        match self {
            Self::Probe => "tell whether a machine exists",
            Self::Pause => "pause or resume a machine",
            Self::Gate => "gate a port with a token",
            Self::KeepAlive => "turn a machine's time limit off",
            Self::Restart => "restart a machine",
            Self::Https => "publish a port",
            Self::Image => "boot a chosen image",
            Self::Size => "choose a machine's size",
            Self::Lifetime => "set a machine's time limit",
            Self::Throwaway => "give a throwaway machine",
        }
    }
}

pub struct Order {
    /// It starts with `prefix`, which stands in for the tag at a provider that has no tags.
    pub name: String,
    prefix: &'static str,
    pub(super) tag: String,
    pub image: Option<String>,
    pub size: Option<String>,
    pub seconds: Option<u32>,
    /// Nothing on it is worth keeping when its time is up.
    pub(super) is_disposable: bool,
}

impl Order {
    fn is_for_a_check(&self) -> bool {
        self.prefix == super::check::NAME_PREFIX
    }

    /// The random end keeps two runs of one second from destroying each other's machine.
    pub fn new(prefix: &'static str, infix: &str, tag: String) -> Result<Self> {
        let name = format!("{prefix}{}-{}", Timestamp::now().strftime(infix), palisade_system::crypto::random_id(4)?);
        Ok(Self { name, prefix, tag, image: None, size: None, seconds: None, is_disposable: false })
    }
}

pub struct Machine {
    pub id: String,
    pub(super) name: String,
    pub(super) expires: Option<Timestamp>,
}

impl Machine {
    fn named(name: &str) -> Self {
        Self { id: name.into(), name: name.into(), expires: None }
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Presence {
    Running,
    Paused,
    /// Only on the provider's own definite word.
    Gone,
}

/// A published port that wants a token.
pub struct Gate {
    pub(super) url: Url,
    pub(super) token: String,
    /// The header that carries the token.
    pub(super) credential: (&'static str, String),
    /// Headers that pick the machine, where one host serves many.
    pub(super) routing: Vec<(&'static str, String)>,
}

impl Gate {
    pub(super) fn anonymous_request(&self, path: &[&str]) -> Result<Request> {
        let request = Request::new("GET", self.url.below(path)?);
        Ok(self.routing.iter().fold(request, |request, (name, value)| request.header(name, value)))
    }

    pub(super) fn request(&self, path: &[&str]) -> Result<Request> {
        Ok(self.anonymous_request(path)?.credential(self.credential.0, &self.credential.1))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the port is not gated, so its URL is not shown: {0}")]
pub(super) struct Ungated(pub(super) String);

/// A method for an ability that the provider [lacks](Provider::lacks) refuses, and says so.
pub trait Provider {
    fn name(&self) -> &str;

    fn lacks(&self) -> Vec<Ability>;

    /// Whether the account works. It creates nothing.
    fn preflight(&self) -> Result<()>;

    /// The id that `create` will give, where that is known beforehand.
    fn planned_id(&self, _order: &Order) -> Result<Option<String>> {
        Ok(None)
    }

    /// Returns as soon as the machine has an id.
    fn create(&self, order: &Order) -> Result<Machine>;

    fn await_boot(&self, _id: &str) -> Result<()> {
        Ok(())
    }

    /// Runs `script` in a shell, with no input, at most once.
    fn exec(&self, id: &str, script: &str, streams: Streams) -> Result<i32>;

    /// A machine that is definitely not there counts as destroyed. A paused one is not resumed for it.
    fn destroy(&self, id: &str) -> Result<()>;

    /// The machines that have the tag of `order`.
    fn list(&self, order: &Order) -> Result<Vec<Machine>>;

    fn count(&self, order: &Order) -> Result<usize> {
        Ok(self.list(order)?.len())
    }

    fn probe(&self, _id: &str) -> Result<Presence> {
        Err(self.refusal(Ability::Probe))
    }

    /// Gives `Paused` or `Gone`.
    fn pause(&self, _id: &str) -> Result<Presence> {
        Err(self.refusal(Ability::Pause))
    }

    /// Returns when the machine runs, whether or not it was paused.
    fn resume(&self, _id: &str, _seconds: Option<u32>) -> Result<()> {
        Err(self.refusal(Ability::Pause))
    }

    /// Whether the provider destroys the machine, and does not pause it, when its time is up.
    fn expires_for_good(&self, _id: &str) -> Result<bool> {
        Ok(false)
    }

    fn keep_alive(&self, _id: &str) -> Result<()> {
        Err(self.refusal(Ability::KeepAlive))
    }

    fn gate(&self, _id: &str, _port: u16) -> Result<Gate> {
        Err(self.refusal(Ability::Gate))
    }

    fn restart(&self, _id: &str) -> Result<()> {
        Err(self.refusal(Ability::Restart))
    }

    /// The most that [`Self::write_file`] takes.
    fn largest_file(&self) -> usize {
        PART_IN_A_COMMAND
    }

    /// Whether what [`Self::write_file`] sends shows in a program's arguments.
    fn uploads_in_commands(&self) -> bool {
        self.largest_file() == PART_IN_A_COMMAND
    }

    fn write_file(&self, id: &str, path: &str, content: &[u8]) -> Result<()> {
        self.shell(id, &writing_script(path, content)).map(drop)
    }

    fn ssh_row(&self, _id: &str) -> Result<Outcome> {
        Ok(without_hook(SSH_ROW))
    }

    fn https_row(&self, id: &str) -> Result<Outcome> {
        if self.lacks().contains(&Ability::Gate) {
            return Ok(without_hook(HTTPS_ROW));
        }
        let request = self.gate(id, WEB_PORT)?.request(&[])?;
        let status = Client::new()?.send_repeating(&request, Repeat::Freely)?.status;
        Ok(Outcome::new(HTTPS_ROW, Status::of(status == 200), format!("HTTP {status} with the port's token")))
    }

    /// What a short script printed, if it succeeded.
    fn shell(&self, id: &str, script: &str) -> Result<String> {
        Ok(Streams::capture(EXEC_LIMIT, |streams| self.exec(id, script, streams))?.success()?)
    }

    fn require(&self, ability: Ability) -> Result<()> {
        if self.lacks().contains(&ability) { Err(self.refusal(ability)) } else { Ok(()) }
    }

    /// Refuses an order that has a wish which would be ignored.
    fn vet(&self, order: &Order) -> Result<()> {
        let wishes = [
            (Ability::Image, order.image.is_some()),
            (Ability::Size, order.size.is_some()),
            (Ability::Lifetime, order.seconds.is_some()),
        ];
        let mut wished = wishes.into_iter().filter(|(_, is_wished)| *is_wished);
        wished.try_for_each(|(ability, _)| self.require(ability)).map_err(|error| Usage(error.to_string()).into())
    }

    fn refusal(&self, ability: Ability) -> anyhow::Error {
        anyhow!("{} cannot {}", self.name(), ability.description())
    }
}

/// `word`, if no program could take it for an option and no shell for more than one word.
fn plain<'a>(what: &str, word: &'a str) -> Result<&'a str> {
    ensure!(quoted(word) == word && !word.starts_with('-'), "`{word}` cannot be {what}");
    Ok(word)
}

fn writing_script(path: &str, content: &[u8]) -> String {
    format!("echo '{}' | base64 -d > {}", BASE64_STANDARD.encode(content), quoted(path))
}

fn without_hook(row: &str) -> Outcome {
    Outcome::new(row, Status::Skipped, "no adapter hook")
}
