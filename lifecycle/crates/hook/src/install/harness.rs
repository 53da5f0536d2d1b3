//! Where each agent keeps its hooks, and what ours looks like there.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use palisade_system::host::Host;
use serde_json::{Value, json};

use super::command::{TIMEOUT, timeout_of};
use super::hook_file::SIGNATURE;
use super::json::JsonHooks;
use super::{HookCommand, HookFile, HookFormat, codex, hermes};

/// On Linux, and so in every sandbox.
pub const CLAUDE_MANAGED: &str = "/etc/claude-code/managed-settings.json";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harness {
    ClaudeCode,
    Codex,
    Hermes,
    Pi,
    Opencode,
    Gemini,
    Cursor,
    Copilot,
    Goose,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope<'a> {
    User,
    Project(&'a Path),
    Managed,
}

impl fmt::Display for Harness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Harness {
    type Err = anyhow::Error;

    /// Takes a name or an alias, in any case.
    fn from_str(text: &str) -> anyhow::Result<Self> {
        let is_named = |harness: &Self| {
            [harness.name()].into_iter().chain(harness.alias()).any(|name| name.eq_ignore_ascii_case(text))
        };
        Self::ALL.into_iter().find(is_named).ok_or_else(|| anyhow::anyhow!("{text} is not a known agent"))
    }
}

impl Scope<'_> {
    /// What chooses it on the command line.
    pub fn flag(self) -> &'static str {
        match self {
            Self::User => "",
            Self::Project(_) => " --project",
            Self::Managed => " --managed",
        }
    }
}

impl Harness {
    pub const ALL: [Self; 9] = [
        Self::ClaudeCode,
        Self::Codex,
        Self::Hermes,
        Self::Pi,
        Self::Opencode,
        Self::Gemini,
        Self::Cursor,
        Self::Copilot,
        Self::Goose,
    ];

    /// Its name on the command line and in the catalog.
    pub fn name(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude-code",
            Self::Cursor => "cursor",
            _ => self.program(),
        }
    }

    pub fn alias(self) -> Option<&'static str> {
        (self == Self::ClaudeCode).then_some("claude")
    }

    pub fn program(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude",
            Self::Codex => "codex",
            Self::Hermes => "hermes",
            Self::Pi => "pi",
            Self::Opencode => "opencode",
            Self::Gemini => "gemini",
            Self::Cursor => "cursor-agent",
            Self::Copilot => "copilot",
            Self::Goose => "goose",
        }
    }

    /// The user's own settings.
    pub fn folder(self, host: &Host) -> PathBuf {
        let moved =
            |variable, default: &str| host.variable(variable).map_or_else(|| host.home.join(default), PathBuf::from);
        match self {
            Self::ClaudeCode => moved("CLAUDE_CONFIG_DIR", ".claude"),
            Self::Codex => moved("CODEX_HOME", ".codex"),
            Self::Hermes => moved("HERMES_HOME", ".hermes"),
            Self::Pi => moved("PI_CODING_AGENT_DIR", ".pi/agent"),
            Self::Opencode => moved("XDG_CONFIG_HOME", ".config").join("opencode"),
            Self::Gemini => moved("GEMINI_CLI_HOME", "").join(".gemini"),
            Self::Cursor => host.home.join(".cursor"),
            Self::Copilot => moved("COPILOT_HOME", ".copilot"),
            Self::Goose => moved("XDG_CONFIG_HOME", ".config").join("goose"),
        }
    }

    pub fn is_present(self, host: &Host) -> bool {
        self.folder(host).is_dir() || host.search_path().find(self.program()).is_some()
    }

    /// The file that names a managed hook on this machine, or `None` if the agent has no such layer.
    pub fn managed_file(self) -> Option<&'static Path> {
        self.managed_file_on(std::env::consts::OS).map(Path::new)
    }

    fn managed_file_on(self, system: &str) -> Option<&'static str> {
        Some(match (self, system) {
            (Self::ClaudeCode, "macos") => "/Library/Application Support/ClaudeCode/managed-settings.json",
            (Self::ClaudeCode, _) => CLAUDE_MANAGED,
            (Self::Codex, _) => codex::REQUIREMENTS,
            (Self::Gemini, "macos") => "/Library/Application Support/GeminiCli/settings.json",
            (Self::Gemini, _) => "/etc/gemini-cli/settings.json",
            (Self::Cursor, "macos") => "/Library/Application Support/Cursor/hooks.json",
            (Self::Cursor, _) => "/etc/cursor/hooks.json",
            (Self::Copilot, _) => "/etc/github-copilot/policy.d/palisade.json",
            (Self::Hermes | Self::Pi | Self::Opencode | Self::Goose, _) => return None,
        })
    }

    /// The file that names the hook, or `None` if the agent has no such layer.
    fn file(self, scope: Scope, host: &Host) -> Option<PathBuf> {
        let (user, project) = match self {
            Self::ClaudeCode => ("settings.json", Some(".claude/settings.json")),
            Self::Codex => ("hooks.json", Some(".codex/hooks.json")),
            Self::Hermes => ("config.yaml", None),
            Self::Pi => ("extensions/palisade.ts", Some(".pi/extensions/palisade.ts")),
            Self::Opencode => ("plugins/palisade.js", Some(".opencode/plugins/palisade.js")),
            Self::Gemini => ("settings.json", Some(".gemini/settings.json")),
            Self::Cursor => ("hooks.json", Some(".cursor/hooks.json")),
            Self::Copilot => ("hooks/palisade.json", Some(".github/hooks/palisade.json")),
            Self::Goose => (GOOSE_HOOKS, Some(GOOSE_HOOKS)),
        };
        match scope {
            Scope::User if self == Self::Goose => Some(host.home.join(user)),
            Scope::User => Some(self.folder(host).join(user)),
            Scope::Project(root) => Some(root.join(project?)),
            Scope::Managed => self.managed_file().map(PathBuf::from),
        }
    }

    /// The first file names the hook. There are none if the agent has no such layer.
    pub fn hook_files(self, scope: Scope, hook: HookCommand, host: &Host) -> Vec<HookFile> {
        let Some(path) = self.file(scope, host) else { return Vec::new() };
        let companion = match self {
            Self::Hermes => {
                return hermes::homes(self.folder(host))
                    .iter()
                    .flat_map(|home| hermes::hook_files(home, hook))
                    .collect();
            }
            Self::Goose => path.parent().map(|hooks| {
                let manifest = json!({"name": "palisade", "version": "1.0.0", "description": SIGNATURE});
                (hooks.with_file_name("plugin.json"), HookFormat::PalisadeOnly(format!("{manifest:#}\n")))
            }),
            _ => None,
        };
        [(path, self.format(hook))]
            .into_iter()
            .chain(companion)
            .map(|(path, format)| HookFile { path, format })
            .collect()
    }

    pub fn format(self, hook: HookCommand) -> HookFormat {
        let command = hook.shell_command();
        let group = |matcher: &str, handler: Value| json!({"matcher": matcher, "hooks": [handler]});
        let hooks = match self {
            Self::ClaudeCode => {
                // With `args` no shell is involved, so `CLAUDE_CODE_SHELL_PREFIX` cannot replace the hook.
                let handler = json!({
                    "type": "command", "command": hook.words()[0], "args": hook.words()[1..],
                    "timeout": timeout_of(&command), "onFailure": "block",
                });
                // Shell commands in a skill's file raise the second event only.
                JsonHooks::new(&["PreToolUse", "PreSkillShellCommand", "PostToolUse"], group("*", handler))
            }
            Self::Codex if hook.managed => return HookFormat::Requirements(command),
            Self::Codex => {
                let handler = json!({"type": "command", "command": command, "timeout": TIMEOUT});
                JsonHooks { keeps_positions: true, ..JsonHooks::new(&codex::EVENTS, group("*", handler)) }
            }
            Self::Hermes => return HookFormat::HermesConfig(hermes::command(hook)),
            Self::Pi => return shim(include_str!("../../data/shims/pi.js"), hook),
            Self::Opencode => return shim(include_str!("../../data/shims/opencode.js"), hook),
            Self::Gemini => {
                let handler =
                    json!({"name": "palisade", "type": "command", "command": command, "timeout": TIMEOUT * 1000});
                JsonHooks {
                    allows_comments: true,
                    ..JsonHooks::new(&["BeforeTool", "AfterTool"], group(".*", handler))
                }
            }
            Self::Cursor => {
                // Older versions lack the last event.
                let events = &["beforeShellExecution", "beforeReadFile", "beforeMCPExecution", "preToolUse"];
                let handler = json!({"command": command, "timeout": TIMEOUT, "failClosed": true});
                JsonHooks { versioned: true, ..JsonHooks::new(events, handler) }
            }
            Self::Copilot => {
                let handler = json!({"type": "command", "bash": command, "timeoutSec": TIMEOUT});
                JsonHooks { versioned: true, ..JsonHooks::new(&["preToolUse"], handler) }
            }
            Self::Goose => {
                let handler = json!({"type": "command", "command": command, "timeout": TIMEOUT, "on_failure": "block"});
                JsonHooks::new(&["PreToolUse"], json!({"hooks": [handler]}))
            }
        };
        HookFormat::Json(hooks)
    }
}

const GOOSE_HOOKS: &str = ".agents/plugins/palisade/hooks/hooks.json";

fn shim(events: &str, hook: HookCommand) -> HookFormat {
    let asking = include_str!("../../data/shims/ask.js");
    HookFormat::PalisadeOnly(
        asking.replacen("const HOOK = []", &format!("const HOOK = {}", json!(hook.words())), 1) + events,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_guard_protects_each_systems_managed_files() {
        for (system, in_library) in [("linux", 0), ("macos", 3)] {
            let files = Vec::from_iter(Harness::ALL.iter().filter_map(|it| it.managed_file_on(system)).map(Path::new));
            assert_eq!(files.iter().filter(|file| file.starts_with("/Library")).count(), in_library);
            for file in files {
                assert!(palisade_policies::paths::hook_settings_paths().any(|it| file.starts_with(it)), "{file:?}");
            }
        }
    }

    #[test]
    fn each_name_reads_back() {
        let names = Harness::ALL.map(Harness::name);
        assert_eq!(names.join(" "), "claude-code codex hermes pi opencode gemini cursor copilot goose");
        assert_eq!(names.map(|name| name.parse::<Harness>().unwrap()), Harness::ALL);
        assert_eq!("Claude".parse::<Harness>().unwrap(), Harness::ClaudeCode);
        assert!("cursor-agent".parse::<Harness>().is_err());
    }
}
