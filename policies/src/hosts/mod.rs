//! Hosts, and the entries that allow or deny them.
//!
//! Text becomes a [`Host`] once. Matcher, resolver and log all use that value, so they cannot disagree about it.

mod binding;
mod entry;
mod exemption;
mod host;
mod list;
mod path;
mod preset;
mod request;
mod set;

pub use binding::{Binding, BindingError, Service};
pub use entry::{Entry, Pattern, Reach, Rule};
pub use exemption::Exemption;
pub use host::{Host, Name, ParseError, parse_authority};
pub use list::{List, ListError};
pub use preset::{FixedPreset, PackageManager, Preset};
pub use request::{RequestRefusal, RequestRule, RequestRules, WEBSOCKET};
pub use set::{RuleSet, UnresolvedPreset};
