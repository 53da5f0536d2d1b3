//! Real clients, through the proxy, to origins on ports 22, 80 and 443 in a namespace that has only loopback.

use std::path::Path;
use std::process::Command;

use crate::proxy_service::support::{Home, PALISADE, succeeds};

/// Runs one `check_` function of `clients/checks.sh`.
fn check(name: &str) {
    let home = Home::new();
    let toolchain = Path::new(env!("CARGO")).parent().unwrap();
    // Version managers' shims need the real home, so Python is named by where it really is.
    let python = succeeds(Command::new("python3").args(["-c", "import sys; print(sys.base_prefix, end='')"]));
    let path = format!("{}:{python}/bin:{}:/usr/sbin:/sbin", toolchain.display(), std::env::var("PATH").unwrap());
    let mut command = home.command("unshare");
    command.args(["--net", "--mount", "--pid", "--kill-child", "--mount-proc", "timeout", "120", "bash"]);
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/crates/proxy-service/tests/cli/clients/checks.sh")).arg(name);
    command.envs(palisade_proxy::client_environment(&"127.0.0.1".parse().unwrap(), 3128, PALISADE));
    assert!(succeeds(command.env("PATH", path).env("PALISADE", PALISADE)).ends_with("checked\n"));
}

macro_rules! checks {
    ($($name:ident)*) => {$(
        #[test]
        #[ignore = "needs root and the real client"]
        fn $name() {
            check(stringify!($name));
        }
    )*};
}

checks!(curl git_https git_ssh pip npm cargo apt);
