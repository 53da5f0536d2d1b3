//! The one HTTP client: HTTP/1.1, the system's roots, and the host's own proxy if it has one.
//!
//! Only a download follows redirects, and it carries no credential. So a credential goes to the URL that it was
//! given with, and nowhere else.

#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "tests set their scenes with plain calls"))]

mod bare;
mod client;
mod download;
mod error;
mod interruptible;
mod request;
mod response;
mod retry;
mod url;

pub use self::bare::BareUrl;
pub use self::client::Client;
pub use self::error::Error;
pub use self::request::Request;
pub use self::response::{BufferedResponse, Response};
pub use self::retry::Retry;
pub use self::url::Url;
