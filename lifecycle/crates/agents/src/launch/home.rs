//! The persistent home of one agent in one project. Nothing in it is ever run by the host, or trusted.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use palisade_access::credentials::Credentials;
use palisade_hook::install::{Harness, HookCommand, Scope};
use palisade_system::beneath::Beneath;
use palisade_system::host::Host;
use palisade_system::sandbox_paths::{PINNED_EMPTY, PROGRAM};
use palisade_system::{crypto, disk, display};

use super::profile::{SETTINGS_LIMIT, folder, read_if_present};
use super::{Agent, AgentCommand, claude, codex};

const LOGIN_LIMIT: u64 = 256 * 1024;

/// So that the prompt says where one is, and zsh does not start its set-up wizard.
const SHELL_FILES: [(&str, &str); 2] =
    [(".bashrc", "PS1='(palisade) \\w\\$ '\n"), (".zshrc", "PS1='(palisade) %~%# '\n")];

pub struct AgentHome {
    pub path: PathBuf,
    /// The files that are to be read-only, by their paths in it.
    pub pinned: Vec<(PathBuf, String)>,
    inside: Beneath,
    /// Outside the home: the digest of each of the host's files when it was last copied in.
    digests_file: PathBuf,
}

impl AgentHome {
    /// `workspace` is where the sandbox finds the project.
    pub fn prepare(
        launch: &AgentCommand,
        host: &Host,
        workspace: &Path,
        project_state: &Path,
        credentials: Option<&Credentials>,
    ) -> Result<Self> {
        let conceal = |text: &str| credentials.map_or(text.into(), |credentials| credentials.conceal(text));
        let catalog_agent = launch.selection.chosen.as_ref();
        let name =
            launch.profile().map(|it| it.name).or(catalog_agent.map(|it| it.program.as_str())).unwrap_or("shell");
        let path = disk::private_directory(project_state.join("homes").join(name))?;
        let pinned = PINNED_EMPTY.map(|file| (file.into(), String::new())).into();
        let mut home = Self { pinned, inside: Beneath::open(&path)?, digests_file: path.with_extension("json"), path };
        for (file, content) in SHELL_FILES.into_iter().filter(|(file, _)| !home.inside.exists(Path::new(file))) {
            home.write(Path::new(file), content)?;
        }
        if let Some((agent, profile)) = &launch.agent {
            let source = folder(host, profile.name, profile.folder_variable);
            let copy_from_host = |file: &str, adapt: fn(&str) -> Result<String>| {
                home.copy_from_host(&source.join(file), &Path::new(&format!(".{name}")).join(file), adapt, &conceal)
            };
            match agent {
                Agent::Claude => {
                    copy_from_host(profile.login.file, claude::login)?;
                    copy_from_host("settings.json", claude::user_settings)?;
                    let file = Path::new(claude::STATE_FILE);
                    let present = home.inside.read(file, SETTINGS_LIMIT).unwrap_or_default();
                    let placeholders = credentials.map(Credentials::environment).unwrap_or_default();
                    home.write(file, &conceal(&claude::skip_first_run(&present, host, workspace, &placeholders)?))?;
                }
                Agent::Codex => {
                    copy_from_host(profile.login.file, |login| Ok(login.to_owned()))?;
                    copy_from_host("config.toml", codex::user_settings)?;
                }
            }
        }
        for (source, file) in catalog_agent.iter().flat_map(|catalog_agent| catalog_agent.files(host)) {
            home.copy_from_host(&source, &file, |text| Ok(text.to_owned()), &conceal)?;
        }
        launch.selection.hooks().try_for_each(|harness| home.install_hook(harness, host))?;
        Ok(home)
    }

    /// A file that only Palisade writes is made read-only. In any other, the hook is restored at every start.
    fn install_hook(&mut self, harness: Harness, host: &Host) -> Result<()> {
        // With no home and no variables, the paths come out relative to the home.
        let (home, directory, variables) = Default::default();
        let inside = Host { home, directory, variables, state: host.state.clone(), operator: host.operator };
        for hook_file in
            harness.hook_files(Scope::User, HookCommand { program: Path::new(PROGRAM), managed: true }, &inside)
        {
            let present = self.inside.read(&hook_file.path, SETTINGS_LIMIT).unwrap_or_default();
            let with_hook = hook_file
                .format
                .with_hook(&String::from_utf8_lossy(&present))
                .or_else(|_| hook_file.format.with_hook(""))?;
            self.write(&hook_file.path, &with_hook)?;
            if hook_file.is_palisade_only() {
                self.pinned.push((hook_file.path, hook_file.format.with_hook("")?));
            }
        }
        Ok(())
    }

    fn write(&self, file: &Path, content: &str) -> Result<()> {
        self.inside.write(file, content.as_bytes(), 0o600).with_context(|| {
            format!("cannot write {}; remove what an earlier run left in its way", self.path.join(file).display())
        })
    }

    /// Copies when the host's file has changed, so that what the agent saved in the meantime lasts.
    fn copy_from_host(
        &self,
        source: &Path,
        file: &Path,
        adapt: fn(&str) -> Result<String>,
        conceal: &dyn Fn(&str) -> String,
    ) -> Result<()> {
        let _lock = disk::lock(&self.digests_file.with_extension("lock"))?;
        let mut copied_digests = self.copied_digests()?;
        match read_if_present(source)? {
            Some(content) => {
                let digest = crypto::digest(content.as_bytes());
                // Where a key becomes a placeholder, or no longer does, that is a change too.
                let concealed = Some(conceal(&content)).filter(|concealed| *concealed != content);
                let (mark, hidden) =
                    (file.with_extension("concealed"), concealed.map(|text| crypto::digest(text.as_bytes())));
                if copied_digests.get(file) == Some(&digest)
                    && copied_digests.get(&mark) == hidden.as_ref()
                    && self.inside.exists(file)
                {
                    return Ok(());
                }
                self.write(
                    file,
                    &conceal(&adapt(&content).with_context(|| format!("cannot read {}", source.display()))?),
                )?;
                copied_digests.remove(&mark);
                copied_digests.extend(hidden.map(|hidden| (mark, hidden)));
                copied_digests.insert(file.to_owned(), digest);
            }
            // Logging out on the host logs the sandbox out.
            None if copied_digests.remove(file).is_some() => drop(self.inside.remove_file(file)),
            None => return Ok(()),
        }
        disk::write_json(&self.digests_file, &copied_digests)
    }

    fn copied_digests(&self) -> Result<BTreeMap<PathBuf, String>> {
        Ok(disk::read_json(&self.digests_file)?.unwrap_or_default())
    }

    /// A refresh spends the old token, so without this the host would be logged out.
    pub fn return_refreshed_login(&self, launch: &AgentCommand, host: &Host) -> Result<()> {
        let Some(profile) = launch.profile() else { return Ok(()) };
        let source = folder(host, profile.name, profile.folder_variable).join(profile.login.file);
        let file = Path::new(&format!(".{}", profile.name)).join(profile.login.file);
        let _lock = disk::lock(&self.digests_file.with_extension("lock"))?;
        let mut copied_digests = self.copied_digests()?;
        let unchanged = |content: &String| copied_digests.get(&file) == Some(&crypto::digest(content.as_bytes()));
        let (Some(ours), Ok(theirs)) =
            (read_if_present(&source)?.filter(unchanged), self.inside.read(&file, LOGIN_LIMIT))
        else {
            return Ok(());
        };
        let Some(refreshed) = profile.login.refresh(ours.as_bytes(), &theirs) else { return Ok(()) };
        // Nothing offline can show whose tokens these are, so the operator hears of it and can go back.
        let earlier = self.digests_file.with_extension("earlier-login");
        disk::write(&earlier, ours.as_bytes(), 0o600)?;
        disk::write(&source.canonicalize()?, refreshed.as_bytes(), 0o600)?;
        let (source, earlier) = (display::path(&source), display::path(&earlier));
        host.operator
            .notify(format_args!("copied a refreshed login back to {source}; the one before it is in {earlier}"));
        copied_digests.insert(file, crypto::digest(refreshed.as_bytes()));
        disk::write_json(&self.digests_file, &copied_digests)
    }
}
