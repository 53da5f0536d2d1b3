//! Other people's programs: the makers' clients against our stand-ins, and OpenSSL against our client.

use std::path::Path;
use std::process::{Child, Stdio};

use crate::remote::stand_ins::{CLOUDS, Cloud};
use crate::remote::support::{Home, eventually, finish};

#[test]
#[ignore = "needs the makers' Python clients: see .ci/needs/remote.sh"]
fn the_makers_clients_accept_the_stand_ins() {
    let tools = std::env::var("PALISADE_CI_TOOLS").expect("set PALISADE_CI_TOOLS");
    let mut home = Home::new();
    let _clouds = CLOUDS.map(|name| Cloud::start(name, &mut home));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/crates/remote/tests/cli/clients.py");
    let done = finish(home.program(Path::new(&tools).join("providers/bin/python")).arg(script)).ok();
    assert_eq!(done.stdout, "the clients agree\n");
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs openssl"]
fn tls_goes_through_the_proxy_and_needs_a_trusted_certificate_for_that_name() {
    let mut home = Home::new();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out cert \
        -addext subjectAltName=DNS:console.test -addext basicConstraints=CA:FALSE";
    finish(home.program("/usr/bin/openssl").args(request.split_whitespace())).ok();
    home.write("work/api/me", "HTTP/1.0 200 OK\r\nContent-Length: 16\r\n\r\n{\"login\": \"cat\"}");
    let start = |mut command: std::process::Command, before_port: &str| {
        let said = std::fs::File::create(home.path("said")).unwrap();
        let running =
            Running(command.stdin(Stdio::piped()).stdout(said.try_clone().unwrap()).stderr(said).spawn().unwrap());
        let port = || Some(home.read("said").split_once(before_port)?.1.split_once('\n')?.0.to_owned());
        eventually(|| port().is_some());
        let port = port().unwrap();
        std::fs::remove_file(home.path("said")).unwrap();
        (running, port)
    };
    let mut origin = home.program("/usr/bin/openssl");
    origin.args("s_server -HTTP -accept 127.0.0.1:0 -key key -cert cert".split(' '));
    let (_origin, port) = start(origin, "ACCEPT 127.0.0.1:");
    let mut proxy = home.command(&format!(
        "proxy serve --listen 127.0.0.1:0 --admin ./admin --allow-address 127.0.0.1 --allow console.test:{port} --allow other.test:{port} \
         --resolve console.test=127.0.0.1 --resolve other.test=127.0.0.1"
    ));
    proxy.env_remove("HTTPS_PROXY");
    let (_proxy, proxy_port) = start(proxy, "listening on 127.0.0.1:");

    home.set("HTTPS_PROXY", format!("http://127.0.0.1:{proxy_port}")).set("AGRO_CONSOLE_TOKEN", "t");
    home.set("AGRO_CONSOLE_URL", format!("https://console.test:{port}"));
    home.run("auth status").fails("invalid peer certificate");
    let trusted = home.shown("work/cert");
    assert!(home.set("SSL_CERT_FILE", trusted).run("auth status").ok().stdout.contains("login: cat\n"));
    home.set("AGRO_CONSOLE_URL", format!("https://other.test:{port}")).run("auth status").fails("not valid for name");
}
