//! The HTTP side of a client's connection.

mod body;
mod errors;
mod forward;
mod framing;
mod intercepted;
mod io;
mod session;
mod target;

pub(crate) use self::io::Io;
pub(crate) use self::session::serve;
