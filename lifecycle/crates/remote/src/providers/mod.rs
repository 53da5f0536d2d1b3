//! The providers that host machines, behind one trait.

mod adapter;
mod api;
mod arguments;
pub mod boat;
mod capability;
mod console;
pub mod e2b;
pub mod envd;
pub mod exedev;
mod machine;
mod openssh;
mod port;
mod provider;
mod registry;
mod ssh;
pub mod vercel;

pub use self::capability::Capability;
pub use self::machine::{Machine, MachineSpec, MachineStatus};
pub use self::port::{ProtectedPort, UnprotectedPort};
pub use self::provider::Provider;
pub use self::registry::ProviderRegistry;
