//! Whose releases this program takes: their address, and the minisign key that signs them.

use std::io::ErrorKind;

use anyhow::{Context, Result, bail, ensure};
use minisign_verify::{PublicKey, Signature};
use palisade_http::Url;
use palisade_policies::text;
use palisade_system::state::StateHome;
use palisade_system::variables;

/// Given by a variable, or else by a file that `install.sh` writes in the state home, where no agent can.
struct Setting {
    variable: &'static str,
    record: &'static str,
    meaning: &'static str,
}

const ADDRESS: Setting =
    Setting { variable: "PALISADE_RELEASE_URL", record: "release-url", meaning: "the folder that holds SHA256SUMS" };
const KEY: Setting =
    Setting { variable: "PALISADE_RELEASE_KEY", record: "release-key", meaning: "the publisher's minisign public key" };

impl Setting {
    /// Its value, and where that came from.
    fn read(&self, state: &StateHome) -> Result<(String, String)> {
        let (Self { variable, meaning, .. }, record) = (self, state.path().join(self.record));
        if let Some(value) = variables::text(variable) {
            return Ok((value, variable.to_string()));
        }
        match text::read(&record, 8192) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("install.sh has not recorded {meaning}; run the publisher's install.sh, or set {variable}")
            }
            read => {
                Ok((read.with_context(|| format!("cannot read {}", record.display()))?, record.display().to_string()))
            }
        }
    }
}

pub struct Publisher {
    pub address: Url,
    key: PublicKey,
}

impl Publisher {
    pub(super) fn find(state: &StateHome) -> Result<Self> {
        let (written, source) = ADDRESS.read(state)?;
        let address: Url = written.parse().with_context(|| source.clone())?;
        // The list of versions is not signed, so whoever could change it on its way could hold an upgrade back.
        ensure!(address.is_confidential(), "{source}: a release needs https, and this is {}", address.origin());
        let (written, source) = KEY.read(state)?;
        // A key's file has a comment on its first line.
        let key = PublicKey::from_base64(written.split_whitespace().last().unwrap_or_default()).ok();
        Ok(Self { address, key: key.with_context(|| format!("{source} holds no minisign public key"))? })
    }

    /// Fails unless the publisher signed `content` under this `name`, which holds its version and platform.
    pub(super) fn verify(&self, name: &str, content: &[u8], signature: &str) -> Result<()> {
        let signature = Signature::decode(signature).ok().context("its signature is not one of minisign's")?;
        self.key.verify(content, &signature, false).ok().context("the publisher's key did not sign it")?;
        let signed_as = signature.trusted_comment().split('\t').find_map(|field| field.strip_prefix("file:"));
        let signed_as = signed_as.context("its signature names no file")?;
        ensure!(signed_as == name, "the publisher signed it as {signed_as}");
        Ok(())
    }
}
