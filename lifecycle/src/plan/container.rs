//! The plan of a one-off container: the same as a native sandbox's, with an image in the place of the host's programs.

use std::path::{Path, PathBuf};

use anyhow::Result;
use palisade_system::sandbox_paths::{HOME, PROJECT};

use super::hiding::Hiding;
use super::layout::Layout;
use super::shared::{self, Checkout, relocate};
use super::{Content, Ingredients, Mount, Plan, cargo, environment, managed, system, tool_settings};

/// What a plan has to know of the container.
pub(crate) struct ContainerFacts<'a> {
    pub(crate) runtime: String,
    /// The image's own.
    pub(crate) search_path: &'a str,
    pub(crate) account_files: [(PathBuf, String); 2],
}

impl Ingredients<'_> {
    pub(crate) fn plan_for(self, container: ContainerFacts) -> Result<Plan> {
        let Self { host, settings, project, git, opened, credentials, tree, secrets, .. } = self;
        let (published, host_ports, proxy_port) = self.ports()?;
        let (workspace, home) = (Path::new(PROJECT), Path::new(HOME));
        let checkout = Checkout { project, tree, secrets, hooks: self.hooks.clone(), inside: workspace };
        let shared = shared::plan(host, settings, git, opened, credentials, Some(checkout))?;
        let (environment, withheld_variables) = environment::for_container(&self, proxy_port, &container);

        let search_path = environment.get(std::ffi::OsStr::new("PATH")).map(|path| path.to_string_lossy());
        let mut generated =
            managed::files(&managed::for_container(&settings.guard, &host.home, Some(&project.root)), workspace)?;
        generated.extend(self.home.pinned.iter().map(|(file, content)| (home.join(file), content.clone())));
        generated
            .push((PathBuf::from(tool_settings::PROFILE), tool_settings::profile(&search_path.unwrap_or_default())));
        generated.extend(container.account_files);
        generated.extend(cargo::mirror(host, credentials, |entry| self.egress.allows(entry)));
        let own_home = Content::Host { path: self.home.path.clone(), writable: true };
        let mut mounts = vec![Mount { target: home.into(), content: own_home }];
        mounts.extend(shared.mounts.into_iter().chain(self.instructions()));
        mounts.extend(generated.into_iter().map(|(target, text)| Mount { target, content: Content::File(text) }));
        mounts.extend(self.ssh_and_kube.lay_out(self.scratch, home)?);
        Ok(Plan {
            mounts,
            covers: Vec::new(),
            protected: shared.protected,
            directory: relocate(&host.directory, &project.root, workspace),
            command: self.launch.command.clone(),
            environment,
            proxy_port,
            published,
            host_ports,
            masked: shared.masked,
            withheld_variables,
            git_notices: Vec::new(),
        })
    }

    /// The operator's instructions for the agent, at their places in the container's home.
    fn instructions(&self) -> Vec<Mount> {
        let Self { host, settings, opened, secrets, tree, .. } = *self;
        let mut layout = Layout::default();
        for path in self.launch.instructions(host) {
            system::show_unless_unsafe(&mut layout, host, &self.writable(), &path);
        }
        Hiding { host, settings, opened, root: &self.project.root, secrets, tree }.apply(&mut layout);
        let in_home = layout.into_mounts().into_iter().filter(|mount| mount.target.starts_with(&host.home));
        in_home.map(|mount| Mount { target: relocate(&mount.target, &host.home, Path::new(HOME)), ..mount }).collect()
    }
}
