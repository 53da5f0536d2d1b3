//! The persistent home of one agent in one project. Nothing in it is ever run by the host, or trusted.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use palisade_access::credentials::Credentials;
use palisade_hook::install::{Harness, HookCommand, Scope};
use palisade_policies::text::printable;
use palisade_secrets::hide_literal_secrets;
use palisade_system::beneath::Beneath;
use palisade_system::host::Host;
use palisade_system::sandbox_paths::{HOME, PROGRAM};
use palisade_system::{crypto, disk, display};

use super::extensions::PLUGIN_LISTS;
use super::profile::{Adapted, KeyLocation, SETTINGS_LIMIT, folder, read_if_present};
use super::{Agent, AgentCommand, claude, claude_fallback, codex, copied_files, mcp};
use crate::login::home::{Home, StandIn};
use crate::login::{self, Loans};

/// So that the prompt says where one is, and zsh does not start its set-up wizard.
const SHELL_FILES: [(&str, &str); 2] =
    [(".bashrc", "PS1='(palisade) \\w\\$ '\n"), (".zshrc", "PS1='(palisade) %~%# '\n")];

/// From the host's settings, and the model's keys.
type Adapt = fn(&str, &[KeyLocation]) -> Result<Adapted>;

pub struct AgentHome {
    pub path: PathBuf,
    /// The files that are to be read-only, by their paths in it.
    pub pinned: Vec<(PathBuf, String)>,
    /// What the operator's MCP servers lack here, since it may be secret.
    pub left_out_of_servers: Vec<String>,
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
        loans: &Loans,
    ) -> Result<Self> {
        let conceal = |text: &str| credentials.map_or(text.into(), |credentials| credentials.conceal(text));
        let catalog_agent = launch.selection.chosen.as_ref();
        let name =
            launch.profile().map(|it| it.name).or(catalog_agent.map(|it| it.program.as_str())).unwrap_or("shell");
        let path = disk::private_directory(project_state.join("homes").join(name))?;
        let mut home = Self {
            pinned: claude_fallback::pinned_files(host)?,
            left_out_of_servers: Vec::new(),
            inside: Beneath::open(&path)?,
            digests_file: path.with_extension("json"),
            path,
        };
        for (file, content) in SHELL_FILES.into_iter().filter(|(file, _)| !home.inside.exists(Path::new(file))) {
            home.write(Path::new(file), content)?;
        }
        home.write_logins(loans.stand_ins(credentials, host)?, project_state, host)?;
        if let Some((agent, profile)) = &launch.agent {
            let (file, adapt): (_, Adapt) = match agent {
                Agent::Claude => ("settings.json", claude::user_settings),
                Agent::Codex => ("config.toml", codex::user_settings),
            };
            let source = folder(host, profile.name, profile.folder_variable).join(file);
            let adapt = |text: &str| adapt(text, &profile.keys).map(|it| Adapted { text: conceal(&it.text), ..it });
            home.copy_from_host(&source, &Path::new(&format!(".{name}")).join(file), &adapt, host)?;
        }
        if matches!(launch.agent, Some((Agent::Codex, _))) {
            // Codex runs its hook through the user's shell, and zsh reads this first.
            home.pinned.push((".zshenv".into(), String::new()));
        }
        let is_claude = matches!(launch.agent, Some((Agent::Claude, _)));
        if is_claude {
            host.operator.notify_on_error(home.copy_plugin_lists(launch, host));
            home.copy_memory(&launch.root, workspace, host)?;
        }
        if is_claude || loans.sources().any(|source| source.agent == Agent::Claude) {
            let file = Path::new(claude::STATE_FILE);
            let present = home.inside.read(file, SETTINGS_LIMIT).unwrap_or_default();
            let mut state = serde_json::from_slice(&present).unwrap_or_default();
            if is_claude {
                home.left_out_of_servers = mcp::carry_into(&mut state, host, &launch.root)?;
            }
            let placeholders = credentials.map(Credentials::environment).unwrap_or_default();
            home.write(file, &conceal(&claude::skip_first_run(state, host, workspace, &placeholders)?))?;
        }
        let copies = launch.copied_files(host);
        let keys = copied_files::model_keys(&copies);
        for copy in copies {
            let adapt = |text: &str| copy.adapt(text, &keys).map(|it| Adapted { text: conceal(&it.text), ..it });
            home.copy_from_host(&copy.source, &copy.target, &adapt, host)?;
        }
        // Cursor would run that hook beside its own.
        if launch.selection.hooks().all(|harness| harness != Harness::Cursor) {
            let has_policy = claude_fallback::policy_on(host).is_some_and(|policy| policy.skips_managed_file());
            let _lock = disk::lock(&home.digests_file.with_extension("lock"))?;
            claude_fallback::restore_guard(&home.inside, has_policy)?;
        }
        launch.selection.hooks().try_for_each(|harness| home.install_hook(harness, host))?;
        Ok(home)
    }

    /// They name each plugin by its full path, and a private marketplace's address may hold a token.
    fn copy_plugin_lists(&self, launch: &AgentCommand, host: &Host) -> Result<()> {
        let on_host = format!("\"{}/", host.home_as_spelt().unwrap_or(&host.home).display());
        let inside = if launch.selection.in_image.is_some() { format!("\"{HOME}/") } else { on_host.clone() };
        let adapt = |text: &str| {
            let text = hide_literal_secrets(text).unwrap_or(text.into()).replace(&on_host, &inside);
            Ok(Adapted { text, left_out: Vec::new() })
        };
        let mut lists = PLUGIN_LISTS.iter().map(|list| Path::new(".claude").join(list));
        lists.try_for_each(|list| self.copy_from_host(&host.home.join(&list), &list, &adapt, host))
    }

    /// A note that the agent has changed in here is its own from then on.
    fn copy_memory(&self, root: &Path, workspace: &Path, host: &Host) -> Result<()> {
        let [on_host, inside] = [root, workspace].map(|it| Path::new(".claude").join(claude::memory_folder(it)));
        let copied = self.copied_digests()?;
        for note in fs::read_dir(host.home.join(on_host)).into_iter().flatten().flatten() {
            let file = inside.join(note.file_name());
            let present = self.inside.read(&file, SETTINGS_LIMIT).ok().map(|bytes| crypto::digest(&bytes));
            if note.file_type()?.is_file()
                && file.extension().is_some_and(|end| end == "md")
                && present.is_none_or(|digest| copied.get(&file) == Some(&digest))
            {
                let adapt = |text: &str| Ok(Adapted { text: text.into(), left_out: Vec::new() });
                host.operator.notify_on_error(self.copy_from_host(&note.path(), &file, &adapt, host));
            }
        }
        Ok(())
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
            format!("cannot write {}; remove what an earlier run left at that path", self.path.join(file).display())
        })
    }

    /// Leaves nothing but stand-ins. A real login is there if an earlier release copied it in.
    fn write_logins(&self, mut stand_ins: Vec<StandIn>, records: &Path, host: &Host) -> Result<()> {
        let _lock = disk::lock(&self.digests_file.with_extension("lock"))?;
        for found in login::home::find(Home::FromOutside(&self.inside)) {
            found.set_aside(records, host)?;
            if found.is_real(records)? && stand_ins.iter().all(|stand_in| stand_in.agent != found.agent()) {
                stand_ins.push(StandIn::logged_out(found.agent()));
            }
        }
        // That copy had the host's plugin secrets too. Those of MCP servers were left out, and so are the sandbox's own.
        let (mut copied_digests, file) = (self.copied_digests()?, Path::new(".claude/.credentials.json"));
        if copied_digests.remove(file).is_some() {
            let copy = self.inside.read(file, SETTINGS_LIMIT).unwrap_or_default();
            let mut copy: serde_json::Map<_, _> = serde_json::from_slice(&copy).unwrap_or_default();
            copy.retain(|key, _| key == "mcpOAuth");
            self.write(file, &serde_json::to_string(&copy)?)?;
            disk::write_json(&self.digests_file, &copied_digests)?;
        }
        stand_ins.iter().try_for_each(|stand_in| stand_in.write(Home::FromOutside(&self.inside)))
    }

    /// Copies when what would be copied has changed, so that what the agent saved in the meantime lasts.
    fn copy_from_host(
        &self,
        source: &Path,
        file: &Path,
        adapt: &dyn Fn(&str) -> Result<Adapted>,
        host: &Host,
    ) -> Result<()> {
        let _lock = disk::lock(&self.digests_file.with_extension("lock"))?;
        let mut copied_digests = self.copied_digests()?;
        let is_misled = host.state.passes_sandboxs_link(source);
        host.operator.notify_each(is_misled.then(|| {
            format!(
                "{} is left out: its path goes through a symlink that a sandbox could have made",
                display::path(source)
            )
        }));
        match if is_misled { None } else { read_if_present(source)? } {
            Some(content) => {
                let Adapted { text, left_out } =
                    adapt(&content).with_context(|| format!("cannot read {}", source.display()))?;
                let digest = crypto::digest(text.as_bytes());
                if copied_digests.get(file) == Some(&digest) && self.inside.exists(file) {
                    return Ok(());
                }
                self.write(file, &text)?;
                copied_digests.insert(file.to_owned(), digest);
                if !left_out.is_empty() {
                    host.operator.notify(format_args!(
                        "left out of {}, as they may be secrets: {}; for a variable, use --credential or --env",
                        display::path(source),
                        printable(&left_out.join(", "))
                    ));
                }
            }
            None if copied_digests.remove(file).is_some() => drop(self.inside.remove_file(file)),
            None => return Ok(()),
        }
        disk::write_json(&self.digests_file, &copied_digests)
    }

    fn copied_digests(&self) -> Result<BTreeMap<PathBuf, String>> {
        Ok(disk::read_json(&self.digests_file)?.unwrap_or_default())
    }
}
