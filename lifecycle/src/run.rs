//! One run of a command in a native sandbox, from the settings to the exit audit.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::Result;
use palisade_policies::settings::Settings;
use palisade_proxy::{Proxy, ProxyBuilder, Tally};

use crate::agents::{Home, Launch};
use crate::git::Git;
use crate::hook::grants;
use crate::hook::records::Records;
use crate::host::Host;
use crate::plan::egress::Egress;
use crate::plan::environment::has_password_in_url;
use crate::plan::{Ingredients, Lifted, Plan};
use crate::planted::Watch;
use crate::project::Project;
use crate::project::masks::{self, Masks};
use crate::{checkpoint, native, presets, report, state};

pub(crate) struct Run<'a> {
    pub(crate) host: &'a Host,
    pub(crate) project: &'a Project,
    pub(crate) settings: &'a Settings,
    pub(crate) command: Vec<OsString>,
}

pub(crate) struct Outcome {
    pub(crate) status: ExitStatus,
    pub(crate) blocked: Tally,
}

impl Run<'_> {
    /// `announce` is given the plan, and the secret-named files that stay visible, just before the command starts.
    pub(crate) fn execute(
        self,
        adjust_proxy: impl FnOnce(ProxyBuilder) -> ProxyBuilder,
        announce: impl FnOnce(&Plan, &[PathBuf]),
    ) -> Result<Outcome> {
        let Self { host, project, settings, command } = self;
        let lifted = Lifted::resolve(settings, host, project)?;
        let git = Git::new(host, &host.search_path().outside(&[project.roots(), lifted.writable.clone()].concat()));
        let records = host.state.project(&project.root)?;
        let launch = Launch::new(command, host, project);

        let defaults = [launch.hosts(), presets::for_lock_files(&project.root)].concat();
        let egress = Egress::resolve(&settings.access, defaults, &host.state)?;
        let proxy = Proxy::builder(egress.policy()?)
            .allow_hint("palisade run --allow")
            .address_hint("palisade run --allow-address");
        let proxy = adjust_proxy(proxy).build();
        let home = Home::prepare(&launch, host, project, &records)?;

        let listed = &settings.guard.secret_paths;
        let is_secret = |path: &Path| {
            masks::is_secret_name(path) || listed.iter().any(|pattern| pattern.covers(path, &host.home, &project.root))
        };
        let (watch, tree) = Watch::begin(project, &lifted.unprotected(project), &records, &git, is_secret)?;
        let started = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let guard_records = Records::of(&records, &format!("run-{started}-{}", std::process::id()));
        let watched = || {
            state::shared_directory(&guard_records.grants)?;
            // The lock keeps another run from sweeping the folder away.
            let in_use = File::open(state::private_directory(guard_records.folder.clone())?)?;
            in_use.lock_shared()?;
            let masks = Masks::choose(project, &tree, &git, &records)?;
            let followed = masks.follow(&records)?;
            let ingredients = Ingredients {
                host,
                settings,
                project,
                git: &git,
                lifted: &lifted,
                egress: &egress,
                launch: &launch,
                home: &home.path,
                secrets: &masks.files,
                tree: &tree,
                records: &guard_records,
                hooks: watch.hooks_in_work_tree(),
            };
            let plan = ingredients.plan()?;
            announce(&plan, &masks.tracked);
            warn_of_credentials_in_git_config(project, &git);
            let status = native::launch(plan, &proxy);
            for failure in [followed.record_new_places(), home.return_refreshed_login(&launch, host)]
                .into_iter()
                .filter_map(Result::err)
            {
                report::say(format_args!("{failure:#}"));
            }
            status
        };
        let status = watched();
        grants::withdraw_used(&guard_records);
        checkpoint::store::sweep(&records, &guard_records);
        watch.finish()?;
        Ok(Outcome { status: status?, blocked: proxy.refusals() })
    }
}

/// Git needs that file, so it cannot be masked.
fn warn_of_credentials_in_git_config(project: &Project, git: &Git) {
    let config = git.config(&project.root, &["--local".as_ref()]).unwrap_or_default();
    if config
        .iter()
        .any(|(key, value)| key.ends_with(".extraheader") || has_password_in_url(key) || has_password_in_url(value))
    {
        report::say(
            "the repository's own config holds a credential, which the sandbox can read; see `git config --local --list`",
        );
    }
}
