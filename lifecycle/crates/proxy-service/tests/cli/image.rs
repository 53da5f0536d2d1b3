//! The proxy's images, in a real engine, on networks with no way out.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::proxy_service::support::{Home, PALISADE, eventually, fails, succeeds};

/// A Compose project and the image that it runs. Both are removed with it.
struct Project {
    home: Home,
    name: String,
}

impl Project {
    fn new(kind: &str, image_flags: &[&str]) -> Self {
        let project = Self { home: Home::new(), name: format!("palisade-test-{kind}-{}", std::process::id()) };
        succeeds(Command::new(PALISADE).args(["proxy", "image", "--tag", &project.name]).args(image_flags));
        project
    }

    /// Writes in place, so that a mount of the single file sees it.
    fn write_list(&self, text: &str) {
        fs::set_permissions(self.home.write("list/allow.txt", text), Permissions::from_mode(0o644)).unwrap();
        fs::set_permissions(self.home.path("list"), Permissions::from_mode(0o755)).unwrap();
    }

    fn up(&self, file: &Value) {
        self.home.write("compose.json", file.to_string());
        succeeds(&mut self.compose("up -d"));
        eventually(|| {
            self.compose("exec -T proxy /palisade proxy health").output().unwrap().status.success().then_some(())
        });
    }

    fn compose(&self, arguments: &str) -> Command {
        let mut command = compose();
        command.args(["-p", &self.name, "-f"]).arg(self.home.path("compose.json")).args(arguments.split(' '));
        command.stdin(Stdio::null());
        command
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        let _ = self.compose("down -t 1").output();
        let _ = Command::new("docker").args(["rmi", &self.name]).output();
    }
}

fn compose() -> Command {
    let mut plugin = Command::new("docker");
    plugin.arg("compose");
    let has_plugin = Command::new("docker").args(["compose", "version"]).output().unwrap().status.success();
    if has_plugin { plugin } else { Command::new("docker-compose") }
}

#[test]
fn a_binary_that_needs_a_loader_is_refused_before_the_engine_is_asked() {
    let home = Home::new();
    home.write("text", "not a program");
    for binary in ["/bin/ls", "text"] {
        assert!(fails(&mut home.proxy(&format!("image --tag x --linux-binary {binary}"))).contains("not a static"));
    }
}

#[test]
#[ignore = "needs Docker and Compose"]
fn the_plain_image_serves_as_nobody_on_a_read_only_root() {
    let project = Project::new("plain", &[]);
    project.write_list("!a.test\n");
    project.up(&json!({"services": {"proxy": {
        "image": project.name, "network_mode": "none", "read_only": true, "cap_drop": ["ALL"],
        "volumes": ["./list:/etc/palisade:ro"], "environment": ["HTTPS_PROXY=http://127.0.0.1:3128"],
    }}}));
    let user = succeeds(Command::new("docker").args(["inspect", "--format={{.Config.User}}", &project.name]));
    assert_eq!(user, "65534\n");
    assert!(fails(&mut project.compose("exec -T proxy /palisade proxy connect a.test 443")).contains("!a.test"));
    eventually(|| succeeds(&mut project.compose("logs")).contains("TCP_DENIED/403").then_some(()));
}

/// The overlay has the shape of AGRO's, and the two `exec` lines are what its `egress log` and `egress reload` run.
#[test]
#[ignore = "needs Docker and Compose"]
fn the_squid_variant_takes_squids_place_in_agros_overlay() {
    let project = Project::new("squid", &["--squid"]);
    project.write_list("a.test\n");
    // Left alone, a proxy on port 80 is a web server that answers 400, and a process that stays up.
    let idle = ["/palisade", "proxy", "serve", "--listen", "0.0.0.0:80", "--drain", "0"];
    let mut file = json!({
        "services": {
            "proxy": {
                "image": project.name, "networks": ["egress-internal", "egress-out"], "restart": "unless-stopped",
                "volumes": ["./list/allow.txt:/etc/squid/egress-allow.txt:ro"],
                // The one addition: here the origin is a container, and so has a private address.
                "command": ["--allow-address=172.16.0.0/12", "--allow-address=192.168.0.0/16"],
            },
            "sandbox": {
                "image": project.name, "entrypoint": idle, "networks": ["egress-internal"],
                "environment": ["HTTPS_PROXY=http://proxy:3128"],
            },
            "origin": {"image": project.name, "entrypoint": idle, "networks": {"egress-out": {"aliases": ["origin.test"]}}},
        },
        "networks": {"egress-internal": {"internal": true}, "egress-out": {"internal": true}},
    });
    // AGRO also puts squid's settings into the container, which Compose 1 cannot do.
    if !succeeds(compose().args(["version", "--short"])).starts_with("1.") {
        file["configs"] = json!({"squid": {"content": "http_port 3128\n"}});
        file["services"]["proxy"]["configs"] = json!([{"source": "squid", "target": "/etc/squid/squid.conf"}]);
    }
    project.up(&file);
    // This is how it does that, so that either version tests it.
    let settings = format!("{}:/etc/squid/squid.conf", succeeds(&mut project.compose("ps -q proxy")).trim());
    succeeds(Command::new("docker").args(["cp", "--archive"]).arg(project.home.write("conf", "")).arg(settings));
    let request = project.home.write("request", "GET / HTTP/1.0\r\nHost: origin.test\r\n\r\n");
    let fetch = || {
        let mut command = project.compose("exec -T sandbox /palisade proxy connect origin.test 80");
        command.stdin(fs::File::open(&request).unwrap());
        command
    };
    let log = || succeeds(&mut project.compose("exec -T proxy tail -n 1000 /var/log/squid/access.log"));
    let reload = || project.compose("exec -T proxy squid -k reconfigure");

    assert!(fails(&mut fetch()).contains("not on the allow list"));
    eventually(|| log().contains(" TCP_DENIED/403 ").then_some(()));
    project.write_list("a.test\norigin.test\n");
    succeeds(&mut reload());
    project.write_list("not one host\n");
    assert!(fails(&mut reload()).contains("line 1"));
    assert!(succeeds(&mut fetch()).starts_with("HTTP/1.0 400 "));
    eventually(|| log().contains(" GET http://origin.test/ - HIER_DIRECT/").then_some(()));
}
