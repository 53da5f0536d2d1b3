//! The operator's secrets: a `.env` file, mode 0600, in the state home or in a sandbox's entry.

pub mod dotenv;
mod value;

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use palisade_policies::text;
use palisade_system::operator::Operator;
use palisade_system::{disk, display};

use self::dotenv::{Parsed, parse};
pub use self::value::{Key, Secret, VALUE_LIMIT};

const FILE_NAME: &str = ".env";
const FILE_LIMIT: u64 = 4 * 1024 * 1024;
const LINES_NAMED: usize = 8;

/// Whether a shell in a sandbox, or its way to the proxy, would break if a secret set this variable.
pub fn is_reserved(name: &str) -> bool {
    let of_shell = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", palisade_system::sandbox_paths::SANDBOX_VARIABLE];
    let of_clients = ["NODE_USE_ENV_PROXY", "JAVA_TOOL_OPTIONS", "GIT_SSH_COMMAND"];
    let in_any_case = ["http_proxy", "https_proxy", "all_proxy", "no_proxy"];
    name.starts_with("LD_")
        || of_shell.contains(&name)
        || of_clients.contains(&name)
        || in_any_case.iter().any(|known| known.eq_ignore_ascii_case(name))
}

/// Every call reads the file anew. A file that does not exist holds no secrets.
#[derive(Clone)]
pub struct Store {
    folder: PathBuf,
    /// Hears of the lines that cannot be read, and of values that cannot be used.
    pub operator: Operator,
}

impl Store {
    pub fn at(folder: &Path, operator: Operator) -> Self {
        Self { folder: folder.to_owned(), operator }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join(FILE_NAME)
    }

    /// Also reads another tool's `.env`, which it never changes. It names the lines that it cannot read, once.
    pub fn read(&self) -> Result<Parsed> {
        // A file is read again and again while a sandbox runs.
        static SAID: Mutex<BTreeSet<(PathBuf, usize)>> = Mutex::new(BTreeSet::new());
        let (parsed, mut said) = (parse(&self.text()?), SAID.lock().unwrap_or_else(PoisonError::into_inner));
        let unreadable = parsed.unreadable_lines.iter().take(LINES_NAMED);
        for (line, fault) in unreadable.filter(|(line, _)| said.insert((self.path(), *line))) {
            self.operator.notify(format_args!("{}:{line} {fault}, and is ignored", display::path(&self.path())));
        }
        Ok(parsed)
    }

    pub fn get(&self, key: &Key) -> Result<Option<Secret>> {
        Ok(self.read()?.secrets.into_iter().find(|(name, _)| name == key).map(|(_, value)| value))
    }

    /// Sets all of them in one step, and leaves every other line as it is.
    pub fn set(&self, secrets: &[(Key, Secret)]) -> Result<()> {
        let _lock = self.lock()?;
        let text = secrets.iter().fold(self.text()?, |text, (key, value)| dotenv::with(&text, key, value));
        ensure!(text.len() as u64 <= FILE_LIMIT, "{} would be larger than 4 MiB", self.path().display());
        self.write(&text)
    }

    /// Tells whether the file had a line for it.
    pub fn unset(&self, key: &Key) -> Result<bool> {
        let _lock = self.lock()?;
        let before = self.text()?;
        let after = dotenv::without(&before, key);
        if after == before { Ok(false) } else { self.write(&after).map(|()| true) }
    }

    fn lock(&self) -> Result<fs_err::File> {
        let folder = fs_err::File::open(&self.folder)?;
        folder.lock()?;
        Ok(folder)
    }

    fn write(&self, text: &str) -> Result<()> {
        // Through a link, so that a file kept elsewhere stays the one in use.
        disk::write(&palisade_system::paths::resolve(&self.path()), text.as_bytes(), 0o600)
    }

    fn text(&self) -> Result<String> {
        match text::read_lines(&self.path(), FILE_LIMIT) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
            read => read.with_context(|| format!("cannot read {}", self.path().display())),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_variable_that_leads_to_the_proxy_is_reserved() {
        for (name, _) in palisade_proxy::client_environment(&"proxy".parse().unwrap(), 3128, "palisade") {
            assert!(super::is_reserved(name), "{name}");
        }
        assert!(!super::is_reserved("LDAP_USER"));
    }
}
