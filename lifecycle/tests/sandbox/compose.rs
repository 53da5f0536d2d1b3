//! A long-lived sandbox on the real Docker engine, from an image made here.

use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::fixture::{Done, Fixture, ORDINARY_USER, finish};

/// The labs' proxy images share layers, and removing one fails another's build that is using them as its cache.
static ENGINE: Mutex<()> = Mutex::new(());

/// Busybox and the host's curl. Everything that is made carries the test's name, and goes when it is dropped.
struct Lab {
    it: Fixture,
    name: String,
    _turn: MutexGuard<'static, ()>,
}

fn shell(script: &str) -> Done {
    finish(Command::new("sh").args(["-ec", script]))
}

impl Lab {
    fn new(purpose: &str, user: Option<u32>) -> Self {
        let lab = Self {
            it: Fixture::new(user),
            name: format!("test-{purpose}-{}", std::process::id()),
            _turn: ENGINE.lock().unwrap_or_else(PoisonError::into_inner),
        };
        shell(&format!(
            r#"cd {top}; mkdir -p image/bin image/www; cd image; echo hello > www/index.html; cp /bin/busybox bin/
               for applet in $(bin/busybox --list); do [ -e bin/$applet ] || ln -s busybox bin/$applet; done
               cp -L --parents /usr/bin/curl $(ldd /usr/bin/curl | grep -o '/[^ ]*') .
               tar c . | docker import - {name}"#,
            top = lab.it.top().display(),
            name = lab.name
        ))
        .ok();
        lab
    }

    /// In the engine's group, as a user who may use Docker is. The state's path would upset a careless Compose file.
    fn command(&self, arguments: &[&str]) -> Command {
        use std::os::unix::{fs::MetadataExt, process::CommandExt};
        let state = self.it.home.join("st$ate ${HOME}");
        self.it.host("mkdir -p ~/'st$ate ${HOME}'; cp ~/.palisade/palisade.toml ~/'st$ate ${HOME}'").ok();
        let mut command = self.it.palisade(arguments);
        command.gid(std::fs::metadata("/var/run/docker.sock").unwrap().gid()).env("PALISADE_HOME", state);
        command.envs(std::env::var_os("PALISADE_TEST_DOCKER_CONFIG").map(|folder| ("DOCKER_CONFIG", folder)));
        command
    }

    fn palisade(&self, arguments: &[&str]) -> Done {
        finish(&mut self.command(arguments))
    }

    fn install(&self, flags: &[&str]) -> Done {
        self.palisade(&[&["sandbox", "install", "docker", "--yes", "--name", &self.name], flags].concat())
    }

    fn inside(&self, script: &str) -> Done {
        self.palisade(&["shell", "--", "sh", "-ec", script])
    }

    fn leftovers(&self) -> Done {
        let name = &self.name;
        shell(&format!(
            "(docker ps -a --format '{{{{.Names}}}}'; docker network ls; docker volume ls; docker images palisade-proxy-{name}) | grep {name} || true"
        ))
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let name = &self.name;
        shell(&format!("docker rm -f {name}-origin || true"));
        self.palisade(&["destroy", name, "--yes"]);
        shell(&format!("docker rmi {name}"));
    }
}

fn the_proxy_is_the_only_way_out(lab: &Lab) {
    let name = &lab.name;
    lab.install(&[&format!("--image={name}"), "--allow", "listed.test"]).ok();
    // A test host where the internet would be: on the network that only the proxy is joined to.
    let origin = shell(&format!(
        "docker run -d --init --name {name}-origin --network palisade-{name}_outer --network-alias listed.test \
         --network-alias other.test {name} httpd -f -h /www > /dev/null
         docker inspect -f '{{{{range .NetworkSettings.Networks}}}}{{{{.IPAddress}}}}{{{{end}}}}' {name}-origin"
    ));
    let address = origin.ok().stdout.trim();
    let refused = lab.inside("echo kept > ~/file; curl -s http://listed.test/");
    assert!(refused.stdout.contains(&format!("--name {name} --allow-address {address}")), "{refused:#?}");

    lab.install(&["--allow-address", address]).ok();
    lab.inside("cat ~/file; curl -sS http://listed.test/").ok().prints("kept\nhello");
    lab.inside("curl -so /dev/null -w '%{http_code}' http://other.test/").prints("403");
    for direct in ["listed.test", address] {
        lab.inside(&format!("curl -s -m 5 --noproxy '*' http://{direct}/")).fails().prints("");
    }
    // With no address on the bridge, none of the host's services is on that network.
    let bridge = format!("br-$(docker network inspect -f '{{{{.Id}}}}' palisade-{name}_inner | cut -c-12)");
    shell(&format!("ip -4 address show dev {bridge}")).ok().prints("");
    lab.inside("whoami; grep -c 'NoNewPrivs:.1' /proc/self/status").ok().prints("sandbox\n1");
    lab.inside("grep level /etc/palisade/palisade.toml; grep -qs 'guard hook' /etc/codex/requirements.toml")
        .ok()
        .prints("level = \"strict\"");
    lab.inside("palisade guard check 'git status'; ! palisade guard check 'git reset --hard'").ok();
    shell(&format!("docker exec -u 0 {name} touch /etc/claude-code/x")).fails().says("Read-only");
    assert_eq!(lab.inside("exit 7").status.code(), Some(7));

    shell(&format!("docker rm -f {name}-origin; docker stop {name}")).ok();
    lab.inside("cat ~/file").ok().prints("kept");
    lab.palisade(&["destroy"]).fails().says("--yes");
    lab.palisade(&["destroy", "--yes"]).ok();
    lab.leftovers().prints("");
    lab.inside("true").fails().says("there is no sandbox yet");
}

#[test]
#[ignore = "needs root, Docker with Compose, and static busybox"]
fn an_ordinary_user_installs_uses_and_destroys_a_sandbox() {
    the_proxy_is_the_only_way_out(&Lab::new("user", Some(ORDINARY_USER)));
}

#[test]
#[ignore = "needs Docker with Compose, and static busybox"]
fn a_failed_install_leaves_nothing_and_takes_nothing() {
    let lab = Lab::new("failure", None);
    let (name, image) = (&lab.name, format!("--image={}", lab.name));
    lab.install(&[]).fails().says("--image=REF");
    lab.it.host("echo 'access.publish = [80]' >> ~/.palisade/palisade.toml").ok();
    lab.install(&[&image]).fails().says("cannot honour access.publish");
    lab.it.host("sed -i /publish/d ~/.palisade/palisade.toml").ok();
    // Static, so it gets as far as starting the containers, but it is not Palisade.
    lab.install(&[&image, "--linux-binary", "/bin/busybox"]).fails().says("did not become ready");
    lab.leftovers().prints("");

    shell(&format!("docker create --name {name} {name} true")).ok();
    let refused = lab.install(&[&image]);
    shell(&format!("docker rm {name}")).ok();
    refused.fails().says("is not this sandbox's");
    lab.inside("true").fails().says("there is no sandbox yet");
}

#[test]
#[ignore = "needs Docker with Compose, and static busybox"]
fn a_failed_reinstall_leaves_the_earlier_sandbox() {
    let lab = Lab::new("again", None);
    let name = &lab.name;
    let done = lab.install(&[&format!("--image={name}"), "--allow=a.test", "--allow=b.test", "--deny=.b.test"]);
    assert!(done.ok().stdout.contains("It may reach: a.test\nIt is denied: .b.test\n"), "{done:#?}");
    lab.it
        .host(&format!(
            "PALISADE_HOME=~/'st$ate ${{HOME}}'; export PALISADE_HOME
                          git archive --prefix=code/ HEAD | palisade shell {name} -- tar x"
        ))
        .ok();
    let digests = || lab.it.host("cd ~/st*/sandboxes/*/; find generated palisade.toml -type f | sort | xargs cksum");
    let before = digests();
    lab.install(&["--allow=wider.test", "--linux-binary=/bin/busybox"]).fails().says("keeps its earlier settings");
    digests().ok().prints(before.stdout.trim_end());
    lab.inside("cat code/README; curl -so /dev/null -w '%{http_code}' http://wider.test/").ok().prints("one\n403");
}

#[test]
#[ignore = "needs root, Docker with Compose, and static busybox"]
fn the_operator_lets_a_denied_call_through_while_the_sandbox_runs() {
    for (purpose, user) in [("grant", None), ("grant-user", Some(ORDINARY_USER))] {
        let lab = Lab::new(purpose, user);
        lab.install(&[&format!("--image={}", lab.name)]).ok();
        let call = r#"echo '{"hook_event_name":"PreToolUse","tool_name":"Bash","tool_input":{"command":"cat .env"}}' |
                      palisade guard hook --managed"#;
        let denied = lab.inside(call);
        let id = denied.ok().stdout.split("palisade guard allow ").nth(1).expect(&denied.stdout);
        let id: String = id.chars().take_while(char::is_ascii_alphanumeric).collect();
        lab.inside(&format!("palisade guard allow {id}")).fails();
        lab.palisade(&["guard", "allow", &id]).ok();
        lab.inside(call).ok().prints("");
        lab.inside("test ! -s ~/.codex/.env; touch ~/.codex/own; if echo x > ~/.codex/.env; then exit 1; fi").ok();
        lab.inside("touch /etc/palisade/grants/x").fails();
    }
}

#[test]
#[ignore = "needs Docker with Compose, and static busybox"]
fn a_parent_proxy_keeps_its_exceptions_and_has_to_be_reachable() {
    let lab = Lab::new("parent", None);
    let name = &lab.name;
    let install = |parent: &str| {
        let mut command = lab.command(&["sandbox", "install", "docker", "--yes", "--name", name, "--image", name]);
        finish(command.env("HTTPS_PROXY", parent).env("NO_PROXY", "inner.test"))
    };
    install("http://localhost:3128").fails().says("cannot reach this machine's loopback");
    install("http://parent.test:3128").ok();
    shell(&format!(
        "docker inspect -f '{{{{.Args}}}}' $(docker ps -q -f name=palisade-{name}.proxy) | grep -e --parent-except=.inner.test"
    ))
    .ok();
}

#[test]
fn a_closed_socket_is_not_taken_for_a_stopped_engine() {
    let it = Fixture::new(None);
    it.host(
        r#"mkdir ~/bin; printf '#!/bin/sh\necho "connect: permission denied" >&2; exit 1\n' > ~/bin/docker; chmod +x ~/bin/docker
           PATH=~/bin:$PATH palisade sandbox install docker --yes"#,
    )
    .fails()
    .says("join its group")
    .never_shows("start it");
}
