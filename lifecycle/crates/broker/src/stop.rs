//! Why the broker does not perform a call, or not yet.

use std::io;

use rustix::io::Errno;

use crate::recorder::LargeFile;

pub(crate) enum Stop {
    /// It changes nothing in the project, or the kernel will refuse it with the right error.
    LeaveToKernel,
    Fail(Errno),
    /// Copying this takes long, so it is done while other calls go on. Then the call is judged again.
    SaveFirst(Box<LargeFile>),
}

impl From<Errno> for Stop {
    fn from(error: Errno) -> Self {
        Self::Fail(error)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Fail(crate::tree::errno(&error))
    }
}
