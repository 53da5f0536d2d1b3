//! The client's side of the X25519MLKEM768 key exchange, joined from ring's X25519 and the ml-kem crate.
//!
//! Current clients offer it, so without it interception would weaken the very connections that carry secrets. In both
//! key shares and in the shared secret, ML-KEM's part comes first.

use ml_kem::{Decapsulate, KeyExport};
use ml_kem::{DecapsulationKey, MlKem768, Seed};
use tokio_rustls::rustls::crypto::ring::kx_group::X25519;
use tokio_rustls::rustls::crypto::{ActiveKeyExchange, SharedSecret, SupportedKxGroup};
use tokio_rustls::rustls::{Error, NamedGroup, PeerMisbehaved, ProtocolVersion};

const CIPHERTEXT: usize = 1088;

#[derive(Debug)]
pub(super) struct X25519MlKem768;

impl SupportedKxGroup for X25519MlKem768 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let mut seed = Seed::default();
        crate::interception::provider::provider().secure_random.fill(&mut seed)?;
        let (post_quantum, classical) = (DecapsulationKey::<MlKem768>::from_seed(seed), X25519.start()?);
        let share = [&post_quantum.encapsulation_key().to_bytes()[..], classical.pub_key()].concat();
        Ok(Box::new(Exchange { post_quantum, classical, share }))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::X25519MLKEM768
    }

    fn usable_for_version(&self, version: ProtocolVersion) -> bool {
        version == ProtocolVersion::TLSv1_3
    }
}

struct Exchange {
    post_quantum: DecapsulationKey<MlKem768>,
    classical: Box<dyn ActiveKeyExchange>,
    share: Vec<u8>,
}

impl ActiveKeyExchange for Exchange {
    fn complete(self: Box<Self>, answer: &[u8]) -> Result<SharedSecret, Error> {
        let (ciphertext, point) = answer.split_at_checked(CIPHERTEXT).ok_or(PeerMisbehaved::InvalidKeyShare)?;
        let first = self.post_quantum.decapsulate_slice(ciphertext).map_err(|_| PeerMisbehaved::InvalidKeyShare)?;
        Ok([&first[..], self.classical.complete(point)?.secret_bytes()].concat().into())
    }

    /// Offered too, so that a server without ML-KEM costs no second round trip.
    fn hybrid_component(&self) -> Option<(NamedGroup, &[u8])> {
        Some((self.classical.group(), self.classical.pub_key()))
    }

    fn complete_hybrid_component(self: Box<Self>, answer: &[u8]) -> Result<SharedSecret, Error> {
        self.classical.complete(answer)
    }

    fn pub_key(&self) -> &[u8] {
        &self.share
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::X25519MLKEM768
    }
}
