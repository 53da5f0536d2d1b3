//! Pipes for splice(2), lent to a tunnel only while bytes are in them.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice};
use nix::unistd::pipe2;

use crate::lock::lock;
use crate::stream::Stream;

const PIPE_SIZE: usize = 1024 * 1024;
/// Linux shrinks all of a user's new pipes once they hold 64 MiB together. This takes a quarter of that.
const MAX_PIPES: usize = 16;
const MAX_SPARE: usize = 2;

static OPEN: AtomicUsize = AtomicUsize::new(0);
/// Only empty pipes come here, so no tunnel can be handed another's bytes.
static SPARE: Mutex<Vec<Pipe>> = Mutex::new(Vec::new());

pub(super) struct Pipe {
    outlet: OwnedFd,
    inlet: OwnedFd,
    held: usize,
}

impl Pipe {
    /// Moves what `from` has into a pipe. `None` tells the caller to read instead: there is no pipe to be had, the
    /// socket cannot splice, or the stream may have ended.
    pub(super) fn poll_fill(cx: &mut Context<'_>, from: &Stream) -> Poll<io::Result<Option<Self>>> {
        from.poll_receive(cx, |socket| {
            let Some(mut pipe) = Self::borrow() else { return Ok(None) };
            let moved = splice(socket, None, &pipe.inlet, None, PIPE_SIZE, SpliceFFlags::SPLICE_F_NONBLOCK);
            if let Ok(count @ 1..) = moved {
                pipe.held = count;
                return Ok(Some(pipe));
            }
            pipe.give_back();
            match moved {
                Ok(_) | Err(Errno::EINVAL | Errno::ENOSYS | Errno::EPERM) => Ok(None),
                Err(error) => Err(error.into()),
            }
        })
    }

    /// Moves some of the pipe's bytes to `to`, and says how many.
    pub(super) fn poll_drain(&mut self, cx: &mut Context<'_>, to: &Stream) -> Poll<io::Result<usize>> {
        let flags = SpliceFFlags::SPLICE_F_NONBLOCK;
        let count = ready!(to.poll_send(cx, |socket| Ok(splice(&self.outlet, None, socket, None, self.held, flags)?)))?;
        self.held -= count;
        Poll::Ready(Ok(count))
    }

    pub(super) fn held(&self) -> usize {
        self.held
    }

    pub(super) fn give_back(self) {
        let mut spare = lock(&SPARE);
        if self.held == 0 && spare.len() < MAX_SPARE {
            spare.push(self);
        }
    }

    fn borrow() -> Option<Self> {
        let spare = lock(&SPARE).pop();
        spare.or_else(Self::open)
    }

    fn open() -> Option<Self> {
        if OPEN.load(Relaxed) >= MAX_PIPES {
            return None;
        }
        let (outlet, inlet) = pipe2(OFlag::O_NONBLOCK | OFlag::O_CLOEXEC).ok()?;
        OPEN.fetch_add(1, Relaxed);
        // A pipe of the default size works too, with more calls.
        let _ = fcntl(&inlet, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE as i32));
        Some(Self { outlet, inlet, held: 0 })
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
    }
}
