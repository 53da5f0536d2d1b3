//! One interface to everyone who hosts machines.

mod adapter;
mod api;
mod arguments;
pub mod boat;
mod capability;
mod catalog;
mod console;
pub mod e2b;
pub mod envd;
pub mod exedev;
mod machine;
mod openssh;
mod port;
mod provider;
mod ssh;
pub mod vercel;

pub use self::capability::Ability;
pub use self::catalog::Catalog;
pub use self::machine::{Machine, Order, Presence};
pub use self::port::{Gate, Ungated};
pub use self::provider::Provider;
