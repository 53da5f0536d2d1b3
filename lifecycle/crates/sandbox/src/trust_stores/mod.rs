//! The stores in which a system and its Java keep their roots. Clients that read no variable have to find the sandbox's
//! authority there.

pub mod formats;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use palisade_system::programs::SearchPath;
use serde::{Deserialize, Serialize};

use self::formats::{certificates_in_keystore, certificates_in_pem, keystore, subject_hash};
use crate::spec::{Binary, Content, Mount};

/// Debian's and Alpine's, Fedora's, and then others. Most are links to the first two.
const BUNDLES: [&str; 6] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/cert.pem",
    "/etc/ssl/ca-bundle.pem",
];
const KEYSTORES: [&str; 2] = ["/etc/ssl/certs/java/cacerts", "/etc/pki/ca-trust/extracted/java/cacerts"];
/// That of the usual images of Java.
const IMAGES_KEYSTORE: &str = "/opt/java/openjdk/lib/security/cacerts";
const JAVA_FOLDERS: [&str; 4] = ["/usr/lib/jvm", "/usr/java", "/usr/local", "/opt/java"];
const IN_JAVA_HOME: [&str; 4] =
    ["lib/security/cacerts", "lib/security/jssecacerts", "jre/lib/security/cacerts", "jre/lib/security/jssecacerts"];
/// Where OpenSSL looks a root up by a hash of its name.
const HASHED_FOLDER: &str = "/etc/ssl/certs";

/// Chromium and Chrome read none of those stores, and take further roots from a policy.
const BROWSER_POLICIES: [&str; 2] =
    ["/etc/chromium/policies/managed/palisade.json", "/etc/opt/chrome/policies/managed/palisade.json"];

/// The policies by which a browser trusts `authority`, a certificate in PEM.
pub(crate) fn browser_policies(authority: &str) -> [Mount; 2] {
    let roots = Vec::from_iter(certificates_in_pem(authority).into_iter().map(Binary));
    let policy = serde_json::json!({"CACertificates": roots}).to_string();
    BROWSER_POLICIES.map(|path| Mount { target: path.into(), content: Content::File(policy.clone()) })
}

/// Each by a path that is free of links.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct TrustStores {
    bundles: BTreeMap<PathBuf, String>,
    keystores: BTreeMap<PathBuf, Binary>,
    hashed_folder: Option<PathBuf>,
}

/// What a runtime knows of the stores in an image.
#[derive(Clone)]
pub enum ImageTrust {
    /// This machine's roots are mounted at the usual places.
    Unknown,
    /// Each is covered by a copy that has the authority too.
    Found(TrustStores),
    /// The runtime adds the authority in place, since a mount would be in the way of the image's package manager.
    Writable(TrustStores),
}

impl TrustStores {
    /// Those of the system that this runs on, and of each Java in sight.
    pub fn find(java_home: Option<&OsStr>, search_path: &SearchPath) -> Self {
        let on_path =
            search_path.find("java").and_then(|java| Some(java.canonicalize().ok()?.parent()?.parent()?.into()));
        let installed = JAVA_FOLDERS.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
        let homes = java_home.map(PathBuf::from).into_iter().chain(on_path).chain(installed);
        let mut stores = Self::of_system();
        stores.add_javas(homes);
        stores
    }

    pub(crate) fn add_javas(&mut self, homes: impl Iterator<Item = PathBuf>) {
        self.add_keystores(homes.flat_map(|home| IN_JAVA_HOME.map(|file| home.join(file))));
    }

    /// Gives each of Java's stores the roots in `keystores` too.
    pub(crate) fn add_roots_of(&mut self, keystores: &[PathBuf]) {
        for bytes in keystores.iter().filter_map(|path| fs::read(regular_file(path)?).ok()) {
            for Binary(store) in self.keystores.values_mut() {
                *store = keystore(certificates_in_keystore(store).into_iter().chain(certificates_in_keystore(&bytes)));
            }
        }
    }

    fn of_system() -> Self {
        let mut stores = Self { hashed_folder: fs::canonicalize(HASHED_FOLDER).ok(), ..Self::default() };
        for path in BUNDLES.iter().filter_map(|path| regular_file(Path::new(path))) {
            if !stores.bundles.contains_key(&path) {
                stores.bundles.extend(fs::read(&path).map(|bytes| (path, String::from_utf8_lossy(&bytes).into())));
            }
        }
        stores.add_keystores(KEYSTORES.into_iter().map(PathBuf::from));
        stores
    }

    /// One whose roots cannot be read is left as it is.
    fn add_keystores(&mut self, paths: impl Iterator<Item = PathBuf>) {
        for path in paths.filter_map(|path| regular_file(&path)) {
            if !self.keystores.contains_key(&path) {
                let bytes = fs::read(&path).ok().filter(|bytes| !certificates_in_keystore(bytes).is_empty());
                self.keystores.extend(bytes.map(|bytes| (path, Binary(bytes))));
            }
        }
    }

    /// For an image that cannot be looked into.
    pub(crate) fn usual(roots: &str) -> Self {
        let java = Binary(keystore(certificates_in_pem(roots)));
        Self {
            bundles: BUNDLES[..2].iter().map(|path| (path.into(), roots.into())).collect(),
            keystores: KEYSTORES.iter().chain([&IMAGES_KEYSTORE]).map(|path| (path.into(), java.clone())).collect(),
            hashed_folder: Some(HASHED_FOLDER.into()),
        }
    }

    /// Keeps the stores whose paths are `wanted`.
    pub fn retain(&mut self, wanted: impl Fn(&Path) -> bool) {
        self.bundles.retain(|path, _| wanted(path));
        self.keystores.retain(|path, _| wanted(path));
        self.hashed_folder.take_if(|folder| !wanted(folder));
    }

    /// The system's roots, in PEM.
    pub(crate) fn roots(&self) -> &str {
        self.bundles.values().next().map_or("", String::as_str)
    }

    /// Each store as it is with `authority`, a certificate in PEM, beside its own roots.
    pub fn with_authority(&self, authority: &str) -> Vec<Mount> {
        let added = certificates_in_pem(authority);
        let bundle =
            |text: &String| Content::File(format!("{authority}{}", text.strip_prefix(authority).unwrap_or(text)));
        let java = |store: &Binary| {
            let all = certificates_in_keystore(&store.0).into_iter().chain(added.clone());
            Content::Binary(Binary(keystore(all)))
        };
        let name = added.first().and_then(|certificate| subject_hash(certificate)).map(|hash| format!("{hash:08x}.0"));
        let hashed = self.hashed_folder.as_ref().zip(name).map(|(folder, name)| folder.join(name));
        let bundles = self.bundles.iter().map(|(path, text)| (path.clone(), bundle(text)));
        let keystores = self.keystores.iter().map(|(path, store)| (path.clone(), java(store)));
        let all = bundles.chain(keystores).chain(hashed.map(|path| (path, Content::File(authority.into()))));
        all.map(|(target, content)| Mount { target, content }).collect()
    }

    fn require(&self, authority: &str) -> Result<()> {
        for (path, text) in &self.bundles {
            ensure!(text.contains(authority), "{} lacks it", path.display());
        }
        for (path, store) in &self.keystores {
            let present = certificates_in_keystore(&store.0);
            ensure!(
                certificates_in_pem(authority).iter().all(|it| present.contains(it)),
                "{} lacks it",
                path.display()
            );
        }
        Ok(())
    }
}

/// The sandbox's authority, which comes first in the `bundle` that its variables name.
pub fn authority_in(bundle: &Path) -> Result<String> {
    const END: &str = "-----END CERTIFICATE-----\n";
    let text = fs_err::read_to_string(bundle)?;
    ensure!(text.contains(END), "{} holds no certificate", bundle.display());
    Ok(text.split_inclusive(END).take(1).collect())
}

/// For `verify`, inside a sandbox.
pub(crate) fn require_authority(bundle: &Path) -> Result<()> {
    TrustStores::of_system().require(&authority_in(bundle)?)
}

fn regular_file(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok().filter(|real| real.is_file())
}

#[cfg(test)]
mod tests {
    use palisade_proxy::Authority;

    use super::*;

    #[test]
    fn each_store_gains_the_authority_once_and_keeps_its_roots() {
        let [own, authority] = [(); 2].map(|()| Authority::generate().unwrap().certificate_pem());
        let stores = TrustStores::usual(&own);
        assert!(stores.require(&authority).is_err());
        assert!(TrustStores { bundles: BTreeMap::new(), ..stores.clone() }.require(&authority).is_err());
        let mut after = TrustStores { hashed_folder: stores.hashed_folder.clone(), ..TrustStores::default() };
        let mounts = stores.with_authority(&authority);
        for Mount { target, content } in mounts[..mounts.len() - 1].iter().cloned() {
            match content {
                Content::File(text) => drop(after.bundles.insert(target, text)),
                Content::Binary(bytes) => drop(after.keystores.insert(target, bytes)),
                _ => panic!(),
            }
        }
        after.require(&authority).and_then(|()| after.require(&own)).unwrap();
        assert!(after.with_authority(&authority).iter().map(|it| &it.content).eq(mounts.iter().map(|it| &it.content)));
    }
}
