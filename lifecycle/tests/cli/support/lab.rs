//! An operator with an engine and an image. Everything that is made carries the test's name, and goes with the lab.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::{env, fs, thread};

use nix::sched::{CloneFlags, unshare};

use crate::support::fixture::{Done, Fixture, ORDINARY_USER, finish};

pub(crate) struct Lab {
    pub(crate) it: Fixture,
    /// Of the sandbox, and of its image: busybox and the host's curl.
    pub(crate) name: String,
    pub(crate) engine: &'static str,
    /// Its path would upset a careless Compose file.
    pub(crate) state: PathBuf,
    /// The operator's own Docker, if they have one.
    daemon: Option<Child>,
}

/// The Compose plugins to test with, the oldest first. Debian's own `docker-compose` is used where there is no plugin.
pub(crate) fn plugins() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PALISADE_TEST_COMPOSE").expect("set PALISADE_TEST_COMPOSE to Compose programs"))
        .collect()
}

/// Runs `test` for an ordinary user on Docker, and then on rootless Podman.
pub(crate) fn on_each_engine(purpose: &str, test: impl Fn(&Lab) + Sync) {
    ["docker", "podman"].into_iter().for_each(|engine| with_an_account(purpose, engine, &test));
}

/// For [`with_an_account`], in the place of an engine's name.
pub(crate) const ROOTLESS_DOCKER: &str = "rootless-docker";

/// On a thread with a scratch layer over /etc, where the user has an account and a range of ids.
pub(crate) fn with_an_account(purpose: &str, engine: &'static str, test: impl Fn(&Lab) + Sync) {
    let isolated = || {
        unshare(CloneFlags::CLONE_NEWNS).expect("needs root");
        let (it, layer) = (Fixture::new(Some(ORDINARY_USER)), tempfile::tempdir().unwrap());
        let script = format!(
            "mount --make-rprivate /; mount -t tmpfs layer {layer}; cd {layer}; mkdir upper work
             mount -t overlay -o lowerdir=/etc,upperdir=upper,workdir=work etc /etc; cd /; umount -l {layer}
             echo 'user:x:{ORDINARY_USER}:{ORDINARY_USER}::{home}:/bin/sh' >> /etc/passwd
             echo user:x:{ORDINARY_USER}: >> /etc/group; echo user:200000:65536 | tee /etc/subuid > /etc/subgid",
            layer = layer.path().display(),
            home = it.home.display()
        );
        finish(Command::new("sh").args(["-ec", &script])).ok();
        it.host(
            r#"mkdir -p ~/.config/containers; mkdir -m 700 ~/../run; cd ~/.config/containers
               printf '[engine]\nruntime="runc"\nevents_logger="file"\n' > containers.conf
               printf '[storage]\ndriver="overlay"\n[storage.options.overlay]\nmount_program=""\n' > storage.conf"#,
        )
        .ok();
        test(&Lab::new(it, purpose, engine));
    };
    thread::scope(|scope| scope.spawn(isolated).join().unwrap());
}

/// Its network has no way out. It ends when its input does, and takes its storage with it.
fn start_rootless_docker(it: &Fixture) -> Child {
    let script = r#"PATH=$PATH:/usr/sbin:/sbin; rm -f /run/docker /run/containerd /run/xtables.lock; ip link set lo up
        dockerd --data-root ~/../docker --host unix://$XDG_RUNTIME_DIR/docker.sock > ~/../docker.log 2>&1 &
        cat; kill $!; wait; rm -rf ~/../docker/*"#;
    let mut start = it.command("rootlesskit");
    start.args(["--copy-up=/etc", "--copy-up=/run", "unshare", "--net", "sh", "-c", script]);
    start.env("XDG_RUNTIME_DIR", it.top().join("run")).current_dir("/");
    let daemon = start.stdin(Stdio::piped()).spawn().unwrap();
    it.host(
        r#"docker context create rootless --docker host=unix://$(dirname ~)/run/docker.sock; docker context use rootless
           timeout 120 sh -c 'until docker ps; do sleep 0.3; done' 2>&- || { cat ~/../docker.log; exit 1; }"#,
    )
    .ok();
    daemon
}

impl Lab {
    pub(crate) fn docker(purpose: &str, user: Option<u32>) -> Self {
        Self::new(Fixture::new(user), purpose, "docker")
    }

    fn new(it: Fixture, purpose: &str, engine: &'static str) -> Self {
        let (name, state) = (format!("test-{purpose}-{}", std::process::id()), it.home.join("st$ate ${HOME}"));
        let daemon = (engine == ROOTLESS_DOCKER).then(|| start_rootless_docker(&it));
        let lab = Self { it, name, engine: if daemon.is_some() { "docker" } else { engine }, state, daemon };
        lab.use_compose(plugins().first());
        lab.host(
            r#"mkdir "$PALISADE_HOME"; cp ~/.palisade/palisade.toml "$PALISADE_HOME"
               mkdir -p ~/image/bin ~/image/www; cd ~/image; mkdir -m 1777 tmp; echo hello > www/index.html; cp /bin/busybox bin/
               for applet in $(bin/busybox --list); do [ -e bin/$applet ] || ln -s busybox bin/$applet; done
               cp -L --parents /usr/bin/curl $(ldd /usr/bin/curl | grep -o '/[^ ]*') .
               tar c --owner=0 --group=0 . | $ENGINE import - $NAME"#,
        )
        .ok();
        lab
    }

    pub(crate) fn use_compose(&self, plugin: Option<&PathBuf>) {
        self.it.host("mkdir -p ~/.docker/cli-plugins; rm -f ~/.docker/cli-plugins/*").ok();
        let link = self.it.home.join(".docker/cli-plugins/docker-compose");
        plugin.into_iter().for_each(|plugin| std::os::unix::fs::symlink(plugin, &link).unwrap());
    }

    /// The id that the operator has in a sandbox.
    pub(crate) fn id_inside(&self) -> u32 {
        if self.daemon.is_some() { 0 } else { ORDINARY_USER }
    }

    /// On Docker it is in the engine's group, as a user who may use that is.
    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = self.it.command(program);
        if self.daemon.is_none() && self.engine == "docker" {
            command.gid(fs::metadata("/var/run/docker.sock").unwrap().gid());
        }
        command.env("PALISADE_HOME", &self.state).env("XDG_RUNTIME_DIR", self.it.top().join("run"));
        command.env("NAME", &self.name).env("ENGINE", self.engine);
        command
    }

    /// A script on the host, which has `$NAME` and `$ENGINE`.
    pub(crate) fn host(&self, script: &str) -> Done {
        finish(self.command("sh").args(["-ec", script]))
    }

    /// `flags` are read by a shell.
    pub(crate) fn install(&self, flags: &str) -> Done {
        self.host(&format!("palisade sandbox install $ENGINE --yes --name $NAME {flags}"))
    }

    pub(crate) fn inside(&self, script: &str) -> Done {
        finish(self.command("palisade").args(["shell", &self.name, "--", "sh", "-ec", script]))
    }

    pub(crate) fn as_root(&self, script: &str) -> Done {
        finish(self.command("palisade").args(["shell", &self.name, "--root", "--", "sh", "-ec", script]))
    }

    /// Then only a command mends the sandbox, and the next `shell` or `start` begins a new supervisor.
    pub(crate) fn end_supervisor(&self) {
        self.host(
            r#"cd "$PALISADE_HOME/sandboxes"; flock .$NAME.lock rm $NAME/supervisor/intent.json
               flock -w 60 $NAME/supervisor/alive true"#,
        )
        .ok();
    }

    /// The status that the proxy gives for `url`.
    pub(crate) fn status_of(&self, url: &str) -> String {
        self.inside(&format!("curl -so /dev/null -w '%{{http_code}}' {url}")).stdout
    }

    /// Starts a web server where the proxy finds the internet, with the files of `~/image/www`. Gives its address and port.
    pub(crate) fn origin(&self) -> (String, u16) {
        let (network, port) = (
            if self.engine == "docker" { "palisade-${NAME}_outer" } else { "host" },
            crate::support::fixture::free_port(),
        );
        let listen = if self.engine == "docker" { "0.0.0.0" } else { "127.0.0.2" };
        let started = self.host(&format!(
            "$ENGINE run -d --init --name $NAME-origin --network {network} -v ~/image/www:/www:ro $NAME httpd -f -h /www -p {listen}:{port} >&2
             $ENGINE inspect -f '{{{{range .NetworkSettings.Networks}}}}{{{{.IPAddress}}}}{{{{end}}}}' $NAME-origin"
        ));
        (Some(started.ok().stdout.trim()).filter(|address| !address.is_empty()).unwrap_or(listen).into(), port)
    }

    /// What the engine and the registry still have of the sandbox.
    pub(crate) fn leftovers(&self) -> Done {
        self.host(
            r#"($ENGINE ps -a --format '{{.Names}}'; $ENGINE network ls; $ENGINE volume ls; $ENGINE images | grep palisade-
                ls "$PALISADE_HOME/sandboxes") | grep $NAME || true"#,
        )
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.host(
            r#"set +e; $ENGINE rm -f $NAME-origin
               for sandbox in $(ls "$PALISADE_HOME/sandboxes"); do palisade destroy $sandbox --yes; done
               $ENGINE rmi $($ENGINE images --format '{{.Repository}}:{{.Tag}}' | grep "$NAME[:-]")"#,
        );
        if self.engine == "podman" {
            // Its storage is the lab's own. That ends the process that keeps its namespaces.
            self.host("podman rm --all --force --time 0; podman system migrate");
        }
        // Waiting closes its input.
        let _ = self.daemon.as_mut().map(Child::wait);
    }
}
