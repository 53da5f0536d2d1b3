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
    /// Without one of these commands succeeding, the plugin sends nothing, and does not say so.
    needs_one_of: &'static [&'static [&'static str]],
    needs: &'static str,
}

const NODE_22: &[&str] = &["node", "-e", "process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)"];

const PLUGINS: [Plugin; 3] = [
    Plugin {
        agent: "claude",
        list: "plugin list",
        listed_as: "langfuse-observability",
        install: &[
            "plugin marketplace add langfuse/Claude-Observability-Plugin",
            "plugin install langfuse-observability@langfuse-observability",
        ],
        needs_one_of: &[&["uv", "--version"], &["python3", "-c", "import langfuse"]],
        needs: "uv, or Python with the package langfuse",
    },
    Plugin {
        agent: "pi",
        list: "list",
        listed_as: "pi-observability-plugin",
        install: &["install npm:@langfuse/pi-observability-plugin"],
        needs_one_of: &[NODE_22],
        needs: "Node.js 22 or later",
    },
    Plugin {
        agent: "codex",
        list: "plugin list",
        listed_as: "tracing@codex-observability-plugin",
        install: &[
            "plugin marketplace add langfuse/codex-observability-plugin",
            "plugin add tracing@codex-observability-plugin",
        ],
        needs_one_of: &[NODE_22],
        needs: "Node.js 22 or later",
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
        let is_installed = self.is_installed(prefix)?;
        if !is_installed && !installs {
            return Ok(ItemState::Missing);
        }
        let succeeds = |words: &&[&str]| {
            let mut command = prefix.command(words)?;
            anyhow::Ok(Process::new(command.current_dir("/")).timeout_secs(30).capture()?.success()?)
        };
        ensure!(
            self.needs_one_of.iter().any(|words| succeeds(words).is_ok()),
            "it needs {}; install that first",
            self.needs
        );
        if is_installed {
            return Ok(ItemState::Installed);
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
    let rows =
        Vec::from_iter(present.map(|plugin| ItemStatus::of(plugin.agent.into(), plugin.sync(&prefix, installs))));
    if installs && rows.iter().any(|row| row.name == "codex" && row.state == ItemState::Installed) {
        host.operator.notify("Codex sends no trace until you trust the plugin's hook; to do so, type /hooks in Codex");
    }
    rows
}
