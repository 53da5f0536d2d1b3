//! The keys that an agent may send to its model, wherever it keeps them.

use palisade_access::credentials::ModelKey;
use palisade_http::BareUrl;
use palisade_proxy::Destination;
use palisade_system::loopback::is_relayed;

use super::AgentCommand;

/// One place where a key may be.
pub(super) struct KeyLocation {
    pub(super) name: String,
    pub(super) in_file: Option<(&'static str, String)>,
    /// Where the agent sends it.
    pub(super) url: String,
}

impl AgentCommand {
    pub fn model_keys(&self) -> Vec<ModelKey> {
        let places = self.profile().into_iter().flat_map(|profile| &profile.keys);
        let key = |KeyLocation { name, in_file, url }: &KeyLocation| ModelKey {
            name: name.clone(),
            in_file: in_file.clone(),
            destination: through_proxy(url),
        };
        places.map(key).collect()
    }
}

fn through_proxy(url: &str) -> Option<Destination> {
    BareUrl::parse(url).filter(|url| url.tls && !is_relayed(&url.destination.host)).map(|url| url.destination)
}
