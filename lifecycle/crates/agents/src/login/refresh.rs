//! One refresh. It has a process of its own, because a refresh token is spent once it is sent: whatever becomes of the
//! run that wanted it, the new one has to be stored.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use palisade_http::{Client, Request};
use palisade_process::{Process, interrupt};
use palisade_system::draft::Draft;
use palisade_system::{disk, display};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Source;
use super::tokens::{Tokens, text};

pub const REFRESH_VERB: &str = "__refresh-login";
/// Giving up on a slow answer would lose its tokens.
const PATIENCE: Duration = Duration::from_secs(60);
/// Room for the new tokens, beyond the file's present size.
const ROOM: usize = 64 * 1024;

#[derive(Deserialize, Serialize)]
struct Job {
    source: Source,
    /// What the token server is verified against, in PEM.
    roots: String,
}

#[derive(Deserialize, Serialize)]
pub(super) enum Outcome {
    /// By us, or by whoever had the lock before us.
    Fresh,
    /// The same refresh token would be refused again.
    Refused(String),
    Failed(String),
}

/// A refresh that is under way. Dropping this does not end it.
pub(super) struct Refresh {
    process: Child,
    answer: File,
}

impl Refresh {
    pub(super) fn start(source: &Source, roots: &str) -> Result<Self> {
        let job = disk::anonymous_file(&serde_json::to_vec(&Job { source: source.clone(), roots: roots.into() })?)?;
        let answer = disk::anonymous_file(b"")?;
        // The program's own file may have been replaced since a long run began.
        let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let mut command = Command::new(program);
        command.arg(REFRESH_VERB).current_dir("/").stdin(job).stdout(answer.try_clone()?).stderr(Stdio::null());
        Ok(Self { process: Process::new(command).own_group().spawn().context("cannot start the refresh")?, answer })
    }

    /// `None` while it goes on.
    pub(super) fn outcome(&mut self) -> Option<Outcome> {
        if matches!(self.process.try_wait(), Ok(None)) {
            return None;
        }
        let mut said = Vec::new();
        let _ = self.answer.rewind().and_then(|()| self.answer.read_to_end(&mut said));
        Some(
            serde_json::from_slice(&said)
                .unwrap_or_else(|_| Outcome::Failed("the login refresh was interrupted".into())),
        )
    }
}

/// The process's own side.
pub fn serve() -> Result<()> {
    interrupt::catch()?;
    let job = serde_json::from_reader(io::stdin().lock())?;
    let outcome = interrupt::shielded(|| refresh(&job)).unwrap_or_else(|error| Outcome::Failed(format!("{error:#}")));
    Ok(serde_json::to_writer(io::stdout(), &outcome)?)
}

fn refresh(Job { source, roots }: &Job) -> Result<Outcome> {
    let format = source.agent.format();
    let _lock = source.lock_for_refresh()?;
    let Some(before) = source.read()? else { return Ok(Outcome::Fresh) };
    let Some(spent) = (format.tokens)(&before).filter(Tokens::is_due).and_then(|tokens| tokens.refresh) else {
        return Ok(Outcome::Fresh);
    };
    // A full disk or a folder that cannot be written shows now, while the old token is still good.
    let file = source.file().canonicalize()?;
    let reserve = || {
        let mut draft = Draft::in_folder(file.parent().unwrap_or(&file))?;
        draft.file.write_all(&vec![b' '; before.to_string().len() + ROOM])?;
        draft.file.sync_all().map(|()| draft)
    };
    let draft = reserve().with_context(|| format!("cannot write in the folder of {}", display::path(&file)))?;

    let request = Request::new("POST", format!("https://{}", format.token_endpoint).parse()?);
    let request = request.json(&(format.refresh_request)(&before, &spent)).with_extra_time(PATIENCE);
    let response = Client::trusting(roots)?.send(&request)?;
    if [400, 401].contains(&response.status) {
        return Ok(Outcome::Refused(format!("the token server refused the refresh (HTTP {})", response.status)));
    }
    ensure!(response.is_success(), "the token server answered HTTP {}", response.status);
    let answer: Value = response.json()?;
    if ["access_token", "refresh_token"].iter().all(|name| text(&answer[name]).is_none()) {
        bail!("the token server sent no token");
    }

    let _writing = source.lock_for_writing();
    // Other keys may have changed meanwhile. So may the login: a logout or a new login stands.
    let latest = source.read().unwrap_or(Some(before));
    let is_same = |login: &Value| (format.tokens)(login).is_some_and(|tokens| tokens.refresh.as_ref() == Some(&spent));
    if let Some(mut login) = latest.filter(is_same) {
        (format.store_answer)(&mut login, &answer);
        store(draft, &file, login.to_string().as_bytes())
            .with_context(|| format!("cannot write {}", display::path(&file)))?;
    }
    Ok(Outcome::Fresh)
}

fn store(mut draft: Draft, file: &Path, content: &[u8]) -> io::Result<()> {
    let overwrite = |target: &mut File| {
        target.rewind()?;
        target.write_all(content)?;
        target.set_len(content.len() as u64)?;
        target.sync_all()
    };
    let renamed = overwrite(&mut draft.file).and_then(|()| draft.publish(file.file_name().unwrap_or_default(), 0o600));
    // A file that is mounted, as in a dev container, cannot be renamed over. These tokens are the only good ones.
    renamed.or_else(|_| overwrite(&mut File::options().write(true).open(file)?))
}
