//! The hosts of `origin.mjs`, on port 443 of a network namespace that has no route out.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::fixture::{Fixture, finish};

pub(super) const TOKEN: &str = "ghp_madeUpRealValue0123456789abcdefghijk";
const NAMES: &str = "service.test other.test registry.test github.com api.github.com api.anthropic.com api.openai.com";

pub(super) struct Origin {
    server: Child,
    pub(super) folder: PathBuf,
}

impl Origin {
    /// Also makes the fixture's settings trust its root, and lets names lead to it.
    pub(super) fn start(it: &Fixture) -> Self {
        fs::write("/etc/hosts", format!("127.0.0.1 localhost {NAMES}\n")).unwrap();
        let origin = Self::at(&it.top().join("origin"), "127.0.0.1");
        let root = origin.folder.join("root.pem");
        let settings = format!("access.allowAddresses = ['127.0.0.1']\naccess.upstreamCa = ['{}']", root.display());
        it.host(&format!("echo \"{settings}\" >> ~/.palisade/palisade.toml")).ok();
        origin
    }

    fn at(folder: &Path, address: &str) -> Self {
        make_certificates(folder);
        fs::write(folder.join("token"), TOKEN).unwrap();
        let mut node = Command::new("node");
        node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sandbox/credentials/origin.mjs")).arg(address);
        let mut server = node.current_dir(folder).stdout(Stdio::piped()).spawn().unwrap();
        assert_eq!(BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "listening");
        Self { server, folder: folder.to_owned() }
    }

    /// A script in its folder, as the user that started the tests.
    pub(super) fn host(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.folder).env("HOME", &self.folder);
        finish(&mut shell).ok().stdout.clone()
    }

    /// A line a request: whether its token was known, HTTP's version, the method, and the host and path.
    pub(super) fn log(&self) -> String {
        fs::read_to_string(self.folder.join("log")).unwrap_or_default()
    }
}

/// `root.pem`, and under it `certificate.pem` with `key.pem`.
pub(super) fn make_certificates(folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    let names = NAMES.split(' ').map(|name| format!("DNS:{name}")).collect::<Vec<_>>().join(",");
    let script = format!(
        "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
         $new -subj /CN=root -keyout root.key -out root.pem
         $new -subj /CN=origin -CA root.pem -CAkey root.key -keyout key.pem -out certificate.pem \
             -addext subjectAltName={names} -addext basicConstraints=CA:FALSE"
    );
    finish(Command::new("sh").args(["-ec", &script]).current_dir(folder)).ok();
}

impl Drop for Origin {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
