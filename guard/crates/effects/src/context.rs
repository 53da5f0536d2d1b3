//! Where a call runs: its directory, home, project and environment, and which files there are secret.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fmt};

use palisade_policies::guard::GuardSettings;
use palisade_policies::paths::{self, PathPattern, without_private};
use palisade_policies::settings;

use crate::text::is_one_of;
use crate::value::Secret;

/// The variables that the agent's shell starts with.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Environment {
    /// Those of this process.
    Inherited,
    /// Only these.
    Fixed(BTreeMap<String, String>),
}

impl Environment {
    pub fn get(&self, name: &str) -> Option<String> {
        match self {
            Self::Inherited => env::var(name).ok(),
            Self::Fixed(variables) => variables.get(name).cloned(),
        }
    }

    pub fn names(&self) -> Vec<String> {
        match self {
            Self::Inherited => env::vars_os().filter_map(|(name, _)| name.into_string().ok()).collect(),
            Self::Fixed(variables) => variables.keys().cloned().collect(),
        }
    }

    fn directory(&self, name: &str) -> Option<PathBuf> {
        self.get(name).map(PathBuf::from).filter(|path| path.is_absolute()).map(canonical)
    }
}

fn canonical(path: PathBuf) -> PathBuf {
    path.canonicalize().unwrap_or(path)
}

/// What the agent's run has changed so far. The guard keeps no record, so its caller has to tell it.
pub trait RunHistory: fmt::Debug + Send + Sync {
    /// Whether the file once held `content`, carriage returns aside, and only the run has changed it since.
    fn has_only_own_changes(&self, path: &Path, content: &[u8]) -> bool;
}

#[derive(Debug)]
pub struct Context {
    pub cwd: PathBuf,
    pub home: PathBuf,
    /// Where the project's settings are looked for.
    pub root: PathBuf,
    /// False when the root is home or a system directory, which do not count as projects.
    has_project: bool,
    pub environment: Environment,
    pub settings: GuardSettings,
    /// Whether `TMPDIR` may make a directory disposable. A managed hook takes no loosening from the environment.
    pub trusts_environment: bool,
    /// In a sandbox, tells whether a file shows no secret of the host's: a sandbox made it, or it has placeholders.
    pub is_harmless: Option<fn(&Path) -> bool>,
    pub run_history: Option<Box<dyn RunHistory>>,
    state_homes: OnceLock<Vec<PathBuf>>,
    ignores_case: OnceLock<bool>,
}

impl Context {
    pub fn new(cwd: &Path, environment: Environment) -> Self {
        let cwd = canonical(cwd.into());
        let account = || env::home_dir().filter(|path| path.is_absolute()).map(canonical);
        let home = environment.directory("HOME").or_else(account).unwrap_or_else(|| "/root".into());
        let can_be_project = |directory: &Path| {
            !home.starts_with(directory)
                && !without_private(directory).to_str().is_some_and(|text| is_one_of(text, SYSTEM_DIRECTORIES))
                && home_of(directory) != Some(directory)
        };
        let root = cwd
            .ancestors()
            .take_while(|directory| **directory != *home)
            .find(|directory| can_be_project(directory) && directory.join(".git").exists())
            .map(PathBuf::from)
            .or_else(|| environment.directory("CLAUDE_PROJECT_DIR").filter(|declared| cwd.starts_with(declared)))
            .unwrap_or_else(|| cwd.clone());
        Self {
            has_project: can_be_project(&root),
            cwd,
            home,
            root,
            environment,
            settings: GuardSettings::default(),
            trusts_environment: true,
            is_harmless: None,
            run_history: None,
            state_homes: OnceLock::new(),
            ignores_case: OnceLock::new(),
        }
    }

    /// The usual state home and the chosen one, each also where it leads.
    pub fn state_homes(&self) -> &[PathBuf] {
        self.state_homes.get_or_init(|| {
            let named = [self.home.join(".palisade")].into_iter().chain(self.state_home());
            named.flat_map(|home| [canonical(home.clone()), home]).collect()
        })
    }

    /// Whether a file may answer to its name in another case, as on macOS and on Windows' drives.
    pub(crate) fn ignores_case(&self) -> bool {
        *self.ignores_case.get_or_init(|| cfg!(target_os = "macos") || self.root.join(".GIT").exists())
    }

    pub fn state_home(&self) -> Option<PathBuf> {
        settings::state_home_by(|name| self.environment.get(name).map(Into::into))
    }

    pub fn project(&self) -> Option<&Path> {
        self.has_project.then_some(&self.root)
    }

    pub fn in_project(&self, path: &Path) -> bool {
        self.has_project && path.starts_with(&self.root)
    }

    /// `path` relative to the home that holds it, be that ours or another user's.
    pub fn in_home<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let ours = path.strip_prefix(&self.home).ok().filter(|_| self.home.parent().is_some());
        ours.or_else(|| path.strip_prefix(home_of(path)?).ok())
    }

    pub fn listed(&self, patterns: &[PathPattern], path: &Path) -> bool {
        patterns.iter().any(|pattern| pattern.covers(path, &self.home, &self.root))
    }

    /// Whether `path`, outside the project, is a temporary file, a cache or something declared disposable.
    pub fn is_disposable(&self, path: &Path) -> bool {
        let covers = |entry: &str, path: &Path| {
            path.strip_prefix(entry).is_ok_and(|rest| !entry.ends_with('/') || !rest.as_os_str().is_empty())
        };
        let built_in = match self.in_home(path) {
            Some(relative) => paths::disposable_paths().any(|entry| match entry.strip_prefix("~/") {
                Some(entry) => covers(entry, relative),
                None => entry.starts_with("/root/") && covers(entry, path),
            }),
            None => paths::disposable_paths().any(|entry| covers(entry, without_private(path))),
        };
        let temporary = || {
            self.environment
                .directory("TMPDIR")
                .filter(|directory| self.trusts_environment && !self.home.starts_with(directory))
        };
        built_in
            || self.listed(&self.settings.disposable_paths, path)
            || temporary().is_some_and(|directory| path.starts_with(directory))
    }

    /// Whether `path` is, or lies in, something that a build makes again.
    pub fn is_build_output(&self, path: &Path) -> bool {
        let relative = path.strip_prefix(&self.root).unwrap_or(path);
        relative.iter().any(|name| name.to_str().is_some_and(paths::is_build_output_name))
    }

    /// Whether the secret file at `path` is only a sandbox's empty stand-in for it.
    pub fn is_masked(&self, path: &Path) -> bool {
        self.is_harmless.is_some() && path.metadata().is_ok_and(|metadata| metadata.len() == 0)
    }

    /// What a file at `path` would hold, judging by its name and place.
    pub fn secret_at(&self, path: &Path) -> Option<Secret> {
        let name = &*path.file_name()?.to_string_lossy();
        if name == "environ" && path.starts_with("/proc") {
            return Some(Secret::Environment);
        }
        let text = without_private(path).to_string_lossy();
        let is_public = is_one_of(name, "known_hosts known_hosts.old authorized_keys allowed_signers")
            || name.ends_with(".pub")
            || path.ends_with(".ssh/config")
            || PUBLIC_DIRECTORIES.split(' ').any(|directory| text.starts_with(directory));
        let in_home = || {
            self.in_home(&paths::without_profile(path)).map(Path::to_string_lossy).is_some_and(|relative| {
                is_home_secret(&relative) || (relative.starts_with(".config/") && !self.in_project(path))
            })
        };
        let built_in = !is_public
            && (palisade_secrets::is_secret_file_name(name)
                || in_home()
                || path.ends_with(".claude/settings.local.json")
                || SYSTEM_SECRETS.split(' ').any(|prefix| text.starts_with(prefix)));
        (built_in || self.listed(&self.settings.secret_paths, path))
            .then(|| if name.ends_with("history") { Secret::History } else { Secret::File(path.into()) })
    }
}

const SYSTEM_DIRECTORIES: &str = "/ /bin /boot /dev /etc /home /lib /media /mnt /opt /sbin /srv /tmp /usr /usr/local /var \
                                  /var/lib /var/tmp /Applications /Library /System /Users /Volumes /private";
const SYSTEM_SECRETS: &str = "/etc/shadow /etc/gshadow /etc/master.passwd /etc/ssl/private/ /run/secrets/ \
                              /var/run/secrets/ /etc/kubernetes/admin.conf /etc/rancher/k3s/k3s.yaml /Library/Keychains/";
const PUBLIC_DIRECTORIES: &str =
    "/etc/ssl/certs/ /etc/apt/keyrings/ /etc/apt/trusted.gpg.d/ /usr/share/ /usr/lib/ssl/certs/";

/// A listed path, something beneath it, or a backup beside it.
fn is_home_secret(relative: &str) -> bool {
    relative.starts_with(['.', 'L'])
        && palisade_secrets::home_secret_paths().any(|listed| {
            relative.strip_prefix(listed).is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '.', '~']))
        })
}

/// The conventional home directory that holds `path`.
pub fn home_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|directory| {
        *directory == Path::new("/root")
            || directory.parent().is_some_and(|parent| parent == "/home" || parent == "/Users")
    })
}
