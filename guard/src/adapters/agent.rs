//! The agents that have an adapter.

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Agent {
    Claude,
    /// Claude Code, about a shell command in a skill's file.
    Skill,
    Codex,
    Hermes,
    Pi,
    OpenCode,
    Gemini,
    Cursor {
        can_ask: bool,
    },
    Copilot,
    Goose,
}

impl Agent {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Claude | Self::Skill => "claude-code",
            Self::Codex => "codex",
            Self::Hermes => "hermes",
            Self::Pi => "pi",
            Self::OpenCode => "opencode",
            Self::Gemini => "gemini",
            Self::Cursor { .. } => "cursor",
            Self::Copilot => "copilot",
            Self::Goose => "goose",
        }
    }
}
