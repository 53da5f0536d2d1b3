//! What a one-off container is made from.

use palisade_agents::launch::CatalogAgent;
use palisade_policies::settings::LimitSettings;
use palisade_sandbox::user::User;

use crate::engine::Engine;
use crate::image::Image;

/// The hidden verb under which this program is the container's first process.
pub const INIT_VERB: &str = "__one-off";

pub struct Container {
    pub(super) engine: Engine,
    pub(super) image: Image,
    /// Those that are installed in the image.
    pub(super) agents: Vec<CatalogAgent>,
    /// The operator, so that what is made in the project is theirs.
    pub(super) user: User,
    pub(super) trust: palisade_sandbox::trust_stores::TrustStores,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub(super) limits: LimitSettings,
}
