//! The `docker` runtime: a long-lived sandbox on an internal network, with the proxy as its only neighbour.

mod compose;
mod engine;
mod generated;
pub(crate) mod inside;
mod rollback;

use std::ffi::OsString;
use std::fs;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use palisade_policies::settings::Settings;

use self::compose::{HOME_VOLUME, OWNER_LABEL};
use self::engine::{DOCKER, Engine, docker};
use self::generated::Images;
use self::rollback::Rollback;
use crate::plan::egress::Egress;
use crate::plan::managed::PROGRAM;
use crate::proxy_image::{self, Variant};
use crate::registry::{Entry, Name};
use crate::report::say;
use crate::state::{self, StateHome};

pub(crate) const IDLE_VERB: &str = "__idle";
pub(crate) const HAND_OVER_VERB: &str = "__hand-over";
pub(crate) const PREPARE_VERB: &str = "__prepare";
const HOME: &str = "/home/sandbox";
const PROXY_SERVICE: &str = "proxy";
const PROXY_PORT: u16 = 3128;
const BEST_SHELL: &str = r#"for s in zsh bash; do command -v $s >/dev/null 2>&1 && exec $s; done; exec sh"#;

/// The operator's ids, unless those are root's.
fn user() -> [u32; 2] {
    let ids = [nix::unistd::getuid().as_raw(), nix::unistd::getgid().as_raw()];
    ids.map(|id| if id == 0 { 1000 } else { id })
}

pub(crate) fn check_engine() -> Result<()> {
    Engine::connect()?.compose("palisade", Path::new("/dev/null"), &["version"])
}

pub(crate) fn has_container(name: &Name) -> bool {
    docker(&["container", "inspect", "--format", "{{.Id}}", &name.to_string()]).is_ok()
}

pub(crate) struct Sandbox {
    pub(crate) entry: Entry,
    engine: Engine,
}

impl Sandbox {
    pub(crate) fn connect(entry: Entry) -> Result<Self> {
        Ok(Self { entry, engine: Engine::connect()? })
    }

    fn project(&self) -> String {
        format!("palisade-{}", self.entry.name)
    }

    fn generated(&self) -> PathBuf {
        self.entry.folder.join("generated")
    }

    fn compose_file(&self) -> PathBuf {
        self.generated().join("compose.json")
    }

    fn compose(&self, arguments: &[&str]) -> Result<()> {
        self.engine.compose(&self.project(), &self.compose_file(), arguments)
    }

    pub(crate) fn home_volume(&self) -> String {
        format!("{}_{HOME_VOLUME}", self.project())
    }

    /// The entry that a container or a volume is labelled with, if the object exists.
    fn owner_of(&self, kind: &str, object: &str) -> Option<String> {
        let labels = if kind == "volume" { ".Labels" } else { ".Config.Labels" };
        docker(&[kind, "inspect", "--format", &format!("{{{{index {labels} \"{OWNER_LABEL}\"}}}}"), object]).ok()
    }

    /// Names are shared by everyone who uses the engine, and we must never adopt or remove what is someone else's.
    fn require_ownership(&self) -> Result<()> {
        for (kind, object) in [("container", self.entry.name.to_string()), ("volume", self.home_volume())] {
            if self.owner_of(kind, &object).is_some_and(|owner| Path::new(&owner) != self.entry.folder) {
                bail!("the {kind} {object} exists and is not this sandbox's; choose another name with --name");
            }
        }
        Ok(())
    }

    /// Creates the sandbox, or brings it in line with `settings`. Its home is kept.
    pub(crate) fn install(&self, settings: &Settings, binary: &Path, state: &StateHome) -> Result<Egress> {
        generated::refuse_unsupported(&settings.access)?;
        let image = settings.image.reference.as_deref().context("name the sandbox's image with --image=REF")?;
        self.require_ownership()?;
        if docker(&["image", "inspect", "--format", "{{.Id}}", "--", image]).is_err() {
            say(format_args!("pulling {image}"));
            docker(&["pull", "--quiet", "--", image]).with_context(|| format!("cannot get the image {image}"))?;
        }
        let bytes = fs::read(binary).with_context(|| format!("cannot read {}", binary.display()))?;
        let proxy = format!("{}:{}", self.proxy_repository(), &state::digest(&bytes)[..12]);
        if docker(&["image", "inspect", "--format", "{{.Id}}", &proxy]).is_err() {
            say("building the proxy's image");
            proxy_image::build(DOCKER, binary, &proxy, Variant::Plain)?;
        }
        let earlier = self.compose_file().exists().then(|| Rollback::prepare(self.generated())).transpose();
        let earlier = earlier.context("cannot set the sandbox's present files aside")?;
        let mut has_started = false;
        let images = Images { sandbox: image, proxy: &proxy };
        let installed = generated::write(self, settings, &images, binary, state).and_then(|egress| {
            say(format_args!("starting {}", self.entry.name));
            has_started = true;
            self.start()?;
            self.hand_over_home(&proxy)?;
            Ok(egress)
        });
        if let Some(earlier) = earlier.filter(|_| installed.is_err()) {
            let undone =
                earlier.restore().map_err(Into::into).and_then(|()| if has_started { self.restart() } else { Ok(()) });
            match undone {
                Ok(()) => say(format_args!("{} keeps its earlier settings", self.entry.name)),
                Err(error) => {
                    say(format_args!(
                        "stopping {}, whose earlier settings did not come back: {error:#}",
                        self.entry.name
                    ));
                    self.compose(&["stop"]).unwrap_or_else(|error| say(format_args!("{error:#}")));
                }
            }
        }
        installed
    }

    /// The proxy would take a moment to notice that its list has changed.
    fn restart(&self) -> Result<()> {
        self.compose(&["stop", PROXY_SERVICE])?;
        self.start()
    }

    /// In a container of its own, because nothing in the sandbox's has the capability, not even root.
    fn hand_over_home(&self, image: &str) -> Result<()> {
        let [user, group] = user().map(|id| id.to_string());
        let volume = format!("--volume={}:{HOME}", self.home_volume());
        let alone = ["run", "--rm", "--network=none", "--read-only", "--user=0", &volume];
        let capabilities = ["--cap-drop=ALL", "--cap-add=CHOWN", "--cap-add=DAC_OVERRIDE"];
        let done = docker(&[&alone[..], &capabilities, &[image, HAND_OVER_VERB, &user, &group]].concat());
        done.map(drop).context("cannot give the home to the sandbox's user")
    }

    fn proxy_repository(&self) -> String {
        format!("palisade-proxy-{}", self.entry.name).trim_end_matches('-').to_owned()
    }

    fn start(&self) -> Result<()> {
        self.compose(&["up", "--detach"])?;
        let [user, group] = user().map(|id| id.to_string());
        let prepared = docker(&[
            "exec",
            "--user",
            "0",
            "--workdir",
            "/",
            &self.entry.name.to_string(),
            PROGRAM,
            PREPARE_VERB,
            &user,
            &group,
        ]);
        prepared.map(drop).context("the sandbox did not become ready")
    }

    /// The `docker exec` that runs `command`, or the best shell there is. A stopped sandbox is started first.
    pub(crate) fn shell(&self, command: &[OsString]) -> Result<Command> {
        let name = self.entry.name.to_string();
        self.require_ownership()?;
        if docker(&["container", "inspect", "--format", "{{.State.Running}}", &name]).ok().as_deref() != Some("true") {
            let _lock = self.entry.lock()?;
            say(format_args!("starting {name}"));
            self.start()?;
        }
        let mut exec = engine::command(DOCKER)?;
        exec.args(["exec", "--interactive"]);
        if io::stdin().is_terminal() && io::stdout().is_terminal() {
            exec.args(["--tty", "--env", "TERM"]);
        }
        exec.arg(name).args(command);
        if command.is_empty() {
            exec.args(["sh", "-c", BEST_SHELL]);
        }
        Ok(exec)
    }

    pub(crate) fn has_home(&self) -> bool {
        self.owner_of("volume", &self.home_volume()).is_some()
    }

    /// Removes the containers, the networks, the proxy's image and the entry, and the home unless it is kept.
    pub(crate) fn remove(&self, keep_home: bool) -> Result<()> {
        if self.compose_file().exists() {
            self.require_ownership()?;
            self.compose(if keep_home { &["down"] } else { &["down", "--volumes"] })?;
        }
        let images = docker(&["image", "ls", "--format", "{{.Repository}}:{{.Tag}}", &self.proxy_repository()])?;
        // One that something else was started from stays.
        images.lines().for_each(|image| drop(docker(&["image", "rm", image])));
        fs::remove_dir_all(&self.entry.folder).with_context(|| format!("cannot remove {}", self.entry.folder.display()))
    }
}
