//! What a sandbox would be refused, while it waits for the operator's answer.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use palisade_hook::log::Entry as DeniedCall;
use palisade_policies::hosts::Entry;
use palisade_policies::text::printable;
use palisade_proxy::{Blocked, Reply};
use palisade_system::crypto;
use palisade_system::disk::{self, Lock};
use palisade_system::state::StateHome;
use serde::{Deserialize, Serialize};

use crate::event::What;
use crate::recorder::Recorder;

pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// For each sandbox. Whatever goes beyond these is refused, as if nobody watched.
const MOST_OPEN: usize = 5;
const MOST_A_MINUTE: usize = 10;
const MOST_WAITING_FOR_ONE: usize = 256;
const LONGEST_RECORDED: usize = 4096;
/// After no answer came, the same is refused for this long, so that each retry does not wait again.
const REST: Duration = Duration::from_secs(300);

#[derive(Clone, Deserialize, Serialize)]
pub struct Request {
    pub id: String,
    pub deadline: Timestamp,
    pub subject: Subject,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Subject {
    Connection(Blocked),
    /// The sandbox wrote all of it.
    Call(DeniedCall),
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Answer {
    Once,
    Run,
    /// Whoever answers so has stored it first.
    Always,
    No,
}

impl Answer {
    pub fn words(self) -> &'static str {
        match self {
            Self::Once => "allowed once",
            Self::Run => "allowed for this run",
            Self::Always => "allowed from now on",
            Self::No => "refused",
        }
    }
}

impl Subject {
    /// What the sandbox asks for, as the end of a sentence that starts with "wants to".
    pub fn text(&self) -> String {
        match self {
            Self::Connection(Blocked { destination, exemption: Some(exemption), .. }) => {
                format!("reach {destination} at {}, which is not a public address", exemption.range().addr())
            }
            Self::Connection(blocked) => format!("reach {}", blocked.destination),
            Self::Call(call) => format!("run {}", call.call),
        }
    }

    /// All that the operator should read before they answer, safe to print. The first follows the sandbox's name.
    pub fn lines(&self) -> Vec<String> {
        let Self::Call(call) = self else { return vec![format!("wants to {}", printable(&self.text()))] };
        let effects = call.findings.iter().map(|cause| format!("  it {} [{}]", cause.effect, cause.rule));
        let lines = [format!("wants to run this in {}", call.cwd)].into_iter().chain(effects);
        let lines = lines.chain(call.call.lines().map(|line| format!("  | {line}")));
        lines.map(|line| printable(&line).into_owned()).collect()
    }

    fn for_record(&self) -> String {
        self.text().chars().take(LONGEST_RECORDED).collect()
    }

    /// It covers all that is shown.
    fn key(&self) -> String {
        if let Self::Call(call) = self { call.digest() } else { self.text() }
    }
}

/// While one exists, sandboxes ask in place of refusing.
pub struct Watcher {
    _lock: File,
}

impl Watcher {
    pub fn begin(state: &StateHome) -> Result<Self> {
        let lock = disk::lock_file(&watchers_lock(state))?;
        lock.lock_shared().map(|()| Self { _lock: lock }).context("cannot start watching for requests")
    }
}

fn watchers_lock(state: &StateHome) -> PathBuf {
    state.path().join("watchers.lock")
}

struct Open {
    request: Request,
    key: String,
    deadline: Instant,
    waiting: Vec<Reply>,
}

/// One sandbox's.
pub(crate) struct Requests {
    watchers: PathBuf,
    recorder: Recorder,
    open: Vec<Open>,
    /// By key: the answer, and until when it holds if not for the whole run.
    settled: HashMap<String, (bool, Option<Instant>)>,
    allowed_hosts: Vec<Entry>,
    last_minute: VecDeque<Instant>,
}

impl Requests {
    pub(crate) fn new(state: &StateHome, recorder: Recorder) -> Self {
        let (open, settled, allowed_hosts, last_minute) = Default::default();
        Self { watchers: watchers_lock(state), recorder, open, settled, allowed_hosts, last_minute }
    }

    fn is_watched(&self) -> bool {
        disk::is_locked(File::open(&self.watchers), Lock::Shared)
    }

    /// `reply` is called when there is an answer, which is after `patience` at the latest.
    pub(crate) fn ask(&mut self, subject: Subject, patience: Duration, reply: Reply) {
        let (key, now) = (subject.key(), Instant::now());
        self.settled.retain(|_, (_, until)| until.is_none_or(|until| until > now));
        self.last_minute.retain(|asked| now - *asked < Duration::from_secs(60));
        if let Some((is_allowed, _)) = self.settled.get(&key) {
            return reply(*is_allowed);
        }
        if let Some(Open { waiting, .. }) = self.open.iter_mut().find(|open| open.key == key) {
            return if waiting.len() < MOST_WAITING_FOR_ONE { waiting.push(reply) } else { reply(false) };
        }
        let has_room = self.open.len() < MOST_OPEN && self.last_minute.len() < MOST_A_MINUTE;
        let Some(id) = (has_room && self.is_watched()).then(|| crypto::random_id(8).ok()).flatten() else {
            return reply(false);
        };
        let patience = patience.min(LONGEST_WAIT);
        self.recorder.add_unless_busy(What::Asked { subject: subject.for_record() });
        let request = Request { id, deadline: Timestamp::now() + patience, subject };
        self.last_minute.push_back(now);
        self.open.push(Open { request, key, deadline: now + patience, waiting: vec![reply] });
    }

    pub(crate) fn open(&self) -> Vec<Request> {
        self.open.iter().map(|open| open.request.clone()).collect()
    }

    /// Those that an answer has allowed for this run.
    pub(crate) fn allowed_hosts(&self) -> Vec<Entry> {
        self.allowed_hosts.clone()
    }

    pub(crate) fn answer(&mut self, id: &str, answer: Answer) -> Result<()> {
        let at = self
            .open
            .iter()
            .position(|open| open.request.id == id)
            .context("that request is no longer waiting for an answer")?;
        let open = self.open.remove(at);
        if matches!(answer, Answer::Run | Answer::No) {
            self.settled.insert(open.key.clone(), (answer == Answer::Run, None));
        }
        if let (Answer::Run, Subject::Connection(blocked)) = (answer, &open.request.subject) {
            self.allowed_hosts.extend(blocked.entry.clone());
        }
        self.close(open, Some(answer));
        Ok(())
    }

    /// Refuses those that have waited long enough, and all of them if the last watcher has gone.
    pub(crate) fn expire(&mut self, now: Instant) {
        let is_deserted = !self.open.is_empty() && !self.is_watched();
        for open in Vec::from_iter(self.open.extract_if(.., |open| is_deserted || open.deadline <= now)) {
            if !is_deserted {
                self.settled.insert(open.key.clone(), (false, Some(now + REST)));
            }
            self.close(open, None);
        }
    }

    fn close(&self, Open { request, waiting, .. }: Open, answer: Option<Answer>) {
        self.recorder.add_unless_busy(What::Answered { subject: request.subject.for_record(), answer });
        waiting.into_iter().for_each(|reply| reply(answer.is_some_and(|answer| answer != Answer::No)));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, Receiver};

    use super::*;

    fn scene() -> (tempfile::TempDir, Watcher, Requests) {
        let home = tempfile::tempdir().unwrap();
        let (state, recorder) = (StateHome::at(home.path()).unwrap(), Recorder::start(tempfile::tempfile().unwrap()));
        (home, Watcher::begin(&state).unwrap(), Requests::new(&state, recorder.unwrap().0))
    }

    fn ask(requests: &mut Requests, destination: &str) -> Receiver<bool> {
        let (reply, answer) = mpsc::channel();
        let blocked = Blocked { destination: destination.into(), entry: None, exemption: None };
        requests.ask(Subject::Connection(blocked), LONGEST_WAIT, Box::new(move |yes| _ = reply.send(yes)));
        answer
    }

    #[test]
    fn no_answer_in_time_is_no_and_a_retry_does_not_wait_again() {
        let (_home, _watcher, mut requests) = scene();
        let answers = [ask(&mut requests, "a"), ask(&mut requests, "a")];
        requests.expire(Instant::now());
        assert_eq!(requests.open().len(), 1);
        requests.expire(Instant::now() + LONGEST_WAIT);
        assert_eq!(answers.map(|answer| answer.try_recv()), [Ok(false); 2]);
        assert_eq!(ask(&mut requests, "a").try_recv(), Ok(false));
    }

    #[test]
    fn a_sandbox_cannot_flood_the_operator() {
        let (_home, _watcher, mut requests) = scene();
        let mut shown = 0;
        for round in 0..10 {
            (0..100).for_each(|number| drop(ask(&mut requests, &format!("{round}-{number}"))));
            assert!(requests.open().len() <= MOST_OPEN);
            shown += requests.open().iter().map(|it| requests.answer(&it.id, Answer::No).unwrap()).count();
        }
        assert_eq!(shown, MOST_A_MINUTE);
    }
}
