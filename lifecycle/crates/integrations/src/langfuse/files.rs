//! The generated files. Only the first holds a key; of the others, whatever is not ours stays as it is.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Result;
use palisade_hook::install::Harness;
use palisade_hook::install::installer::{FileChange, read};
use palisade_hook::install::json::with_fields;
use palisade_system::display::{self, quoted};
use palisade_system::host::Host;
use palisade_system::{disk, paths};
use serde_json::{Value, json};

use super::{ItemState, ItemStatus, Task, TracingRequest};

const KEY_FILE: &str = ".config/palisade/langfuse.env";
const PRIVATE: u32 = 0o600;

enum Content {
    /// The whole file. Empty text means that there is none.
    Variables(String),
    Fields {
        within: Option<&'static str>,
        fields: Vec<(&'static str, Value)>,
    },
    /// A line that has a shell load the keys.
    Loader,
}

struct GeneratedFile {
    path: PathBuf,
    content: Content,
    is_private: bool,
}

fn wanted(host: &Host, TracingRequest { tracing, keys, .. }: &TracingRequest) -> Vec<GeneratedFile> {
    let variables = keys.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain(tracing.variables());
    let lines = variables.filter(|_| tracing.enabled).map(|(name, value)| format!("{name}={}\n", quoted(value)));
    let environment = ("environment", json!(tracing.environment));
    let mut claude = tracing.variables().into_iter().map(|(name, value)| (name, json!(value))).collect();
    let mut pi = vec![environment.clone(), ("userId", json!(tracing.user_id))];
    // Without a user, Codex's plugin sends the account's email address.
    let user = ("user_id", json!(tracing.user_id.as_ref().unwrap_or(&tracing.environment)));
    let mut codex = vec![("enabled", json!(tracing.enabled)), ("tags", json!(["codex"])), environment, user];
    if !tracing.enabled {
        // The server and the labels may be the user's own, and keys of theirs would follow a changed address.
        (claude, pi) = (Vec::new(), Vec::new());
        codex.truncate(1);
    }
    let files = [
        (host.home.join(KEY_FILE), Content::Variables(lines.collect()), true),
        (
            Harness::ClaudeCode.folder(host).join("settings.json"),
            Content::Fields { within: Some("env"), fields: claude },
            false,
        ),
        (Harness::Pi.folder(host).join("langfuse.json"), Content::Fields { within: None, fields: pi }, false),
        // The plugin does not follow `CODEX_HOME`.
        (host.home.join(".codex/langfuse.json"), Content::Fields { within: None, fields: codex }, true),
        (host.home.join(".zshenv"), Content::Loader, false),
        (host.home.join(".bashrc"), Content::Loader, false),
    ];
    files.into_iter().map(|(path, content, is_private)| GeneratedFile { path, content, is_private }).collect()
}

/// A failure with one file does not stop the others.
pub(super) fn sync(host: &Host, request: &TracingRequest) -> Vec<ItemStatus> {
    let matters = |file: &GeneratedFile| match &file.content {
        _ if request.tracing.enabled => true,
        Content::Variables(_) => file.path.exists(),
        Content::Fields { fields, .. } => request.task != Task::Inspect && !fields.is_empty() && file.path.exists(),
        Content::Loader => false,
    };
    let claude = Harness::ClaudeCode.folder(host).join("settings.json");
    if !request.tracing.enabled && read(&claude).is_ok_and(|(text, _)| text.contains("LANGFUSE_SECRET_KEY")) {
        host.operator.notify(format_args!(
            "{} has keys of your own, which stay; Claude Code traces until you remove them",
            display::path(&claude)
        ));
    }
    let row = |file: GeneratedFile| ItemStatus::of(display::path(&file.path), file.sync(request.task != Task::Inspect));
    wanted(host, request).into_iter().filter(matters).map(row).collect()
}

impl GeneratedFile {
    fn render(&self, present: &str) -> Result<String> {
        let loader = format!("if [ -r ~/{KEY_FILE} ]; then set -a; . ~/{KEY_FILE}; set +a; fi");
        match &self.content {
            Content::Variables(text) => Ok(text.clone()),
            Content::Fields { within, fields } => with_fields(present, *within, fields),
            Content::Loader if present.lines().any(|line| line.trim() == loader) => Ok(present.into()),
            Content::Loader if present.is_empty() || present.ends_with('\n') => Ok(format!("{present}{loader}\n")),
            Content::Loader => Ok(format!("{present}\n{loader}\n")),
        }
    }

    fn sync(&self, writes: bool) -> Result<ItemState> {
        // Such files are often links into a folder of dotfiles.
        let path = paths::resolve(&self.path);
        let (before, _) = read(&path)?;
        let after = self.render(&before)?;
        let is_exposed = self.is_private && path.metadata().is_ok_and(|it| it.permissions().mode() & 0o077 != 0);
        match (after == before && !is_exposed, writes) {
            (true, _) => Ok(if writes { ItemState::Unchanged } else { ItemState::Current }),
            (false, false) => Ok(if path.exists() { ItemState::Drifted } else { ItemState::Missing }),
            (false, true) if after.is_empty() => Ok(fs::remove_file(path).map(|()| ItemState::Removed)?),
            (false, true) if self.is_private => {
                disk::private_directory(path.with_file_name(""))?;
                disk::write(&path, after.as_bytes(), PRIVATE).map(|()| ItemState::Wrote)
            }
            (false, true) => FileChange { path, before, after, cleanup_root: None }.apply().map(|()| ItemState::Wrote),
        }
    }
}
