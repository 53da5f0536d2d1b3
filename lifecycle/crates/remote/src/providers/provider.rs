//! The trait that every provider implements.

use std::time::Duration;

use anyhow::{Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use palisade_http::{Client, Repeat};
use palisade_system::display::quoted;

use super::capability::Ability;
use super::machine::{Machine, Order, Presence};
use super::port::Gate;
use crate::Usage;
use crate::matrix::{HTTPS_ROW, SSH_ROW};
use crate::row_result::{Outcome, Status};
use crate::streams::Streams;

/// Some providers break a longer call off.
pub(super) const EXEC_LIMIT: Duration = Duration::from_secs(120);

/// In base64, this fits one argument of a program, and one request of any provider.
pub(super) const PART_IN_A_COMMAND: usize = 45 * 1024;

/// Where the hosting matrix leaves a web server.
const WEB_PORT: u16 = 8000;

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

pub(super) fn writing_script(path: &str, content: &[u8]) -> String {
    format!("echo '{}' | base64 -d > {}", BASE64_STANDARD.encode(content), quoted(path))
}

pub(super) fn without_hook(row: &str) -> Outcome {
    Outcome::new(row, Status::Skipped, "no adapter hook")
}
