//! Langfuse's plugins, through each agent's own command line.

use anyhow::{Context, Result, ensure};
use palisade_agents::catalog::Prefix;
use palisade_process::{Output, Process};
use palisade_system::host::Host;

use super::{ItemState, ItemStatus};

struct Plugin {
    agent: &'static str,
    list: &'static str,
    /// What the list then shows.
    listed_as: &'static str,
    install: &'static [&'static str],
}

const PLUGINS: [Plugin; 3] = [
    Plugin {
        agent: "claude",
        list: "plugin list",
        listed_as: "langfuse-observability",
        install: &[
            "plugin marketplace add langfuse/Claude-Observability-Plugin",
            "plugin install langfuse-observability@langfuse-observability",
        ],
    },
    Plugin {
        agent: "pi",
        list: "list",
        listed_as: "pi-observability-plugin",
        install: &["install npm:@langfuse/pi-observability-plugin"],
    },
    Plugin {
        agent: "codex",
        list: "plugin list",
        listed_as: "tracing@codex-observability-plugin",
        install: &[
            "plugin marketplace add langfuse/codex-observability-plugin",
            "plugin add tracing@codex-observability-plugin",
        ],
    },
];

impl Plugin {
    fn run(&self, prefix: &Prefix, words: &str, seconds: u64) -> Result<String> {
        let mut command = prefix.command(&Vec::from_iter([self.agent].into_iter().chain(words.split(' '))))?;
        Process::new(&mut command)
            .timeout_secs(seconds)
            .capture()
            .and_then(Output::success)
            .with_context(|| format!("{} {words}", self.agent))
    }

    fn is_installed(&self, prefix: &Prefix) -> Result<bool> {
        // Codex also lists what a marketplace only offers.
        let says_so = |line: &str| line.contains(self.listed_as) && !line.contains("not installed");
        Ok(self.run(prefix, self.list, 30)?.lines().any(says_so))
    }

    fn sync(&self, prefix: &Prefix, installs: bool) -> Result<ItemState> {
        match self.is_installed(prefix)? {
            true => return Ok(ItemState::Installed),
            false if !installs => return Ok(ItemState::Missing),
            false => {}
        }
        self.install.iter().try_for_each(|words| self.run(prefix, words, 300).map(drop))?;
        ensure!(self.is_installed(prefix)?, "`{} {}` does not show it after its install", self.agent, self.list);
        Ok(ItemState::Installed)
    }
}

/// A row for each agent that is there.
pub(super) fn sync(host: &Host, installs: bool) -> Vec<ItemStatus> {
    let prefix = Prefix::at(host.home.join(".local"));
    let present = PLUGINS.iter().filter(|plugin| prefix.search_path().find(plugin.agent).is_some());
    present.map(|plugin| ItemStatus::of(plugin.agent.into(), plugin.sync(&prefix, installs))).collect()
}
