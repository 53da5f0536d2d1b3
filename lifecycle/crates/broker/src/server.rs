//! The broker's threads: one receives each listener's calls, one follows the host, one copies written files.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use palisade_journal::store::{Objects, Run};
use palisade_system::disk;
use palisade_system::operator::Operator;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::calls::caller::Caller;
use crate::calls::{self, Request, Resolver};
use crate::changes::{Changes, Reply};
use crate::config::BrokerConfig;
use crate::namespaces::NamespaceHint;
use crate::privileges;
use crate::recorder::{Copies, NameTest, Recorder};
use crate::stop::Stop;
use crate::sys::Listener;
use crate::tree::Tree;
use crate::views::{SecretNames, Views};

/// A file that is being written raises an event for each write.
const EVENT_PAUSE: Duration = Duration::from_micros(500);

/// A sandbox whose file system is laid out, and in which no command runs yet.
pub struct Sandbox {
    pub mount_namespace: OwnedFd,
    pub root: OwnedFd,
}

/// It needs `CAP_SYS_ADMIN`, `CAP_SYS_CHROOT` and `CAP_SYS_PTRACE` over the sandbox and over its own mount namespace,
/// and uses `CAP_DAC_READ_SEARCH` if it has it. It has to run as the sandbox's user, and see its processes in `/proc`.
#[derive(Clone)]
pub struct Broker(Arc<Shared>);

struct Shared {
    resolver: Resolver,
    recorder: Arc<Recorder>,
    changes: Mutex<Changes>,
    hint: NamespaceHint,
}

impl Broker {
    /// Returns once the sandbox sees the project with its masks. The calling thread gives up its other capabilities.
    pub fn start(config: BrokerConfig, sandbox: Sandbox, operator: Operator) -> Result<Self> {
        privileges::restrict_thread().context("cannot drop the privileges of the journal's broker")?;
        palisade_system::limits::raise_descriptors();
        for folder in [&config.held.folder, &config.made.folder] {
            disk::private_directory(folder.clone())?;
        }
        let tree = Arc::new(Tree::open(config.roots.clone()).context("cannot open the project")?);
        let store = (Objects::open(&config.objects.0)?, Run::open(&config.run.0)?.writer()?);
        let made = (config.made.clone(), remembered_names(&config));
        let recorder = Arc::new(Recorder::new(tree.clone(), store, made, operator));
        let resolver = Resolver::new(sandbox.root.try_clone()?, config.roots.clone())?;
        let lock = config.held.lock_file()?;
        lock.lock()?;
        let views = Views::show(&config, sandbox, tree.clone(), recorder.clone())
            .context("cannot mount the project in the sandbox")?;
        drop(lock);
        let changes = Changes::new(config, tree, recorder.clone(), views)?;
        let events = changes.events().try_clone_to_owned()?;
        let broker = Self(Arc::new(Shared {
            resolver,
            recorder,
            changes: Mutex::new(changes),
            hint: NamespaceHint::new(operator),
        }));
        broker.spawn(|broker| broker.0.recorder.follow_written_files())?;
        broker.spawn(move |broker| broker.follow_host(&events))?;
        Ok(broker)
    }

    /// Serves the listener from [`intercept_writes`](crate::intercept_writes), until its last process has ended.
    pub fn serve(&self, listener: OwnedFd) -> io::Result<()> {
        self.spawn_receiver(Arc::new(Listener::new(listener)))
    }

    /// Logs what follows as part of `run`. Returns false if that has to wait, because a large file is being written.
    pub fn continue_in(&self, run: &Run) -> Result<bool> {
        let mut changes = self.changes();
        let has_moved = self.0.recorder.continue_in(&run.writer()?)?;
        if has_moved {
            changes.run.clone_from(&run.id);
        }
        Ok(has_moved)
    }

    /// Completes the log. Call it once nothing of the sandbox runs.
    pub fn finish(&self) {
        let mut changes = self.changes();
        changes.tidy_at_end();
        self.0.recorder.finish();
        changes.name_empty_copies();
    }

    fn changes(&self) -> MutexGuard<'_, Changes> {
        self.0.changes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// With a thread gone, calls would wait for ever. With the broker gone, they fail.
    fn spawn(&self, work: impl FnOnce(&Self) + Send + 'static) -> io::Result<()> {
        let broker = self.clone();
        let run = move || {
            let work = std::panic::AssertUnwindSafe(|| work(&broker));
            if privileges::restrict_thread().is_err() || std::panic::catch_unwind(work).is_err() {
                std::process::abort();
            }
        };
        thread::Builder::new().spawn(run).map(drop)
    }

    fn follow_host(&self, events: &OwnedFd) {
        loop {
            let pause = self.changes().tidy();
            thread::sleep(EVENT_PAUSE);
            let _ = poll(&mut [PollFd::new(events, PollFlags::IN)], pause.as_ref());
        }
    }

    fn spawn_receiver(&self, listener: Arc<Listener>) -> io::Result<()> {
        self.spawn(move |broker| broker.receive(&listener))
    }

    /// One thread does both the receiving and the work, which is fastest. Before slow work it hands over to a new one.
    fn receive(&self, listener: &Arc<Listener>) {
        let (mut last_caller, mut is_relieved) = (None, false);
        while !is_relieved {
            let mut waiting = [PollFd::new(&**listener, PollFlags::IN)];
            if poll(&mut waiting, None).is_ok() && waiting[0].revents().contains(PollFlags::HUP) {
                return;
            }
            let Ok(call) = listener.receive() else { continue };
            if calls::filter::makes_namespace(&call.data) {
                self.0.hint.give(call.pid);
                listener.answer(call.id, Err(Errno::PERM));
                continue;
            }
            let request = match Caller::find(call.pid, &mut last_caller) {
                Ok(caller) => calls::decode(&call.data, caller, &self.0.resolver),
                Err(_) => Err(Stop::LeaveToKernel),
            };
            let request =
                request.and_then(|it| if listener.is_waiting(call.id) { Ok(it) } else { Err(Errno::SRCH.into()) });
            let hand_over = || is_relieved = is_relieved || self.spawn_receiver(listener.clone()).is_ok();
            match request.and_then(|request| self.perform(&request, hand_over)) {
                Ok(Reply::Done) => listener.answer(call.id, Ok(())),
                Ok(Reply::File { file, closes_on_exec }) => listener.answer_with_file(call.id, file, closes_on_exec),
                Err(Stop::Fail(error)) => listener.answer(call.id, Err(error)),
                Err(Stop::LeaveToKernel | Stop::SaveFirst(_)) => listener.let_continue(call.id),
            }
        }
    }

    fn perform(&self, request: &Request, mut hand_over: impl FnMut()) -> Result<Reply, Stop> {
        let mut copies = Copies::new();
        loop {
            let outcome = self.changes().perform(request, &copies);
            let Err(Stop::SaveFirst(file)) = outcome else { return outcome };
            hand_over();
            copies.push(self.0.recorder.save(*file)?);
        }
    }
}

/// The files whose maker matters later: those that could be masked, and the pointers of worktrees.
fn remembered_names(config: &BrokerConfig) -> NameTest {
    let secret_names = SecretNames::of(config);
    Box::new(move |name: &Path| name.ends_with("gitdir") || secret_names.contains(name))
}
