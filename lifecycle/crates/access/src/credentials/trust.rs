//! The root certificates that this machine trusts.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use palisade_policies::text;
use palisade_system::paths::{passes_through, resolve};
use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

const SIZE_LIMIT: u64 = 8 * 1024 * 1024;

/// Each names a file of roots to some client: OpenSSL and Go, curl, git, Node, npm, Python, cargo and others.
pub(super) const VARIABLES: [&str; 15] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "NPM_CONFIG_CAFILE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "DENO_CERT",
    "CODEX_CA_CERTIFICATE",
];

/// In PEM: the system's, those that the operator's own [`VARIABLES`] name, and those in `added`. None is from where
/// the sandbox can write, since one run could then add a root for the next.
pub fn roots(added: &[PathBuf], writable: &[PathBuf]) -> Result<String> {
    // These two replace the system's roots, so they cannot just be left out.
    let of_system = ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().filter_map(env::var_os);
    let of_system: Vec<PathBuf> = of_system.flat_map(|list| Vec::from_iter(env::split_paths(&list))).collect();
    if let Some(path) = added.iter().chain(&of_system).find(|path| is_within(&in_home(path), writable)) {
        bail!(
            "the sandbox can write {}, so the proxy cannot trust the root certificates in it; move the file elsewhere",
            path.display()
        );
    }
    let named = named_files().into_iter().filter(|path| !is_within(path, writable));
    let named = named.flat_map(|path| read(&path).unwrap_or_default());
    let all = rustls_native_certs::load_native_certs().certs.into_iter().chain(named);
    let roots = to_pem(all) + &only(added)?;
    ensure!(!roots.is_empty(), "this machine has no root certificates; install ca-certificates, or use --upstream-ca");
    Ok(roots)
}

pub fn machine_roots() -> Result<String> {
    roots(&[], &[])
}

pub(super) fn named_files() -> Vec<PathBuf> {
    Vec::from_iter(BTreeSet::from_iter(VARIABLES.iter().filter_map(env::var_os).map(PathBuf::from)))
}

/// Also if only a link on the way to it is.
pub(super) fn is_within(path: &Path, folders: &[PathBuf]) -> bool {
    let Ok(path) = std::path::absolute(path) else { return false };
    // A sandbox cannot replace the folder itself, so a way through it and out again is safe.
    let is_below = |step: &Path| folders.iter().any(|folder| step.starts_with(folder) && step != folder);
    passes_through(&path, is_below) || folders.contains(&resolve(&path))
}

pub(super) fn only(files: &[PathBuf]) -> Result<String> {
    let of_file = |path: &PathBuf| {
        read(&in_home(path)).with_context(|| format!("cannot use {} as root certificates", path.display()))
    };
    Ok(to_pem(files.iter().map(of_file).collect::<Result<Vec<_>>>()?.concat()))
}

fn in_home(path: &Path) -> PathBuf {
    palisade_policies::paths::absolute_from(path, Path::new(""))
}

/// Certificates alone, so that a key in the same file goes no further.
fn read(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = text::read(path, SIZE_LIMIT)?;
    let mut found: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes()).flatten().collect();
    found.retain(|certificate| RootCertStore::empty().add(certificate.clone()).is_ok());
    ensure!(!found.is_empty(), "the file holds no certificate in PEM format");
    Ok(found)
}

fn to_pem(certificates: impl IntoIterator<Item = CertificateDer<'static>>) -> String {
    let distinct: BTreeSet<Vec<u8>> = certificates.into_iter().map(|certificate| certificate.to_vec()).collect();
    let block = |der: Vec<u8>| {
        let lines: String = der.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
        format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
    };
    distinct.into_iter().map(block).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_in_the_middle_counts() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        let project = [top.join("project")];
        std::fs::create_dir(&project[0]).unwrap();
        std::fs::write(top.join("roots"), "").unwrap();
        symlink("../roots", project[0].join("hop")).unwrap();
        symlink("project/hop", top.join("start")).unwrap();
        assert!(is_within(&top.join("start"), &project));
        assert!(!is_within(&top.join("project/../roots"), &project));
    }
}
