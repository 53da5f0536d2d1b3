//! Works out and makes the changes of `guard install` and `guard uninstall`.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use palisade_policies::text::decode;
use palisade_system::host::{self, Host};
use palisade_system::{disk, paths};

use super::codex_trust::Server;
use super::{Form, Harness, Hook, Scope, codex};

/// A managed hook is only as strong as its program, so this copy is root's.
pub const MANAGED_PROGRAM: &str = "/opt/palisade/bin/palisade";
const BYTE_ORDER_MARK: char = '\u{feff}';

pub fn program_for(scope: Scope, host: &Host) -> PathBuf {
    if scope == Scope::Managed { MANAGED_PROGRAM.into() } else { host.state.binary_path() }
}

/// An absent file is empty text.
pub struct Change {
    pub path: PathBuf,
    pub before: String,
    pub after: String,
    /// The highest folder that goes with the file if it is empty then.
    pub top: Option<PathBuf>,
}

#[derive(Clone, Copy)]
pub struct Wiring<'a> {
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

impl Wiring<'_> {
    fn with_hook<T>(&self, use_it: impl FnOnce(Hook) -> T) -> T {
        // There the program and the policy are read-only, although the file that names them is not.
        if host::looks_like_sandbox() {
            return use_it(Hook { program: Path::new(palisade_system::sandbox_paths::PROGRAM), managed: true });
        }
        use_it(Hook { program: &program_for(self.scope, self.host), managed: self.scope == Scope::Managed })
    }

    pub fn parts(&self) -> Vec<super::Part> {
        self.with_hook(|hook| self.harness.parts(self.scope, hook, self.host))
    }

    /// With `exclusive`, users' and projects' hooks are turned off, since one of them could rewrite a judged call.
    pub fn changes_to_install(&self, exclusive: bool) -> Result<Vec<Change>> {
        self.changes(|form, text| match (form, form.with_hook(text)?) {
            (_, text) if !exclusive => Ok(text),
            (Form::Requirements(_), text) => codex::set_exclusive(&text),
            (Form::Json(hooks), text) if self.harness == Harness::ClaudeCode => {
                hooks.set(&text, "allowManagedHooksOnly", &true.into())
            }
            _ => bail!("only claude-code and codex have --exclusive"),
        })
    }

    pub fn changes_to_uninstall(&self) -> Result<Vec<Change>> {
        self.changes(Form::without_hook)
    }

    fn changes(&self, edit: impl Fn(&Form, &str) -> Result<String>) -> Result<Vec<Change>> {
        let parts = self.parts();
        ensure!(!parts.is_empty(), "it has no such layer; leave out{}", self.scope.flag());
        let mut changes = Vec::new();
        for part in parts {
            // Settings are often links into a folder of dotfiles, but a cloned project's link may lead anywhere.
            let path = paths::resolve(&part.path);
            if let Scope::Project(root) = self.scope {
                ensure!(path.starts_with(root), "{} leads out of the project", part.path.display());
            }
            let (before, marked) = read(&path)?;
            let after =
                edit(&part.form, &before).with_context(|| format!("{} is left as it is", part.path.display()))?;
            // The TOML editor writes plain line ends.
            let is_crlf = before.contains("\r\n") && matches!(part.form, Form::Requirements(_));
            let after = if is_crlf { after.replace("\r\n", "\n").replace('\n', "\r\n") } else { after };
            // With that mark in front, Codex reads no hook in the file.
            let drops_mark = marked && self.harness == Harness::Codex && part.form.installed(&after)?.is_some();
            if after != before || drops_mark {
                let after = match after.is_empty() {
                    true if part.path.is_symlink() && matches!(part.form, Form::Json(_)) => "{}\n".into(),
                    false if marked && !drops_mark => format!("{BYTE_ORDER_MARK}{after}"),
                    _ => after,
                };
                // Where a link leads, the folders are the operator's.
                let top = self.agents_folder(&path).filter(|_| path == part.path);
                changes.push(Change { top, path, before, after });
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

    /// Every step of an install, with no question.
    pub fn put_in_force(&self) -> Result<()> {
        let _lock = disk::lock(&self.host.state.path().join("wiring.lock"))?;
        let changes = self.changes_to_install(false)?;
        if !host::looks_like_sandbox() {
            self.place_program()?;
        }
        changes.iter().try_for_each(Change::apply)?;
        self.trust()
    }

    /// Before any file names the program, so that the agent is never locked out.
    pub fn place_program(&self) -> Result<()> {
        if self.scope != Scope::Managed {
            return self.host.state.stable_binary().map(drop);
        }
        let program = Path::new(MANAGED_PROGRAM);
        program.parent().map_or(Ok(()), disk::shared_directory)?;
        disk::copy_program(&std::env::current_exe()?, program)
    }

    /// Does what the agent wants before it will run a hook.
    pub fn trust(&self) -> Result<()> {
        let (Harness::Codex, Scope::User | Scope::Project(_)) = (self.harness, self.scope) else { return Ok(()) };
        let directory = if let Scope::Project(root) = self.scope { root } else { Path::new("/") };
        let command = self.with_hook(|hook| hook.shell_command());
        let trusted =
            self.parts().iter().try_for_each(|part| Server::start(self.host)?.trust(&part.path, directory, &command));
        trusted.context(
            "the hook is written, but Codex skips it until it is trusted, by this command or under /hooks in Codex",
        )
    }
}

impl Change {
    pub fn apply(&self) -> Result<()> {
        if self.after.is_empty() {
            fs_err::remove_file(&self.path)?;
            let is_own = |folder: &&Path| self.top.as_ref().is_some_and(|top| folder.starts_with(top));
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
