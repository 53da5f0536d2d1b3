//! Resolves settings into everything that a runtime has to enforce: mounts, masks, environment, hooks and egress.

pub(crate) mod cargo;
mod container;
pub(crate) mod environment;
mod excludes;
mod hiding;
mod layout;
pub(crate) mod managed;
pub(crate) mod opened_paths;
mod repository;
pub(crate) mod shared;
pub(crate) mod ssh_and_kube;
mod system;
pub(crate) mod tool_settings;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use palisade_access::credentials::Credentials;
use palisade_access::egress::Egress;
use palisade_agents::launch::{AgentCommand, AgentHome};
use palisade_guard::Fingerprints;
use palisade_journal::records::{self, GuardRecords};
use palisade_policies::settings::Settings;
use palisade_project::tree::Tree;
use palisade_project::{Project, TEMPORARY_FOLDERS};
use palisade_system::git::Git;
use palisade_system::host::Host;
use palisade_system::{crypto, sandbox_paths};

pub(crate) use self::container::ContainerFacts;
use self::hiding::Hiding;
use self::layout::Layout;
pub(crate) use self::layout::{Content, Mount, Overmount, OvermountKind};
pub(crate) use self::opened_paths::OpenedPaths;
use self::ssh_and_kube::SshAndKubeAccess;

const FIRST_PROXY_PORT: u16 = 3128;

pub(crate) struct Plan {
    pub(crate) mounts: Vec<Mount>,
    pub(crate) covers: Vec<Overmount>,
    /// What is read-only in the project.
    pub(crate) protected: Vec<PathBuf>,
    pub(crate) directory: PathBuf,
    pub(crate) command: Vec<OsString>,
    pub(crate) environment: BTreeMap<OsString, OsString>,
    pub(crate) proxy_port: u16,
    pub(crate) published: BTreeSet<u16>,
    pub(crate) host_ports: BTreeSet<u16>,
    /// What was held back, for the operator to hear of.
    pub(crate) masked: Vec<PathBuf>,
    pub(crate) withheld_variables: Vec<String>,
    /// The operator's git settings that do not hold inside, a line each.
    pub(crate) git_notices: Vec<String>,
}

/// What a plan is made from.
pub(crate) struct Ingredients<'a> {
    pub(crate) host: &'a Host,
    pub(crate) settings: &'a Settings,
    pub(crate) project: &'a Project,
    pub(crate) git: &'a Git,
    pub(crate) opened: &'a OpenedPaths,
    pub(crate) egress: &'a Egress,
    pub(crate) credentials: Option<&'a Credentials>,
    pub(crate) launch: &'a AgentCommand,
    pub(crate) home: &'a AgentHome,
    /// The folder that stands in for the project's [temporary parent](Project::temporary_parent).
    pub(crate) temporary: Option<&'a Path>,
    pub(crate) secrets: &'a BTreeSet<PathBuf>,
    pub(crate) tree: &'a Tree,
    pub(crate) records: &'a GuardRecords,
    /// Those in the work tree, which are to be read-only too.
    pub(crate) hooks: Vec<PathBuf>,
    pub(crate) ssh_and_kube: &'a SshAndKubeAccess,
    /// This run's own folder.
    pub(crate) scratch: &'a Path,
}

impl Ingredients<'_> {
    /// Those that are published, those of the host, and the proxy's.
    fn ports(&self) -> Result<(BTreeSet<u16>, BTreeSet<u16>, u16)> {
        let access = &self.settings.access;
        let published: BTreeSet<u16> = access.publish.iter().map(|port| port.get()).collect();
        let host_ports: BTreeSet<u16> =
            access.host_ports.iter().map(|port| port.get()).chain(self.launch.host_ports()).collect();
        if let Some(port) = published.intersection(&host_ports).next() {
            bail!("port {port} is given to both --publish and --host-port; choose one direction");
        }
        let is_free = |port: &u16| !published.contains(port) && !host_ports.contains(port);
        let proxy_port = (FIRST_PROXY_PORT..=u16::MAX).find(is_free).context("no port is left for the proxy")?;
        Ok((published, host_ports, proxy_port))
    }

    pub(crate) fn plan(self) -> Result<Plan> {
        let (published, host_ports, proxy_port) = self.ports()?;
        let (mut layout, protected) = self.visible()?;
        let git =
            tool_settings::git(self.git, self.host, self.settings, &self.project.root, self.credentials, |hooks| {
                system::show_unless_unsafe(&mut layout, self.host, &self.writable(), hooks);
                layout.shows(hooks)
            });
        let Self { host, settings, opened, secrets, tree, .. } = self;
        let masked = Hiding { host, settings, opened, root: &self.project.root, secrets, tree }.apply(&mut layout);
        let (environment, withheld_variables) = environment::for_sandbox(&self, proxy_port);
        self.add_generated_files(&mut layout, &masked, &environment, &git)?;
        for Mount { target, content } in self.ssh_and_kube.lay_out(self.scratch, &host.home)? {
            if target.starts_with("/etc") {
                layout.add_to_host_folder(&target, content)
            } else {
                layout.put(target, content)
            }
        }
        layout.seal_above(&self.project.root);
        Ok(Plan {
            covers: layout.covers(&masked),
            protected,
            git_notices: git.notices,
            mounts: layout.into_mounts(),
            directory: self.host.directory.clone(),
            command: self.launch.command.clone(),
            environment,
            proxy_port,
            published,
            host_ports,
            masked,
            withheld_variables,
        })
    }

    fn conceal(&self, text: String) -> String {
        self.credentials.map(|credentials| credentials.conceal(&text)).unwrap_or(text)
    }

    fn writable(&self) -> Vec<PathBuf> {
        [self.project.roots(), self.opened.writable.clone()].concat()
    }

    /// Also gives what is read-only in the project.
    fn visible(&self) -> Result<(Layout, Vec<PathBuf>)> {
        let Self { host, project, opened, .. } = *self;
        let mut layout = Layout::default();
        for folder in TEMPORARY_FOLDERS {
            layout.put(folder, Content::Scratch);
        }
        if let Some((folder, path)) = project.temporary_parent().zip(self.temporary) {
            layout.put(folder, Content::Host { path: path.to_owned(), writable: true });
        }
        layout.put(&host.home, Content::Host { path: self.home.path.clone(), writable: true });
        let protected =
            repository::mount(&mut layout, project, self.tree, self.hooks.clone(), &opened.unprotected(project));
        opened.open(&mut layout, &project.roots(), &protected);
        repository::stand_in_for_other_worktrees(&mut layout, project);

        let writable = self.writable();
        system::show(&mut layout, host, &writable);
        for path in self.launch.needs() {
            system::show_unless_unsafe(&mut layout, host, &writable, &path);
        }
        for folder in self.launch.instructions(host) {
            system::show_unless_unsafe(&mut layout, host, &writable, &folder);
            system::show_linked(&mut layout, host, &writable, &folder, system::Depth::Tree);
        }
        for (spelt, _) in &opened.exposed {
            layout.show(spelt);
        }
        if let Some(spelt) = host.home_as_spelt().filter(|spelt| *spelt != host.home && !layout.shows(spelt)) {
            layout.put(spelt, Content::Link(host.home.clone()));
        }
        // The project's own settings may name the hook by its path on the host.
        let program = host.state.stable_binary()?;
        layout.bind(&program, false);
        layout.put(sandbox_paths::PROGRAM, Content::Host { path: program, writable: false });
        layout.put(sandbox_paths::GUARD_RECORDS, Content::Host { path: self.records.folder.clone(), writable: true });
        Ok((layout, protected))
    }

    fn add_generated_files(
        &self,
        layout: &mut Layout,
        masked: &[PathBuf],
        environment: &BTreeMap<OsString, OsString>,
        git: &tool_settings::GitSettings,
    ) -> Result<()> {
        let Self { host, project, .. } = *self;
        system::replace_name_service(layout);
        let mut in_etc = managed::files(&self.settings.guard, &project.root)?;
        let search_path =
            environment.get(&OsString::from("PATH")).map(|path| path.to_string_lossy()).unwrap_or_default();
        in_etc.push((tool_settings::PROFILE.into(), tool_settings::profile(&search_path)));
        in_etc.push((Fingerprints::path(), Fingerprints::of(masked.iter().cloned(), crypto::random_key()?).to_json()));
        layout.add_to_host_folder(
            &records::managed_grants(),
            Content::Host { path: self.records.grants.clone(), writable: false },
        );
        for (path, content) in in_etc {
            layout.add_to_host_folder(&path, Content::File(content));
        }

        let excludes = excludes::with_masks(&git.excludes, &project.root, masked, &self.tree.secrets);
        layout.put(tool_settings::GIT_CONFIG, Content::File(self.conceal(git.config.clone())));
        layout.put(tool_settings::GIT_EXCLUDES, Content::File(excludes));
        if let Some(credentials) = self.credentials {
            // Our variables outrank these settings, and hosts that are not intercepted still need their roots.
            let (path, content) =
                credentials.trust_bundle(&[git.roots.clone(), tool_settings::roots_of_package_managers(host)].concat());
            layout.put(path, Content::File(content));
        }
        let in_home = [
            (".cargo/config.toml", cargo::settings(host).map(|it| it.to_string())),
            (".npmrc", tool_settings::npm(host)),
        ];
        let in_home = in_home.into_iter().filter_map(|(path, content)| Some((path.into(), content?)));
        for (path, content) in in_home.chain(self.home.pinned.clone()) {
            let path = host.home.join(path);
            if !layout.shows(&path) {
                layout.put(path, Content::File(self.conceal(content)));
            }
        }
        Ok(())
    }
}
