//! Works out and makes the changes of `guard install` and `guard uninstall`.

use std::fs;
use std::io::{self, ErrorKind, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use palisade_policies::text::decode;
use palisade_system::host::{self, Host};
use palisade_system::sandbox_paths::PROGRAM;
use palisade_system::{disk, paths};

use super::codex_trust::CodexAppServer;
use super::{Harness, HookCommand, HookFormat, Scope, codex};

/// A managed hook is only as strong as its program, so this copy is root's.
pub const MANAGED_PROGRAM: &str = "/opt/palisade/bin/palisade";
/// In the state home, from the first install on.
pub const LOCK: &str = "wiring.lock";
const BYTE_ORDER_MARK: char = '\u{feff}';

pub fn program_for(scope: Scope, host: &Host) -> PathBuf {
    if scope == Scope::Managed { MANAGED_PROGRAM.into() } else { host.state.binary_path() }
}

/// Cursor, Copilot and older Claude Code take our entry in Claude Code's settings without its `args`. So a copy that
/// hooks name is the hook when it is started by its full path, off a terminal. Returns whether it is the managed one.
pub(crate) fn bare_hook(program: &Path) -> Option<bool> {
    let is_managed = [MANAGED_PROGRAM, PROGRAM].iter().any(|copy| program == Path::new(copy));
    let is_in_state_home =
        || program.is_absolute() && program.ancestors().nth(2).is_some_and(|it| it.join(LOCK).exists());
    ((is_managed || is_in_state_home()) && !io::stdin().is_terminal()).then_some(is_managed)
}

/// An absent file is empty text.
pub struct FileChange {
    pub path: PathBuf,
    pub before: String,
    pub after: String,
    /// The highest folder that goes with the file if it is empty then.
    pub cleanup_root: Option<PathBuf>,
}

#[derive(Clone, Copy)]
pub struct HookInstaller<'a> {
    pub harness: Harness,
    pub scope: Scope<'a>,
    pub host: &'a Host,
}

/// The file's text without a byte-order mark, and whether it had one.
pub fn read(path: &Path) -> Result<(String, bool)> {
    let bytes = match fs::metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Vec::new(),
        Ok(metadata) if !metadata.is_file() => bail!("{} is not a regular file", path.display()),
        _ => fs_err::read(path)?,
    };
    let text = decode(&bytes).strict().with_context(|| format!("cannot read {}", path.display()))?;
    // The file is written back, and its agent reads only UTF-8.
    ensure!(str::from_utf8(&bytes).is_ok(), "{} is UTF-16; save the file as UTF-8", path.display());
    Ok((text.to_string(), text.len() < bytes.len()))
}

impl HookInstaller<'_> {
    fn with_hook<T>(&self, use_it: impl FnOnce(HookCommand) -> T) -> T {
        // There the program and the policy are read-only, although the file that names them is not.
        if host::looks_like_sandbox() {
            return use_it(HookCommand { program: Path::new(PROGRAM), managed: true });
        }
        use_it(HookCommand { program: &program_for(self.scope, self.host), managed: self.scope == Scope::Managed })
    }

    pub fn hook_files(&self) -> Vec<super::HookFile> {
        self.with_hook(|hook| self.harness.hook_files(self.scope, hook, self.host))
    }

    /// With `exclusive`, users' and projects' hooks are turned off, since one of them could rewrite a judged call.
    pub fn changes_to_install(&self, exclusive: bool) -> Result<Vec<FileChange>> {
        self.changes(|format, text| match (format, format.with_hook(text)?) {
            (_, text) if !exclusive => Ok(text),
            (HookFormat::Requirements(_), text) => codex::set_exclusive(&text),
            (HookFormat::Json(hooks), text) if self.harness == Harness::ClaudeCode => {
                hooks.set(&text, "allowManagedHooksOnly", &true.into())
            }
            _ => bail!("only claude-code and codex have --exclusive"),
        })
    }

    pub fn changes_to_uninstall(&self) -> Result<Vec<FileChange>> {
        self.changes(HookFormat::without_hook)
    }

    fn changes(&self, edit: impl Fn(&HookFormat, &str) -> Result<String>) -> Result<Vec<FileChange>> {
        let hook_files = self.hook_files();
        ensure!(!hook_files.is_empty(), "this agent has no such layer of settings; leave out{}", self.scope.flag());
        let mut changes = Vec::new();
        for hook_file in hook_files {
            // Settings are often links into a folder of dotfiles, but a cloned project's link may lead anywhere.
            let path = paths::resolve(&hook_file.path);
            if let Scope::Project(root) = self.scope {
                ensure!(path.starts_with(root), "{} leads out of the project", hook_file.path.display());
            }
            let (before, marked) = read(&path)?;
            let after = edit(&hook_file.format, &before)
                .with_context(|| format!("{} is left as it is", hook_file.path.display()))?;
            // The TOML editor writes plain line ends.
            let is_crlf = before.contains("\r\n") && matches!(hook_file.format, HookFormat::Requirements(_));
            let after = if is_crlf { after.replace("\r\n", "\n").replace('\n', "\r\n") } else { after };
            // With that mark in front, Codex reads no hook in the file.
            let drops_mark = marked && self.harness == Harness::Codex && hook_file.format.installed(&after)?.is_some();
            if after != before || drops_mark {
                let after = match after.is_empty() {
                    true if hook_file.path.is_symlink() && matches!(hook_file.format, HookFormat::Json(_)) => {
                        "{}\n".into()
                    }
                    false if marked && !drops_mark => format!("{BYTE_ORDER_MARK}{after}"),
                    _ => after,
                };
                // Where a link leads, the folders are the operator's.
                let cleanup_root = self.agents_folder(&path).filter(|_| path == hook_file.path);
                changes.push(FileChange { cleanup_root, path, before, after });
            }
        }
        Ok(changes)
    }

    /// The agent's own folder that holds `file`. Left empty, it would pass for an agent that is installed.
    fn agents_folder(&self, file: &Path) -> Option<PathBuf> {
        let plugin =
            || file.ancestors().skip(1).take(2).find(|folder| folder.ends_with("palisade")).map(Path::to_owned);
        let folder = match self.scope {
            Scope::User => Some(self.harness.folder(self.host)),
            Scope::Project(root) => file.strip_prefix(root).ok()?.iter().next().map(|name| root.join(name)),
            Scope::Managed => None,
        };
        folder.filter(|folder| file.starts_with(folder)).or_else(plugin)
    }

    /// Runs every step of an install, and asks nothing.
    pub fn install(&self) -> Result<()> {
        let _lock = disk::lock(&self.host.state.path().join(LOCK))?;
        let changes = self.changes_to_install(false)?;
        if !host::looks_like_sandbox() {
            self.install_program()?;
        }
        changes.iter().try_for_each(FileChange::apply)?;
        self.trust()
    }

    /// Copies the hook's program into place. Call it before any file names it, or the agent would be locked out.
    pub fn install_program(&self) -> Result<()> {
        if self.scope != Scope::Managed {
            return self.host.state.installed_binary().map(drop);
        }
        let program = Path::new(MANAGED_PROGRAM);
        program.parent().map_or(Ok(()), disk::shared_directory)?;
        disk::copy_program(&std::env::current_exe()?, program)
    }

    /// Has Codex trust the hook, without which it skips it. Other agents need nothing.
    pub fn trust(&self) -> Result<()> {
        let (Harness::Codex, Scope::User | Scope::Project(_)) = (self.harness, self.scope) else { return Ok(()) };
        let directory = if let Scope::Project(root) = self.scope { root } else { Path::new("/") };
        let command = self.with_hook(|hook| hook.shell_command());
        let trusted = self
            .hook_files()
            .iter()
            .try_for_each(|hook_file| CodexAppServer::start(self.host)?.trust(&hook_file.path, directory, &command));
        trusted.context(
            "the hook is written, but Codex skips it until it is trusted, by this command or under /hooks in Codex",
        )
    }
}

impl FileChange {
    pub fn apply(&self) -> Result<()> {
        if self.after.is_empty() {
            fs_err::remove_file(&self.path)?;
            let is_own = |folder: &&Path| {
                self.cleanup_root.as_ref().is_some_and(|cleanup_root| folder.starts_with(cleanup_root))
            };
            self.path.ancestors().skip(1).take_while(is_own).for_each(|folder| drop(fs::remove_dir(folder)));
            return Ok(());
        }
        self.path.parent().map_or(Ok(()), disk::shared_directory)?;
        let previous = self.path.metadata().ok();
        disk::write(
            &self.path,
            self.after.as_bytes(),
            previous.as_ref().map_or(0o644, |metadata| metadata.mode() & 0o777),
        )?;
        if let Some(metadata) = previous {
            // Only root can have replaced someone else's file, and root can hand it back.
            let _ = std::os::unix::fs::chown(&self.path, Some(metadata.uid()), Some(metadata.gid()));
        }
        Ok(())
    }
}
