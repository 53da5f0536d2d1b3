//! The proxies of one project: the lists and log of each `palisade run`, which can be asked to reload while it lasts.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use palisade_process::interrupt::with_signals_blocked;
use palisade_proxy::{AccessLog, LogFormat};
use palisade_system::operator::Operator;
use palisade_system::{disk, socket};

use super::Egress;
use super::proxy_dirs::{LOG_FILE, ProxyDirs};

const SOCKET: &str = "reload.sock";
/// Held by the run.
const LOCK: &str = "running.lock";
const OVERLAY: &str = "overlay";
const ENDED_RUNS_KEPT: usize = 10;
const POLL: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct ProjectProxies(PathBuf);

/// One run's folder, for as long as the run lasts.
pub struct RunningProxy {
    folder: PathBuf,
    _running: File,
}

impl ProjectProxies {
    /// `records` are the project's.
    pub fn of(records: &Path) -> Self {
        Self(records.join("egress"))
    }

    /// That of `palisade compose overlay`. It need not exist.
    pub fn overlay(&self) -> ProxyDirs {
        ProxyDirs::in_folder(&self.0.join(OVERLAY))
    }

    /// The oldest first.
    fn folders(&self) -> Vec<PathBuf> {
        let mut folders: Vec<_> =
            fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        folders.sort();
        folders
    }

    pub fn all_proxy_dirs(&self) -> Vec<ProxyDirs> {
        self.folders().iter().map(|folder| ProxyDirs::in_folder(folder)).collect()
    }

    /// `name` is the one that [`Self::begin`] was given.
    pub fn of_run(&self, name: &str) -> ProxyDirs {
        ProxyDirs::in_folder(&self.0.join(name))
    }

    fn live_folders(&self) -> Vec<PathBuf> {
        self.folders().into_iter().filter(|folder| is_live(folder)).collect()
    }

    pub fn live_proxy_dirs(&self) -> Vec<ProxyDirs> {
        self.live_folders().iter().map(|folder| ProxyDirs::in_folder(folder)).filter(ProxyDirs::exists).collect()
    }

    /// Also removes the records of old runs.
    pub fn begin(&self, name: &str, egress: &Egress) -> Result<RunningProxy> {
        disk::private_directory(self.0.clone())?;
        let folder_lock = File::open(&self.0)?;
        folder_lock.lock()?;
        let ended: Vec<_> =
            self.folders().into_iter().filter(|folder| !folder.ends_with(OVERLAY) && !is_live(folder)).collect();
        ended.iter().rev().skip(ENDED_RUNS_KEPT).for_each(|folder| drop(fs::remove_dir_all(folder)));
        let folder = disk::private_directory(self.0.join(name))?;
        let running = disk::lock(&folder.join(LOCK))?;
        drop(folder_lock);
        ProxyDirs::in_folder(&folder).write(egress)?;
        Ok(RunningProxy { folder, _running: running })
    }

    /// Has each live run read the settings again. Gives how many did.
    pub fn reload(&self) -> Result<usize> {
        let answers = Vec::from_iter(self.live_folders().iter().map(|folder| ask_to_reload(folder).map(usize::from)));
        answers.into_iter().sum()
    }
}

/// Returns false if the run has ended in the meantime, or has not got that far.
fn ask_to_reload(folder: &Path) -> Result<bool> {
    let Ok(stream) = socket::connect(&folder.join(SOCKET)) else { return Ok(false) };
    stream.set_read_timeout(Some(TIMEOUT))?;
    let problem = io::read_to_string(stream).context("a running sandbox does not answer; is it suspended?")?;
    ensure!(problem.is_empty(), "a run keeps its old list: {problem}");
    Ok(true)
}

fn is_live(folder: &Path) -> bool {
    disk::is_locked(File::open(folder.join(LOCK)), disk::Lock::Exclusive)
}

impl RunningProxy {
    pub fn proxy_dirs(&self) -> ProxyDirs {
        ProxyDirs::in_folder(&self.folder)
    }

    pub fn log(&self) -> Result<AccessLog> {
        let file = ProxyDirs::in_folder(&self.folder).log.join(LOG_FILE);
        let log = with_signals_blocked(|| AccessLog::open(&file, LogFormat::Json))
            .with_context(|| format!("cannot write {}", file.display()))?;
        Ok(log.rotate_at(Some(ProxyDirs::ROTATE_AT)))
    }

    /// Asks for a reload whenever one of `files` has been saved, so that an entry which is typed into one holds too.
    pub fn follow(&self, files: Vec<PathBuf>, operator: Operator) -> Result<()> {
        let stamp = |file: &PathBuf| file.metadata().ok().map(|it| (it.ino(), it.len(), it.modified().ok()));
        let (folder, read) = (self.folder.clone(), move || Vec::from_iter(files.iter().map(stamp)));
        let mut in_force = read();
        let follow = move || {
            let mut seen = in_force.clone();
            while is_live(&folder) {
                thread::sleep(POLL);
                let now = read();
                // Seen twice, so that a file which an editor is half way through lifts no entry.
                if now == seen && now != in_force {
                    operator.notify_on_error(ask_to_reload(&folder).map(drop));
                    in_force.clone_from(&now);
                }
                seen = now;
            }
        };
        Ok(with_signals_blocked(|| thread::Builder::new().name("settings".into()).spawn(follow)).map(drop)?)
    }

    /// `reload` puts the settings' lists in force, and gives them.
    pub fn listen(&self, reload: impl Fn() -> Result<Egress> + Send + 'static) -> Result<()> {
        let listener = socket::listen(&self.folder.join(SOCKET)).context("cannot listen for `palisade egress`")?;
        let proxy_dirs = ProxyDirs::in_folder(&self.folder);
        let serve = move || {
            for mut asker in listener.incoming().map_while(Result::ok) {
                if let Err(error) = reload().and_then(|egress| proxy_dirs.write(&egress)) {
                    let _ = write!(asker, "{error:#}");
                }
            }
        };
        Ok(with_signals_blocked(|| thread::Builder::new().name("reload".into()).spawn(serve)).map(drop)?)
    }
}
